// RUN: vyrec compile %S/tiny.json --plugin qwen3-moe --emit nn | filecheck %s
// RUN: vyrec-opt %s --verify-diagnostics

// CHECK: %[[Q:.*]] = qwen.head_norm %{{.*}}, %query_head_gain {{.*}} : !nn.tensor<[tokens, 6, 10], f32>
// CHECK-NEXT: %[[QUERIES:.*]] = nn.reshape %[[Q]]
// CHECK: %[[K:.*]] = qwen.head_norm %{{.*}}, %key_head_gain {{.*}} : !nn.tensor<[tokens, 2, 10], f32>
// CHECK-NEXT: %[[KEYS:.*]] = nn.reshape %[[K]]
// CHECK-NEXT: nn.rotary_attention %[[QUERIES]], {{.*}}, %[[KEYS]], %

// Every second layer has experts, unless mlp_only_layers lists it.
// CHECK: nn.mlp {{.*}} "layers.0.mlp"
// CHECK: nn.moe {{.*}} {top_k = 3, normalise = true} {{.*}} "layers.1.moe"
// CHECK: nn.mlp {{.*}} "layers.2.mlp"
// CHECK: nn.mlp {{.*}} "layers.3.mlp"

!x = !nn.tensor<[1, 2, 10], f32>
nn.program @heads_share_a_gain {inputs = ["x", "gain"], outputs = ["y"]} (%x: !x, %gain: !nn.tensor<[20], f32>) {
  // expected-error @+1 {{gain has shape [20], expected [10]}}
  %y = qwen.head_norm %x, %gain {eps = 0.5} : !x
  nn.output[%y]
}
