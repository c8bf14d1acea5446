// RUN: vyrec-opt %s -p tile,vectorise,dce | filecheck %s
!order = !exec.buffer<[n, 2], u32>
!runs = !exec.buffer<[4, 3], u32>
!stack = !exec.buffer<[4, 8, 32], q8_0, mapped>

builtin.module attributes {vyrec.target = "avx2"} {
  // The table gives the matrix. Each lane loads 16 bytes of its row at once, so 34 bytes take three loads.
  // CHECK-LABEL: @rows_are_loaded_in_runs
  // CHECK: %[[START:.*]] = vec.load %weight{{.*}} : i64
  // CHECK: %[[MATRIX:.*]] = vec.address %[[START]]
  // CHECK-COUNT-3: vec.load_words %[[MATRIX]]
  // CHECK-NOT: vec.load_words
  exec.kernel @rows_are_loaded_in_runs {schedule = #exec.schedule<columns = 8, rows = [1], task_rows = 8>} (%x: !exec.buffer<[n, 32], a8_32>, %w: !stack, %order: !order, %runs: !runs, %y: !exec.buffer<[n, 2, 8], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 32], a8_32>
    %1 = exec.read %w : !nn.tensor<[4, 8, 32], q8_0>
    %2 = exec.read %order : !nn.tensor<[n, 2], u32>
    %3 = exec.read %runs : !nn.tensor<[4, 3], u32>
    %4 = nn.matmul %0, %1 order %2 runs %3 : !nn.tensor<[n, 2, 8], f32>
    exec.write %4, %y
  }

  // CHECK-LABEL: @codes_and_scales_are_fetched
  // CHECK: vec.load %stack{{.*}}16
  // CHECK: scf.if
  // CHECK-COUNT-2: vec.fetch {{.*}}size = 131072
  exec.kernel @codes_and_scales_are_fetched {schedule = #exec.schedule<columns = 8>} (%order: !order, %runs: !runs, %stack: !exec.buffer<[4, 8, 32], mxfp4, mapped f4 by f8_e8m0 [1, 32]>) {
    exec.fetch %order, %runs, %stack
  }
}
