// RUN: vyrec compile %s --target avx2 --emit exec --plugin quick-compile | filecheck %s
// RUN: vyrec compile %s --target avx2 --emit exec | filecheck %s --check-prefix UNNAMED
// RUN: vyrec compile %s --target vulkan --emit exec > %t
// RUN: vyrec compile %s --target vulkan --emit exec --plugin quick-compile | diff %t -
!x = !nn.tensor<[n, 64], f32>

// `rows = [1]` and `unroll = 1` are defaults, which do not print.
// CHECK: exec.kernel @matmul{{.*}} #exec.schedule<columns = 16, task_rows = {{[0-9]+}}, prefetch = {{[0-9]+}}>
// UNNAMED: exec.kernel @matmul{{.*}} #exec.schedule<columns = 16, rows = [6, 2, 1], {{.*}} unroll = 2
nn.program @product {inputs = ["x"], outputs = ["y"], bounds = [["n", 64]]} (%x: !x) {
  %w = nn.weight {source = "w", stored = !nn.tensor<[64, 64], f32>} : !nn.tensor<[64, 64], f32>
  %y = nn.matmul %x, %w : !x
  nn.output[%y]
}
