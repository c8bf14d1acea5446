// RUN: vyrec-opt %s -p decompose | filecheck %s
// RUN: vyrec-opt %s -p 'decompose,split-layers{starts=1}' | filecheck %s --check-prefix RANKS
!x = !nn.tensor<[tokens, 8], f32>
!i = !nn.tensor<[tokens], u32>
!a = !nn.tensor<[tokens, 2, 4], f32>

// CHECK: %[[K:.*]] = nn.sliding_write
// CHECK: %[[V:.*]] = nn.sliding_write
// CHECK-NEXT: nn.attention %{{.*}}, %[[K]], %[[V]]
// CHECK-NOT: nn.cache
// CHECK: nn.attention %{{.*}}, %[[K]], %[[V]]

// Another window, other angles or other values need a cache of their own.
// CHECK-COUNT-6: nn.cache {

// A later rank keeps a copy of a cache that it shares.
// RANKS: nn.program @step.1
// RANKS: %[[K:.*]] = nn.sliding_write %from_{{.*}} "layers.0.attention"
// RANKS: %[[V:.*]] = nn.sliding_write %from_{{.*}} "layers.0.attention"
// RANKS: nn.attention %{{.*}}, %[[K]], %[[V]] {{.*}} "layers.1.attention"
nn.program @step {inputs = ["k", "v", "a", "b", "i", "window_slots"], outputs = ["y"], bounds = [["tokens", 8]]} (%k: !x, %v: !x, %a: !a, %b: !a, %i: !i, %s: !i) {
  %0 = nn.rotary_attention %k, %a, %i, %i, %i, %k, %v places %i slots %s {scale = 1.0, pairs = "halves", window = 4} attributes {layer = "layers.0.attention"} : !x
  %1 = nn.rotary_attention %0, %a, %i, %i, %i, %k, %v places %i slots %s {scale = 0.5, pairs = "halves", window = 4} attributes {layer = "layers.1.attention"} : !x
  %2 = nn.rotary_attention %1, %a, %i, %i, %i, %k, %v places %i slots %s {scale = 1.0, pairs = "halves", window = 3} attributes {layer = "layers.2.attention"} : !x
  %3 = nn.rotary_attention %2, %b, %i, %i, %i, %k, %v places %i slots %s {scale = 1.0, pairs = "halves", window = 4} attributes {layer = "layers.3.attention"} : !x
  %y = nn.rotary_attention %3, %a, %i, %i, %i, %k, %k places %i slots %s {scale = 1.0, pairs = "halves", window = 4} attributes {layer = "layers.4.attention"} : !x
  nn.output[%y]
}
