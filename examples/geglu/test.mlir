// RUN: vyrec compile %s --pass geglu --target avx2 --emit exec | filecheck %s
// RUN: vyrec compile %s --pass geglu --target 'vulkan lanes=32' --emit exec | filecheck %s
// RUN: vyrec compile %s --pass geglu --target 'vulkan lanes=32' --emit spirv | filecheck %s --check-prefix SPIRV
!x = !nn.tensor<[tokens, 64], f32>
!in = !nn.tensor<[96, 64], q4_0>
!out = !nn.tensor<[64, 96], q4_0>

// One kernel computes both products, gates them, and rounds the result to 8 bits.
// CHECK-NOT: exec.dispatch @{{.*}}geglu
// CHECK: %[[UP:[0-9]+]] = nn.matmul {{.*}}[tokens, 96]
// CHECK-NEXT: %[[GATE:[0-9]+]] = nn.matmul
// CHECK-NEXT: example.geglu %[[GATE]], %[[UP]] : !nn.tensor<[tokens, 96], a8_32>
// SPIRV: ; kernel matmul_q4_0_96x64
// SPIRV: Exp
nn.program @mlp {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
  %gate = nn.weight {source = "gate", stored = !in} : !in
  %up = nn.weight {source = "up", stored = !in} : !in
  %down = nn.weight {source = "down", stored = !out} : !out
  %y = nn.mlp %x, %gate, %up, %down : !x
  nn.output[%y]
}
