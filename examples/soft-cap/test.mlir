// RUN: vyrec compile %s --pass 'soft-cap{cap=20}' --target avx2 --emit exec | filecheck %s
!x = !nn.tensor<[tokens, 64], f32>
!head = !nn.tensor<[50, 64], q4_0>

// The head's product takes 8-bit activations and packed weights, and its kernel applies the cap.
// CHECK-LABEL: exec.program @head {
// CHECK: exec.dispatch @convert
// CHECK: exec.dispatch @[[HEAD:matmul[a-z0-9_]*]]
// CHECK-NOT: exec.dispatch @map
// CHECK: exec.kernel @[[HEAD]] {{.*}} a8_32>{{.*}} q4_0, panels
// CHECK: nn.matmul
// CHECK-NEXT: nn.map
// CHECK-NEXT: alu.constant {value = 20.0}
// CHECK: alu.tanh
nn.program @head {inputs = ["x"], outputs = ["logits"], bounds = [["tokens", 4]]} (%x: !x) {
  %w = nn.weight {source = "head", stored = !head} : !head
  %logits = nn.lm_head %x, %w : !nn.tensor<[tokens, 50], f32>
  nn.output[%logits]
}
