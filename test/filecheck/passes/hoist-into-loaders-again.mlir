// RUN: vyrec-opt %s -p hoist-into-loaders-again | filecheck %s
!x = !nn.tensor<[n, 32], f32>
!stored = !nn.tensor<[32, 32], bf16>
!converted = !nn.tensor<[32, 32], q4_0>
!matrix = !nn.tensor<[32, 32], f32>

builtin.module attributes {vyrec.weights = "q4_0"} {
  // Only the result is rounded, and work on a computed weight joins that weight's own.
  // CHECK-LABEL: @step
  // CHECK-NEXT: #exec.input<all {source = "a", {{.*}}, f32>>, #exec.input<all {source = "b", {{.*}} : !nn.tensor<[32, 32], q4_0>
  // CHECK-NEXT: nn.matmul
  // CHECK: exec.loader @compute_32x32
  // CHECK-NEXT: nn.rms_norm
  // CHECK-NEXT: nn.add
  nn.program @step {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x) {
    %a = nn.weight {source = "a", stored = !stored} : !converted
    %b = nn.weight {source = "b", stored = !matrix, inputs = [#exec.input<all {source = "b", stored = !stored} : !stored>], loader = "norm"} : !converted
    %sum = nn.add %a, %b : !matrix
    %y = nn.matmul %x, %sum : !x
    nn.output[%y]
  }
  exec.loader @norm (%w: !stored) {
    %unit = nn.rms_norm %w {eps = 0.5} : !matrix
    nn.output[%unit]
  }
}
