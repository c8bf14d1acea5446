// RUN: vyrec-opt %s -p convert-weights --split-input-file --verify-diagnostics | filecheck %s
!x = !nn.tensor<[1, 32], f32>
!stack = !nn.tensor<[2, 32, 32], bf16>

// CHECK-LABEL: @matrices_but_not_routers
// CHECK-NEXT: %gain = {{.*}} : !nn.tensor<[32], bf16>
// CHECK-NEXT: %router = {{.*}} : !nn.tensor<[2, 32], bf16>
// CHECK-NEXT: %experts = {{.*}} stored = !nn.tensor<[2, 32, 32], bf16>{{.*}} : !nn.tensor<[2, 32, 32], q4_0>
// CHECK-NEXT: %matrix = {{.*}} : !nn.tensor<[5, 64], q4_0>
// CHECK-NEXT: %ragged = {{.*}} : !nn.tensor<[64, 48], bf16>
builtin.module attributes {vyrec.weights = "q4_0"} {
  nn.program @matrices_but_not_routers {inputs = ["x"], outputs = ["y"]} (%x: !x) {
    %gain = nn.weight {source = "g", stored = !nn.tensor<[32], bf16>} : !nn.tensor<[32], bf16>
    %router = nn.weight {source = "r", stored = !nn.tensor<[2, 32], bf16>} : !nn.tensor<[2, 32], bf16>
    %experts = nn.weight {source = "e", stored = !stack, row_step = 32} : !stack
    %matrix = nn.weight {source = "m", stored = !nn.tensor<[5, 64], q8_0>} : !nn.tensor<[5, 64], q8_0>
    %ragged = nn.weight {source = "n", stored = !nn.tensor<[64, 48], bf16>} : !nn.tensor<[64, 48], bf16>
    %y = nn.moe %x, %router, %experts, %experts, %experts {top_k = 1} : !x
    nn.output[%y]
  }
}

// -----
!x = !nn.tensor<[1, 256], f32>
!logits = !nn.tensor<[1, 5], f32>

// CHECK-LABEL: @heads_keep_more_bits
// CHECK-NEXT: %wide = {{.*}} : !nn.tensor<[5, 256], q8_0>
// CHECK-NEXT: %rounded = {{.*}} : !nn.tensor<[5, 256], q6_k>
builtin.module attributes {vyrec.weights = "q4_0"} {
  nn.program @heads_keep_more_bits {inputs = ["x"], outputs = ["y", "z"]} (%x: !x) {
    %wide = nn.weight {source = "w", stored = !nn.tensor<[5, 256], bf16>} : !nn.tensor<[5, 256], bf16>
    %rounded = nn.weight {source = "r", stored = !nn.tensor<[5, 256], q6_k>} : !nn.tensor<[5, 256], q6_k>
    %y = nn.lm_head %x, %wide : !logits
    %z = nn.lm_head %x, %rounded : !logits
    nn.output[%y, %z]
  }
}

// -----
// CHECK-LABEL: @not_asked
// CHECK-NEXT: : !nn.tensor<[5, 64], bf16>
nn.program @not_asked {inputs = [], outputs = ["w"]} () {
  %w = nn.weight {source = "m", stored = !nn.tensor<[5, 64], bf16>} : !nn.tensor<[5, 64], bf16>
  nn.output[%w]
}

// -----
// expected-error @unknown {{weights cannot be converted to 'q4_k'. Use one of f32, f16, bf16, q8_0, q4_0.}}
builtin.module attributes {vyrec.weights = "q4_k"} {}
