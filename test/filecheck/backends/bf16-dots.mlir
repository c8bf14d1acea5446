// RUN: vyrec compile %s --target avx512-vnni --emit llvm | filecheck %s --check-prefix LLVM
// RUN: vyrec compile %s --target avx512-vnni --emit asm | filecheck %s --check-prefix PAIRS
// RUN: vyrec compile %s --target avx512 --emit asm | filecheck %s --check-prefix WIDENED

// LLVM: call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512
// PAIRS: vdpbf16ps {{.*}}%zmm
// WIDENED-NOT: vdpbf16ps
// WIDENED: vfmadd{{.*}}%zmm
// WIDENED-NOT: vdpbf16ps
!x = !nn.tensor<[1, 64], f32>
!w = !nn.tensor<[64, 64], bf16>

nn.program @product {inputs = ["x"], outputs = ["y"]} (%x: !x) {
  %w = nn.weight {source = "w", stored = !w} : !w
  %y = nn.matmul %x, %w : !x
  nn.output[%y]
}
