// RUN: vyrec-opt %s -p decompose --split-input-file | filecheck %s
!x = !nn.tensor<[1, 8], f32>
!w = !nn.tensor<[8, 8], f32>
!b = !nn.tensor<[8], f32>
!stack = !nn.tensor<[8, 8, 8], f32>
!narrow = !nn.tensor<[4, 8], f32>
!angles = !nn.tensor<[1, 2, 4], f32>
!i = !nn.tensor<[1], u32>

// CHECK-LABEL: @mlp_and_head
// CHECK-NEXT: %n = nn.rms_norm %x
// CHECK-NEXT: %[[PRODUCT:.*]] = nn.matmul %n, %gate :
// CHECK-NEXT: %[[G:.*]] = nn.map[%[[PRODUCT]], %b]
// CHECK: %[[U:.*]] = nn.matmul %n, %up :
// CHECK-NEXT: %[[H:.*]] = nn.map[%[[G]], %[[U]]]
// CHECK: alu.exp
// CHECK: %m = nn.matmul %[[H]], %down :
// CHECK-NEXT: %[[LOGITS:.*]] = nn.matmul %m, %up : !nn.tensor<[1, 8], f32>
// CHECK-NEXT: nn.map[%[[LOGITS]], %b]
// CHECK: %y = nn.map{{.*}} : !nn.tensor<[1, 8], f16>
nn.program @mlp_and_head {inputs = ["x", "gate", "up", "down", "b"], outputs = ["y"]} (%x: !x, %gate: !w, %up: !w, %down: !w, %b: !b) {
  %n = nn.rms_norm %x {eps = 0.5} : !x
  %m = nn.mlp %n, %gate, %up, %down gate_bias %b : !x
  %y = nn.lm_head %m, %up bias %b {scale = 0.5} : !nn.tensor<[1, 8], f16>
  nn.output[%y]
}

// CHECK-LABEL: @moe
// CHECK-NEXT: %[[Z:.*]] = nn.matmul %x, %router {precise = true}
// CHECK-NEXT: %[[WEIGHTS:.*]], %[[EXPERTS:.*]] = nn.route %[[Z]] bias %b {top_k = 2, scoring = "sigmoid", scale = 2.5}
// CHECK-NEXT: %[[ORDER:.*]], %[[RUNS:.*]] = nn.sort_by_expert %[[EXPERTS]]
// CHECK-NEXT: nn.matmul %x, %gate order %[[ORDER]] runs %[[RUNS]] : !nn.tensor<[1, 2, 8], f32>
// CHECK-NEXT: nn.matmul %x, %up order %[[ORDER]] runs %[[RUNS]]
// CHECK-NEXT: %[[H:.*]] = nn.map
// CHECK: %[[D:.*]] = nn.matmul %[[H]], %down order %[[ORDER]] runs %[[RUNS]]
// CHECK-NEXT: %y = nn.combine %[[D]], %[[WEIGHTS]] :
nn.program @moe {inputs = ["x", "router", "gate", "up", "down", "b"], outputs = ["y"]} (%x: !x, %router: !w, %gate: !stack, %up: !stack, %down: !stack, %b: !b) {
  %y = nn.moe %x, %router, %gate, %up, %down bias %b {top_k = 2, scoring = "sigmoid", scale = 2.5} : !x
  nn.output[%y]
}

// CHECK-LABEL: @moe_with_a_router_input
// CHECK-NEXT: %[[Z:.*]] = nn.matmul %other, %router {precise = true}
// CHECK-NEXT: nn.route %[[Z]] expert_scales %b {top_k = 2}
// CHECK: nn.matmul %x, %gate order
// CHECK: alu.constant {{.*}}0.0447
nn.program @moe_with_a_router_input {inputs = ["x", "other", "router", "gate", "b"], outputs = ["y"]} (%x: !x, %other: !x, %router: !w, %gate: !stack, %b: !b) {
  %y = nn.moe %x, %router, %gate, %gate, %gate expert_scales %b router_input %other {top_k = 2, activation = "gelu_tanh"} : !x
  nn.output[%y]
}

// CHECK-LABEL: @gqa_caches_f16
// CHECK-COUNT-2: nn.rope {{.*}} {pairs = "halves"}
// CHECK-NEXT: nn.cache : !nn.tensor<[cache_pages, 1, 64, 4], f16>
// CHECK-NEXT: %[[K:.*]] = nn.cache_write
// CHECK-NEXT: nn.cache : !nn.tensor<[cache_pages, 1, 64, 4], f16>
// CHECK-NEXT: %[[V:.*]] = nn.cache_write
// CHECK-NEXT: nn.attention %{{.*}}, %[[K]], %[[V]] positions %i tables %i pages %i {scale = 0.5} : !nn.tensor<[1, 2, 4], f32>
nn.program @gqa_caches_f16 {inputs = ["x", "angles", "i", "w", "kv"], outputs = ["y"]} (%x: !x, %angles: !angles, %i: !i, %w: !w, %kv: !narrow) {
  %y = nn.gqa %x, %angles, %i, %i, %i, %w, %kv, %kv, %w {scale = 0.5, pairs = "halves"} : !x
  nn.output[%y]
}

// -----
!x = !nn.tensor<[1, 10], f32>
!w = !nn.tensor<[10, 10], f32>
!i = !nn.tensor<[1], u32>

// CHECK-LABEL: @exact_mla_caches_floats
// CHECK: nn.cache : !nn.tensor<[cache_pages, 1, 64, 8], f32>
// CHECK-NEXT: %[[C:.*]] = nn.cache_write
// CHECK: nn.cache : !nn.tensor<[cache_pages, 1, 64, 2], f32>
// CHECK-NEXT: %[[KR:.*]] = nn.cache_write
// CHECK-NEXT: nn.latent_attention %{{.*}}, %[[C]], %[[KR]], %key_up, %value_up positions %i
builtin.module attributes {vyrec.precision = "exact"} {
  nn.program @exact_mla_caches_floats {inputs = ["x", "angles", "i", "w", "gain", "key_up", "value_up"], outputs = ["y"]}
      (%x: !x, %angles: !nn.tensor<[1, 2, 2], f32>, %i: !i, %w: !w, %gain: !nn.tensor<[8], f32>, %key_up: !nn.tensor<[2, 8, 3], f32>, %value_up: !nn.tensor<[2, 5, 8], f32>) {
    %y = nn.mla %x, %angles, %i, %i, %i, %w, %w, %gain, %key_up, %value_up, %w {scale = 0.5, pairs = "adjacent", eps = 0.5} : !x
    nn.output[%y]
  }
}

// -----
!q = !nn.tensor<[1, 12], f32>
!kv = !nn.tensor<[1, 4], f32>

// CHECK-LABEL: @rotary_attention_gets_caches
// CHECK: nn.reshape %q : !nn.tensor<[1, 6, 2], f32>
// CHECK-COUNT-2: nn.cache : !nn.tensor<[cache_pages, 2, 64, 2], f16>
// CHECK: nn.attention
// CHECK-NOT: nn.matmul
nn.program @rotary_attention_gets_caches {inputs = ["q", "k", "v", "angles", "i"], outputs = ["y"]}
    (%q: !q, %k: !kv, %v: !kv, %angles: !nn.tensor<[1, 2, 2], f32>, %i: !nn.tensor<[1], u32>) {
  %y = nn.rotary_attention %q, %angles, %i, %i, %i, %k, %v {scale = 0.5, pairs = "halves"} : !q
  nn.output[%y]
}
