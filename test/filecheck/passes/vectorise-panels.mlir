// RUN: vyrec-opt %s -p tile,vectorise | filecheck %s
!x = !nn.tensor<[n, 16], f32>
!w = !nn.tensor<[32, 16], f32>
!y = !nn.tensor<[n, 32], f32>

builtin.module attributes {vyrec.target = "avx2"} {
  // Four panels share the code for one.
  // CHECK-LABEL: @panels_in_a_loop
  // CHECK: vec.local {size = 128}
  // CHECK: alu.fma
  // CHECK-NOT: alu.fma
  exec.kernel @panels_in_a_loop {schedule = #exec.schedule<columns = 32, dot_columns = 8>} (%x: !exec.buffer<[n, 16], f32>, %w: !exec.buffer<[32, 16], f32, panels [8, 4]>, %y: !exec.buffer<[n, 32], f32>) {
    %0 = exec.read %x : !x
    %1 = exec.read %w : !w
    %2 = nn.matmul %0, %1 : !y
    exec.write %2, %y
  }

  // CHECK-LABEL: @parts_of_one_panel
  // CHECK-NOT: vec.local
  // CHECK-COUNT-4: alu.fma
  exec.kernel @parts_of_one_panel {schedule = #exec.schedule<columns = 32, dot_columns = 8>} (%x: !exec.buffer<[n, 16], f32>, %w: !exec.buffer<[32, 16], f32, panels [32, 4]>, %y: !exec.buffer<[n, 32], f32>) {
    %0 = exec.read %x : !x
    %1 = exec.read %w : !w
    %2 = nn.matmul %0, %1 : !y
    exec.write %2, %y
  }
}
