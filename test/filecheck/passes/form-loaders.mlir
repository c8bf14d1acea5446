// RUN: vyrec-opt %s -p form-loaders | filecheck %s

// CHECK-LABEL: exec.program @step
// CHECK-NEXT: %plain = exec.weight {source = "a", stored = !nn.tensor<[4, 32], q8_0>} :
// CHECK-NEXT: %matrix = {{.*}} loader = "load_q8_0_16x4"}
// CHECK-NEXT: %stack = {{.*}} loader = "load_q8_0_16x4"}
// CHECK-NEXT: %vector = {{.*}} loader = "load_q8_0_to_f32"}
// CHECK-NEXT: %turned = {{.*}} loader = "load_f32_transposed"}
// CHECK-NEXT: %scaled = {{.*}} loader = "load_f8_e4m3_to_fp8_32_by_f32_3x32"}
exec.program @step {inputs = [], outputs = []} () {
  %plain = exec.weight {source = "a", stored = !nn.tensor<[4, 32], q8_0>} : !exec.buffer<[4, 32], q8_0>
  %matrix = exec.weight {source = "a", stored = !nn.tensor<[4, 32], q8_0>} : !exec.buffer<[4, 32], q8_0, panels [16, 4]>
  %stack = exec.weight {source = "b{}", stored = !nn.tensor<[5, 64], q8_0>} : !exec.buffer<[3, 5, 64], q8_0, panels [16, 4]>
  %vector = exec.weight {source = "c", stored = !nn.tensor<[32], q8_0>} : !exec.buffer<[32], f32>
  %turned = exec.weight {source = "d", stored = !nn.tensor<[2, 3], f32>, transposed = true} : !exec.buffer<[3, 2], f32>
  %scaled = exec.weight {source = "e", stored = !nn.tensor<[4, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [3, 32]} : !exec.buffer<[4, 64], fp8_32>
}

// CHECK-LABEL: exec.kernel @pack_q8_0_16x4
// CHECK-SAME: (%stored: !exec.buffer<[rows, width], q8_0>, %packed: !exec.buffer<[rows, width], q8_0, panels [16, 4]>)
// CHECK-NEXT: exec.pack %stored, %packed
// CHECK: exec.program @load_q8_0_16x4 {inputs = ["stored"], outputs = ["packed"]
// CHECK-NEXT: exec.dispatch @pack_q8_0_16x4[%stored][%packed]
// CHECK-NOT: @load_q8_0_16x4
// CHECK: exec.kernel @pack_f32_transposed (%stored: !exec.buffer<[width, rows], f32>, %packed: !exec.buffer<[rows, width], f32>)
// CHECK-NEXT: exec.pack %stored, %packed {transposed = true}
// CHECK: exec.pack %stored, %packed scales %scales {block = [3, 32]}
// CHECK: exec.dispatch @pack_f8_e4m3_to_fp8_32_by_f32_3x32[%stored, %scales][%packed]
