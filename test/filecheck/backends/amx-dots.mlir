// RUN: vyrec compile %s --target amx --emit loop | filecheck %s --check-prefix LOOP
// RUN: vyrec compile %s --target amx --emit asm | filecheck %s --check-prefix ASM
// RUN: vyrec compile %s --target avx512-vnni --emit loop | filecheck %s --check-prefix VECTORS
// RUN: vyrec compile %s --target amx --emit vec | sed 's/amx-[a-z0-9]* //g' > %t.mlir
// RUN: not vyrec compile %t.mlir --emit asm 2>&1 | filecheck %s --check-prefix LACKING

// Low blocks of quants stay in vectors, which give the same bits. BF16 takes tiles at every height.
// LOOP-LABEL: exec.kernel @matmul_q4_0
// LOOP: loop.dot {{.*}} height %{{.*}} method = "int8_amx"} : !loop.block<64x32xf32>
// LOOP: loop.dot {{.*}} method = "int8"} : !loop.block<1x32xf32>
// LOOP-LABEL: exec.kernel @matmul_bf16
// LOOP: loop.dot {{.*}} method = "bf16_amx"} : !loop.block<32x32xf32>
// LOOP: loop.dot {{.*}} method = "bf16_amx"} : !loop.block<1x32xf32>
// ASM-DAG: ldtilecfg
// ASM-DAG: tdpbsud
// ASM-DAG: tdpbf16ps
// ASM-DAG: tilerelease
// VECTORS-NOT: _amx
// LACKING: has no AMX
!x = !nn.tensor<[n, 64], f32>
!quants = !nn.tensor<[64, 64], q4_0>
!floats = !nn.tensor<[64, 64], bf16>

nn.program @products {inputs = ["x"], outputs = ["y", "z"], bounds = [["n", 512]]} (%x: !x) {
  %v = nn.weight {source = "v", stored = !quants} : !quants
  %w = nn.weight {source = "w", stored = !floats} : !floats
  %y = nn.matmul %x, %v : !x
  %z = nn.matmul %x, %w : !x
  nn.output[%y, %z]
}
