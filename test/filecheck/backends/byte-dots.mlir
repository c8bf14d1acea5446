// RUN: vyrec compile %s --target avx512-vnni --emit llvm | filecheck %s --check-prefix VNNI-LLVM
// RUN: vyrec compile %s --target avx512-vnni --emit asm | filecheck %s --check-prefix VNNI
// RUN: vyrec compile %s --target avx512 --emit asm | filecheck %s --check-prefix AVX512
// RUN: vyrec compile %s --target avx2 --emit llvm | filecheck %s --check-prefix AVX2-LLVM
// RUN: vyrec compile %s --target avx2 --emit asm | filecheck %s --check-prefix AVX2
// RUN: vyrec compile %s --target aarch64 --emit llvm | filecheck %s --check-prefix ARM-LLVM
// RUN: vyrec compile %s --target aarch64 --emit asm | filecheck %s --check-prefix ARM
// RUN: vyrec compile %s --target avx512-vnni --precision exact --emit asm | filecheck %s --check-prefix EXACT

// VNNI-LLVM: call <16 x i32> @llvm.x86.avx512.vpdpbusd.512
// VNNI: vpdpbusd {{.*}}%zmm
// AVX512: vpmaddubsw {{.*}}%zmm
// AVX2-LLVM: call <16 x i16> @llvm.x86.avx2.pmadd.ub.sw
// AVX2: vpmaddubsw {{.*}}%ymm
// ARM-LLVM: call <4 x i32> @llvm.aarch64.neon.sdot
// ARM: sdot v{{[0-9]+}}.4s, {{.*}}.4b[3]
// EXACT-NOT: vpdpbusd
// EXACT: vfmadd{{.*}}%zmm
// EXACT-NOT: vpdpbusd
!x = !nn.tensor<[1, 64], f32>
!w = !nn.tensor<[64, 64], q4_0>

nn.program @product {inputs = ["x"], outputs = ["y"]} (%x: !x) {
  %w = nn.weight {source = "w", stored = !w} : !w
  %y = nn.matmul %x, %w : !x
  nn.output[%y]
}
