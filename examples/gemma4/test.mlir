// RUN: vyrec compile %S/tiny.json --emit nn | filecheck %s

// The first two layers make keys and values, and the last two attend to the same ones.
// CHECK: nn.rotary_attention %{{.*}}, %pages, %[[NEAR_K:[^,]*]], %[[NEAR_V:[^ ]*]] {{.*}} window = 9
// CHECK: nn.mlp {{.*}} {activation = "gelu_tanh"} {{.*}} "layers.0.mlp"
// CHECK: nn.moe {{.*}} expert_scales %{{.*}} router_input %{{.*}} "layers.0.moe"
// CHECK: nn.rotary_attention %{{.*}}, %pages, %[[ALL_K:[^,]*]], %[[ALL_V:[^ ]*]] {{.*}} : !nn.tensor<[tokens, 6, 22], f32>
// CHECK: nn.rotary_attention %{{.*}}, %pages, %[[NEAR_K]], %[[NEAR_V]] {{.*}} "layers.2.attention"
// CHECK: nn.rotary_attention %{{.*}}, %pages, %[[ALL_K]], %[[ALL_V]] {{.*}} "layers.3.attention"
