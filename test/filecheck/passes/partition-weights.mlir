// RUN: vyrec-opt %s -p tile,partition-weights | filecheck %s
// RUN: vyrec-opt %s -p tile,partition-weights,choose-dots,vectorise | filecheck %s
!x = !exec.buffer<[n, 256], a8_32>
!w = !exec.buffer<[96, 256], q8_0, panels [32, 4]>
!stack = !exec.buffer<[5, 96, 256], q8_0, panels [32, 4]>
!y = !exec.buffer<[n, 96], f32>

builtin.module attributes {vyrec.target = "avx512-vnni"} {
  // A panel has 32 rows of 8 blocks of 34 bytes.
  // CHECK-LABEL: @dense
  // CHECK-SAME: streams = #setting.items<[3, 8704, 3, [1]]>
  exec.kernel @dense {schedule = #exec.schedule<columns = 32, rows = [1], task_rows = 48>} (%x: !x, %w: !w, %y: !y) {
    %0 = exec.read %x : !nn.tensor<[n, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[96, 256], q8_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 96], f32>
    exec.write %2, %y
  }

  // CHECK-LABEL: @heads_in_order
  // CHECK-SAME: streams = #setting.items<[3, 8704, 15, [1]]>
  exec.kernel @heads_in_order {schedule = #exec.schedule<columns = 32, rows = [1], task_rows = 48>} (%x: !exec.buffer<[n, 5, 256], a8_32>, %w: !stack, %y: !exec.buffer<[n, 5, 96], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 5, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[5, 96, 256], q8_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 5, 96], f32>
    exec.write %2, %y
  }

  // CHECK-LABEL: @experts_as_routed
  // CHECK-SAME: streams = #setting.items<[3, 8704, 0, [1]]>
  exec.kernel @experts_as_routed {schedule = #exec.schedule<columns = 32, rows = [1]>} (%x: !x, %w: !stack, %experts: !exec.buffer<[n, 5], u32>, %y: !exec.buffer<[n, 5, 96], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[5, 96, 256], q8_0>
    %2 = exec.read %experts : !nn.tensor<[n, 5], u32>
    %3 = nn.matmul %0, %1 experts %2 : !nn.tensor<[n, 5, 96], f32>
    exec.write %3, %y
  }

  // Consecutive tasks read the same panel here.
  // CHECK-LABEL: @rows_inside
  // CHECK-NOT: streams
  exec.kernel @rows_inside {schedule = #exec.schedule<columns = 32, rows = [1], task_rows = 48, rows_inner = 1>} (%x: !x, %w: !w, %y: !y) {
    %0 = exec.read %x : !nn.tensor<[n, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[96, 256], q8_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 96], f32>
    exec.write %2, %y
  }
}
