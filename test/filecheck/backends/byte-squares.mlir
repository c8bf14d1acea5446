// RUN: vyrec compile %s --target aarch64 --emit asm | filecheck %s
// RUN: vyrec compile %s --target aarch64-dotprod --emit asm | filecheck %s --check-prefix DOTPROD
// RUN: vyrec compile %s --target aarch64-dotprod --emit loop > %t.mlir
// RUN: vyrec compile %t.mlir --target aarch64 --emit asm | filecheck %s --check-prefix DOTPROD

// Blocks of rows use the matrix instruction, and the last row the dot product.
// CHECK-DAG: smmla v{{[0-9]+}}.4s
// CHECK-DAG: sdot v{{[0-9]+}}.4s

// IR that was lowered without i8mm stays so.
// DOTPROD-NOT: mmla
// DOTPROD: sdot v{{[0-9]+}}.4s
// DOTPROD-NOT: mmla
!x = !nn.tensor<[tokens, 64], f32>
!w = !nn.tensor<[64, 64], q4_0>

nn.program @product {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 16]]} (%x: !x) {
  %w = nn.weight {source = "w", stored = !w} : !w
  %y = nn.matmul %x, %w : !x
  nn.output[%y]
}
