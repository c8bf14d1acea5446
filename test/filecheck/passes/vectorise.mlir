// RUN: vyrec-opt %s -p vectorise --split-input-file --verify-diagnostics | filecheck %s
!columns = !loop.block<1x8xindex>
!sums = !loop.block<1x8xf32>

builtin.module attributes {vyrec.target = "avx2"} {
  // CHECK-LABEL: vec.function @a_block_spans_vectors {role = "kernel", sizes = ["n"]}
  // CHECK: scf.for %{{.*}} = %begin to %end
  // CHECK: %[[LOW:.*]] = vec.load %x, %[[ROW:[0-9]+]] : vector<8xf32>
  // CHECK-NEXT: %[[HIGH:.*]] = vec.load %x, %[[ROW]] {plus = 32} : vector<8xf32>
  // CHECK-NEXT: vec.store %y, %[[ROW]], %[[LOW]]
  // CHECK-NEXT: vec.store %y, %[[ROW]], %[[HIGH]] {plus = 32}
  // CHECK: vec.return %n
  exec.kernel @a_block_spans_vectors (%x: !exec.buffer<[n, 16], f32>, %y: !exec.buffer<[n, 16], f32>) {
    %n = loop.size {named = "n"} : index
    loop.grid[%n] (%row: index) {
      %columns = loop.range : !loop.block<1x16xindex>
      %0 = loop.load %x[%row, %columns] : !loop.block<1x16xf32>
      loop.store %0, %y[%row, %columns]
    }
  }

  // CHECK-LABEL: @a_column_is_gathered
  // CHECK: vec.load %x, %{{.*}} spread
  // CHECK: vec.store %y, %{{[0-9]+}}, %{{[0-9]+$}}
  exec.kernel @a_column_is_gathered (%x: !exec.buffer<[8, 3], f32>, %y: !exec.buffer<[8], f32>) {
    %zero = alu.constant {value = 0} : index
    loop.grid[] () {
      %columns = loop.range : !columns
      %0 = loop.load %x[%columns, %zero] : !sums
      loop.store %0, %y[%columns]
    }
  }

  // CHECK-LABEL: @panels_need_no_horizontal_sum
  // CHECK: vec.load %w, {{.*}} : vector<8xf32>
  // CHECK: vec.load %x, {{.*}} : f32
  // CHECK: alu.fma
  // CHECK-NOT: vec.shuffle
  exec.kernel @panels_need_no_horizontal_sum (%x: !exec.buffer<[32], f32>, %w: !exec.buffer<[8, 32], f32, panels [8, 4]>) {
    %zero = alu.constant {value = 0} : index
    %depth = alu.constant {value = 32} : index
    loop.grid[] () {
      %columns = loop.range : !columns
      %start = alu.constant {value = 0.0} : !sums
      %0 = loop.dot %start, %depth, %x[%zero], %w[%columns, %zero] {b_axis = 1} : !sums
    }
  }

  // CHECK-LABEL: @plain_rows_are_read_along_the_depth
  // CHECK-NOT: spread
  // CHECK: vec.load %x, {{.*}} : vector<8xf32>
  // CHECK: vec.shuffle
  exec.kernel @plain_rows_are_read_along_the_depth (%x: !exec.buffer<[32], f32>, %w: !exec.buffer<[8, 32], f32>) {
    %zero = alu.constant {value = 0} : index
    %depth = alu.constant {value = 32} : index
    loop.grid[] () {
      %columns = loop.range : !columns
      %start = alu.constant {value = 0.0} : !sums
      %0 = loop.dot %start, %depth, %x[%zero], %w[%columns, %zero] {b_axis = 1} : !sums
    }
  }

  // CHECK-LABEL: @a_group_of_nibbles_is_widened_once
  // CHECK-COUNT-7: {kind = "add_pairs"}
  // CHECK-NEXT: {kind = "widen_pairs"}
  // CHECK-NOT: vec.dot
  // CHECK: vec.return
  exec.kernel @a_group_of_nibbles_is_widened_once (%x: !exec.buffer<[32], a8_32>, %w: !exec.buffer<[8, 32], q4_0, panels [8, 4]>) {
    %zero = alu.constant {value = 0} : index
    %depth = alu.constant {value = 32} : index
    loop.grid[] () {
      %columns = loop.range : !columns
      %start = alu.constant {value = 0.0} : !sums
      %0 = loop.dot %start, %depth, %x[%zero], %w[%columns, %zero] {b_axis = 1} : !sums
    }
  }

  // Two rows keep one digit's sums in registers through the group, and take each quad of weights together.
  // CHECK-LABEL: @rows_take_the_digits_of_bytes_in_turn
  // CHECK-COUNT-16: vec.pin
  // CHECK-COUNT-2: {kind = "widen_pairs"}
  // CHECK-COUNT-16: vec.pin
  // CHECK-COUNT-2: {kind = "widen_pairs"}
  exec.kernel @rows_take_the_digits_of_bytes_in_turn (%x: !exec.buffer<[2, 32], a8_32>, %w: !exec.buffer<[8, 32], q8_0, panels [8, 4]>) {
    %zero = alu.constant {value = 0} : index
    %depth = alu.constant {value = 32} : index
    loop.grid[] () {
      %rows = loop.range : !loop.block<2x1xindex>
      %columns = loop.range : !columns
      %start = alu.constant {value = 0.0} : !loop.block<2x8xf32>
      %0 = loop.dot %start, %depth, %x[%rows, %zero], %w[%columns, %zero] {b_axis = 1} : !loop.block<2x8xf32>
    }
  }

  // CHECK-LABEL: @safe_pairs_meet_whole_bytes
  // CHECK: %[[WORD:.*]] = vec.load %x, {{.*}} {plus = 40} : i32
  // CHECK-NEXT: %[[FACTORS:.*]] = vec.splat %[[WORD]]
  // CHECK-NOT: alu.and
  // CHECK: %[[PAIRS:.*]] = vec.dot{{.*}} {kind = "maddubs"}
  // CHECK-NEXT: vec.dot[%[[PAIRS]], %[[FACTORS]]] {kind = "widen_pairs"}
  // CHECK-NOT: add_pairs
  exec.kernel @safe_pairs_meet_whole_bytes (%x: !exec.buffer<[2, 32], a8_pairs>, %w: !exec.buffer<[8, 32], q8_0, panels [8, 4]>) {
    %zero = alu.constant {value = 0} : index
    %depth = alu.constant {value = 32} : index
    loop.grid[] () {
      %rows = loop.range : !loop.block<2x1xindex>
      %columns = loop.range : !columns
      %start = alu.constant {value = 0.0} : !loop.block<2x8xf32>
      %0 = loop.dot %start, %depth, %x[%rows, %zero], %w[%columns, %zero] {b_axis = 1} : !loop.block<2x8xf32>
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "avx512"} {
  exec.kernel @narrow () {
    loop.grid[] () {
      // expected-error @+1 {{@narrow: a block of 8 columns does not fill vectors of 16 lanes}}
      %0 = loop.range : !loop.block<1x8xindex>
    }
  }
}

// -----
// expected-error @+1 {{@untiled: a kernel must be tiled before it is vectorised}}
exec.kernel @untiled (%x: !exec.buffer<[2, 8], f32>, %y: !exec.buffer<[2, 8], f16>) {
  exec.pack %x, %y
}
