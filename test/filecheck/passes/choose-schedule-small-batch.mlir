// RUN: vyrec-opt %s -p quantise-activations,form-kernels,specialise-for-decode,choose-schedule | filecheck %s
!x = !nn.tensor<[n, 256], f32>
!wide = !nn.tensor<[4096, 256], q8_0>
!narrow = !nn.tensor<[64, 256], q8_0>

builtin.module attributes {vyrec.target = "cuda sm=86"} {
  // Tokens share a task's weights, and split K as a lone token does. A narrow product leaves processors for each.
  // CHECK-DAG: exec.kernel @matmul_q8_0_4096x256_decode {schedule = #exec.schedule<columns = 32, ways = [1, 1, 8], rows_inner = 1>}
  // CHECK-DAG: exec.kernel @matmul_q8_0_4096x256_upto8 {schedule = #exec.schedule<columns = 32, rows = [2], task_rows = 2, ways = [1, 1, 8], rows_inner = 1>}
  // CHECK: exec.dispatch @matmul_q8_0_4096x256_upto8{{.*}} {when = {{.}}["n", 3, 8]]}
  // CHECK-NEXT: exec.dispatch @matmul_q8_0_4096x256_decode{{.*}} {when = {{.}}["n", 1, 2]]}
  // CHECK: exec.dispatch @matmul_q8_0_64x256{{.*}} {when = {{.}}["n", 1, 8]]}
  nn.program @p {inputs = ["x"], outputs = ["wide", "narrow"], bounds = [["n", 64]]} (%x: !x) {
    %w = nn.weight {source = "w", stored = !wide} : !wide
    %v = nn.weight {source = "v", stored = !narrow} : !narrow
    %y = nn.matmul %x, %w : !nn.tensor<[n, 4096], f32>
    %z = nn.matmul %x, %v : !nn.tensor<[n, 64], f32>
    nn.output[%y, %z]
  }
}
