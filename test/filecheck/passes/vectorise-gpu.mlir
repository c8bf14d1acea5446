// RUN: vyrec-opt %s -p tile,vectorise,dce --split-input-file --verify-diagnostics | filecheck %s
!t = !nn.tensor<[n, 64], f32>
!b = !exec.buffer<[n, 64], f32>
!w = !exec.buffer<[64, 64], f16, panels [32, 16]>

builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  // CHECK-LABEL: @one_subgroup_shares_nothing {role = "kernel", sizes = ["n"]}
  // CHECK-NOT: {{vec.local|"subgroup"}}
  // CHECK: vec.system {kind = "task"}
  // CHECK-NOT: {{vec.local|"subgroup"}}
  // CHECK: vec.reduce
  exec.kernel @one_subgroup_shares_nothing {schedule = #exec.schedule<columns = 64>} (%x: !b, %y: !b) {
    %0 = exec.read %x : !t
    %1 = nn.rms_norm %0 {eps = 0.01} : !t
    exec.write %1, %y
  }

  // CHECK-LABEL: @column_ways_exchange_their_sums {{.*}} subgroups = 2}
  // CHECK: %[[SHARED:.*]] = vec.local
  // CHECK: %[[OWN:.*]] = vec.reduce
  // CHECK: vec.store %[[SHARED]], %{{.*}}, %[[OWN]]
  // CHECK-COUNT-2: vec.load %[[SHARED]], {{.*}} : f32
  exec.kernel @column_ways_exchange_their_sums {schedule = #exec.schedule<columns = 64, ways = [1, 2, 1]>} (%x: !b, %y: !b) {
    %0 = exec.read %x : !t
    %1 = nn.rms_norm %0 {eps = 0.01} : !t
    exec.write %1, %y
  }

  // No dispatch vouches for the alignment of these buffers, so their loads stay narrow.
  // CHECK-LABEL: @depth_ways_add_up_and_one_stores {{.*}} subgroups = 4}
  // CHECK: %[[SHARED:.*]] = vec.local
  // CHECK-NOT: vec.load_words
  // CHECK: vec.store %[[SHARED]]
  // CHECK-COUNT-4: vec.load %[[SHARED]], {{.*}} : vector<32xf32>
  // CHECK: scf.if
  // CHECK: vec.store %result
  exec.kernel @depth_ways_add_up_and_one_stores {schedule = #exec.schedule<columns = 32, unroll = 8, ways = [1, 1, 4]>} (%x: !b, %w: !w, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[64, 64], f16>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }

  // CHECK-LABEL: @eight_halves_come_in_one_load
  // CHECK: vec.load_words %weight
  // CHECK-NOT: {{vec.load(_words)? %weight|matrix\.}}
  exec.kernel @eight_halves_come_in_one_load {schedule = #exec.schedule<columns = 32, unroll = 8>} (%x: !b, %w: !w, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[64, 64], f16>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }

  // Each iteration stages one slice and multiplies it.
  // CHECK-LABEL: @staged_products_use_matrices
  // CHECK: %[[SHARED:.*]] = vec.local {{.*}} unit = 16}
  // CHECK: scf.for {{.*}} -> (!matrix.tile<sum, 16, 16>
  // CHECK: vec.pack_f16
  // CHECK: vec.store_words %[[SHARED]]
  // CHECK: %[[B:.*]] = matrix.load %[[SHARED]], {{.*}} transposed = true} : !matrix.tile<b, 16, 16>
  // CHECK: %[[A:.*]] = matrix.load %[[SHARED]], {{.*}} : !matrix.tile<a, 16, 16>
  // CHECK: matrix.fma %[[A]], %[[B]]
  // CHECK: scf.yield
  // CHECK: matrix.store %[[SHARED]]
  // CHECK: vec.load %[[SHARED]]
  // CHECK: vec.store %result
  exec.kernel @staged_products_use_matrices {schedule = #exec.schedule<columns = 32, rows = [16], task_rows = 16, ways = [2, 1, 1], staged = 32>} (%x: !b, %w: !w, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[64, 64], f16>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }

  // CHECK-LABEL: @a_block_below_a_tile_is_not_staged
  // CHECK-NOT: matrix.
  // CHECK: alu.fma
  // CHECK-NOT: matrix.
  exec.kernel @a_block_below_a_tile_is_not_staged {schedule = #exec.schedule<columns = 32, rows = [2], task_rows = 2, ways = [2, 1, 1], staged = 32>} (%x: !b, %w: !w, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[64, 64], f16>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }

  exec.program @aligns_the_buffers {inputs = ["x", "w"], outputs = ["y"]} (%x: !b, %w: !w, %y: !b) {
    exec.dispatch @eight_halves_come_in_one_load[%x, %w][%y]
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan subgroups=4"} {
  // expected-error @+1 {{@crowded: the schedule's ways need 8 subgroups, but a task has 4}}
  exec.kernel @crowded () {
    loop.grid[] {ways = [1, 1, 8]} () {}
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan"} {
  exec.kernel @uneven () {
    loop.grid[] {ways = [2, 1, 1]} () {
      // expected-error @+1 {{@uneven: a block of 3 rows cannot be divided 2 ways}}
      %0 = loop.range : !loop.block<3x1xindex>
    }
  }
}
