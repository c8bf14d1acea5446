// RUN: vyrec-opt %s -p hoist-into-loaders | vyrec-opt | filecheck %s
// RUN: vyrec-opt %s -p hoist-into-loaders,form-kernels,form-loaders | vyrec-opt | filecheck %s --check-prefix FORMED
!x = !nn.tensor<[n, 32], f32>
!stored = !nn.tensor<[32, 32], q4_0>
!matrix = !nn.tensor<[32, 32], f32>

// Equal work shares a loader, and 4 bits become 8.
// CHECK-LABEL: @hoisted
// CHECK-NEXT: inputs = [#exec.input<all {source = "a", {{.*}} loader = "compute_32x32"} : !nn.tensor<[32, 32], q8_0>
// CHECK-NEXT: {source = "b", {{.*}} file = "b.gguf"} {{.*}} loader = "compute_32x32"}
// CHECK-NEXT: nn.matmul
// FORMED-LABEL: exec.program @hoisted
// FORMED-NEXT: #exec.input<rows {source = "a", {{.*}} loader = "compute_32x32_to_q8_0", piece_rows = 32}
nn.program @hoisted {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x) {
  %a = nn.weight {source = "a", stored = !stored} : !stored
  %b = nn.weight {source = "b", stored = !stored, file = "b.gguf"} : !stored
  %a2 = nn.add %a, %a : !matrix
  %b2 = nn.add %b, %b : !matrix
  %h = nn.matmul %x, %a2 : !x
  %y = nn.matmul %h, %b2 : !x
  nn.output[%y]
}

// CHECK-LABEL: @a_view_takes_no_work
// CHECK: nn.transpose
nn.program @a_view_takes_no_work {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x) {
  %w = nn.weight {source = "w", stored = !matrix} : !matrix
  %t = nn.transpose %w {axes = [1, 0]} : !matrix
  %y = nn.matmul %x, %t : !x
  nn.output[%y]
}

// CHECK: exec.loader @compute_32x32
// CHECK-NEXT: nn.add
// CHECK-NOT: exec.loader
// FORMED: exec.program @compute_32x32_to_q8_0 {inputs = ["matrix", "row_numbers", "stored_0"], outputs = ["packed"], bounds = {{.*}}"rows", 32
