// RUN: vyrec-opt %s -p 'fewer-experts{top_k=2}' | filecheck %s
// RUN: vyrec-opt %s -p fewer-experts | filecheck %s --check-prefix HALF
!x = !nn.tensor<[n, 32], f32>
!router = !nn.tensor<[8, 32], f32>
!stack = !nn.tensor<[8, 32, 32], f32>

// CHECK-LABEL: @other_settings_stay
// CHECK-NEXT: nn.moe %x, %r, %w, %w, %w {top_k = 2, scoring = "sigmoid", normalise = true} attributes {layer = "layers.0.moe"}
// HALF-LABEL: @other_settings_stay
// HALF-NEXT: {top_k = 3,
nn.program @other_settings_stay {inputs = ["x", "r", "w"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x, %r: !router, %w: !stack) {
  %y = nn.moe %x, %r, %w, %w, %w {top_k = 5, scoring = "sigmoid", normalise = true} attributes {layer = "layers.0.moe"} : !x
  nn.output[%y]
}

// CHECK-LABEL: @never_more_experts
// CHECK-NEXT: {top_k = 1}
// HALF-LABEL: @never_more_experts
// HALF-NEXT: {top_k = 1}
nn.program @never_more_experts {inputs = ["x", "r", "w"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x, %r: !router, %w: !stack) {
  %y = nn.moe %x, %r, %w, %w, %w {top_k = 1} : !x
  nn.output[%y]
}

// Its caller has buffers for four experts.
// CHECK-LABEL: @a_bare_router_stays
// CHECK-NEXT: nn.route %z {top_k = 4}
nn.program @a_bare_router_stays {inputs = ["z"], outputs = ["shares", "experts"], bounds = [["n", 4]]} (%z: !nn.tensor<[n, 8], f32>) {
  %shares, %experts = nn.route %z {top_k = 4} : !nn.tensor<[n, 4], f32>, !nn.tensor<[n, 4], u32>
  nn.output[%shares, %experts]
}
