// RUN: vyrec-opt %s -p vectorise --split-input-file --verify-diagnostics | filecheck %s

builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  // CHECK-LABEL: @a_dot_leaves_its_sums_in_matrices
  // CHECK: matrix.zero : !matrix.tile<sum, 16, 16>
  // CHECK-COUNT-4: matrix.fma
  // CHECK-NOT: {{matrix.(fma|store)}}
  exec.kernel @a_dot_leaves_its_sums_in_matrices (%a: !exec.buffer<[16, 32], f16>, %b: !exec.buffer<[32, 32], f16>) {
    loop.grid[] () {
      %zero = alu.constant {value = 0} : index
      %depth = alu.constant {value = 32} : index
      %rows = loop.range : !loop.block<16x1xindex>
      %columns = loop.range : !loop.block<1x32xindex>
      %0 = loop.zero_tiles : !loop.tiles<16, 32>
      %1 = loop.dot %0, %depth, %a[%rows, %zero], %b[%columns, %zero] {b_axis = 1, staged = 32} : !loop.tiles<16, 32>
    }
  }

  // A stride of 0 repeats each row's factor across a tile. Only untile moves the sums.
  // CHECK-LABEL: @tiles_are_scaled_in_place
  // CHECK: %[[ZERO:.*]] = matrix.zero
  // CHECK-NOT: matrix.store
  // CHECK: %[[FACTORS:.*]] = matrix.load {{.*}} {stride = 0, transposed = true} : !matrix.tile<sum, 16, 16>
  // CHECK-NEXT: %[[LEFT:.*]] = matrix.mul %[[ZERO]], %[[FACTORS]]
  // CHECK: matrix.store %[[SHARED:[a-z0-9_]+]], {{.*}}%[[LEFT]]
  // CHECK: vec.load %[[SHARED]], {{.*}} : vector<32xf32>
  exec.kernel @tiles_are_scaled_in_place (%x: !exec.buffer<[16], f32>) {
    loop.grid[] () {
      %rows = loop.range : !loop.block<16x1xindex>
      %factors = loop.load %x[%rows] : !loop.block<16x1xf32>
      %0 = loop.zero_tiles : !loop.tiles<16, 32>
      %1 = loop.scale_tiles %0, %factors : !loop.tiles<16, 32>
      %2 = loop.untile %1 : !loop.block<16x32xf32>
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan"} {
  exec.kernel @no_matrices () {
    loop.grid[] () {
      // expected-error @+1 {{@no_matrices: !loop.tiles<16, 32> needs cooperative matrices that divide it, and ways that divide only rows}}
      %0 = loop.zero_tiles : !loop.tiles<16, 32>
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "avx2"} {
  exec.kernel @on_a_cpu () {
    loop.grid[] () {
      // expected-error @+1 {{@on_a_cpu: !loop.tiles<16, 32> needs cooperative matrices}}
      %0 = loop.zero_tiles : !loop.tiles<16, 32>
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  exec.kernel @half_a_matrix () {
    loop.grid[] () {
      // expected-error @+1 {{@half_a_matrix: !loop.tiles<8, 32> needs cooperative matrices}}
      %0 = loop.zero_tiles : !loop.tiles<8, 32>
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  exec.kernel @column_ways () {
    loop.grid[] {ways = [1, 2, 1]} () {
      // expected-error @+1 {{@column_ways: !loop.tiles<16, 64> needs cooperative matrices}}
      %0 = loop.zero_tiles : !loop.tiles<16, 64>
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  exec.kernel @unstaged (%a: !exec.buffer<[16, 32], f16>, %b: !exec.buffer<[32, 32], f16>) {
    loop.grid[] () {
      %zero = alu.constant {value = 0} : index
      %depth = alu.constant {value = 32} : index
      %rows = loop.range : !loop.block<16x1xindex>
      %columns = loop.range : !loop.block<1x32xindex>
      %0 = loop.zero_tiles : !loop.tiles<16, 32>
      // expected-error @+1 {{@unstaged: a loop.dot into tiles must be staged, with a known depth and no tail, in whole matrices}}
      %1 = loop.dot %0, %depth, %a[%rows, %zero], %b[%columns, %zero] {b_axis = 1} : !loop.tiles<16, 32>
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  exec.kernel @odd_depth (%a: !exec.buffer<[16, 32], f16>, %b: !exec.buffer<[32, 32], f16>) {
    loop.grid[] () {
      %zero = alu.constant {value = 0} : index
      %depth = alu.constant {value = 24} : index
      %rows = loop.range : !loop.block<16x1xindex>
      %columns = loop.range : !loop.block<1x32xindex>
      %0 = loop.zero_tiles : !loop.tiles<16, 32>
      // expected-error @+1 {{@odd_depth: a loop.dot into tiles must be staged}}
      %1 = loop.dot %0, %depth, %a[%rows, %zero], %b[%columns, %zero] {b_axis = 1, staged = 32} : !loop.tiles<16, 32>
    }
  }
}
