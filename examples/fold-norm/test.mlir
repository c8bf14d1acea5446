// RUN: vyrec-opt %s -p fold-norm | filecheck %s
// RUN: vyrec-opt %s -p fold-norm,hoist-into-loaders | filecheck %s --check-prefix LOAD
!x = !nn.tensor<[n, 32], f32>
!vector = !nn.tensor<[32], f32>
!matrix = !nn.tensor<[64, 32], q8_0>
!y = !nn.tensor<[n, 64], f32>

// CHECK-LABEL: @folded
// CHECK:       nn.rms_norm %x {eps
// CHECK-NEXT:  [[FOLDED:%.*]] = nn.map[%w, %g]
// CHECK-NEXT:  alu.mul
// CHECK:       nn.matmul %h, [[FOLDED]]

// The forward pass keeps no product, and the matrix stays quantised.
// LOAD-LABEL: @folded
// LOAD-NEXT:  nn.rms_norm %x {eps
// LOAD-NEXT:  nn.weight {{.*}} loader = "compute_64x32"} : !nn.tensor<[64, 32], q8_0>
// LOAD-NEXT:  nn.matmul
nn.program @folded {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x) {
  %g = nn.weight {source = "g", stored = !vector} : !vector
  %w = nn.weight {source = "w", stored = !matrix} : !matrix
  %h = nn.rms_norm %x gain %g {eps = 1.0e-05} : !x
  %y = nn.matmul %h, %w : !y
  nn.output[%y]
}

// CHECK-LABEL: @another_reader_needs_the_weight
// CHECK:       nn.rms_norm %x gain %g
// CHECK-NEXT:  nn.matmul %h, %w
nn.program @another_reader_needs_the_weight {inputs = ["x"], outputs = ["y", "h"], bounds = [["n", 4]]} (%x: !x) {
  %g = nn.weight {source = "g", stored = !vector} : !vector
  %w = nn.weight {source = "w", stored = !matrix} : !matrix
  %h = nn.rms_norm %x gain %g {eps = 1.0e-05} : !x
  %y = nn.matmul %h, %w : !y
  nn.output[%y, %h]
}

// CHECK-LABEL: @the_router_has_another_input
// CHECK:       nn.rms_norm %x gain %g
// CHECK-NEXT:  nn.moe %h, %r, %w
nn.program @the_router_has_another_input {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x) {
  %g = nn.weight {source = "g", stored = !vector} : !vector
  %r = nn.weight {source = "r", stored = !nn.tensor<[2, 32], f32>} : !nn.tensor<[2, 32], f32>
  %w = nn.weight {source = "w", stored = !matrix, row_step = 32} : !nn.tensor<[2, 32, 32], q8_0>
  %h = nn.rms_norm %x gain %g {eps = 1.0e-05} : !x
  %y = nn.moe %h, %r, %w, %w, %w router_input %x {top_k = 1} : !x
  nn.output[%y]
}
