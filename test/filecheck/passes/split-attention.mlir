// RUN: vyrec-opt %s -p form-kernels,specialise-for-decode,split-attention | filecheck %s
// RUN: sed s/vulkan/avx2/ %s | vyrec-opt -p form-kernels,specialise-for-decode,split-attention | filecheck %s --check-prefix CPU
!q = !nn.tensor<[n, 4, 32], f32>
!w = !nn.tensor<[4, 32, 32], f32>
!cache = !nn.tensor<[cache_pages, 2, 64, 32], f16>
!each = !nn.tensor<[n], u32>

// A CPU splits every history of few tokens. For many, one kernel goes through the same parts.
// CPU: exec.program @paged
// CPU: exec.dispatch @[[WHOLE:attention_f32_4x32[_0-9]*]][{{.*}}[%y] {when = {{.}}["n", 17, 2147483647]]}
// CPU-NEXT: exec.dispatch @attention_splits_f32_4x32x32{{.*}} {when = {{.}}["n", 1, 16]]}
// CPU-NEXT: exec.barrier
// CPU-NEXT: exec.dispatch @merge_splits{{.*}}[%y] {when = {{.}}["n", 1, 16]]}
// CPU: exec.kernel @[[WHOLE]]
// CPU: nn.attention {{.*}}run = 4, parts = 32}
builtin.module attributes {vyrec.target = "vulkan"} {
  // Many tokens, and few with short histories, keep the whole. A weight gives a program its list for few tokens.
  // CHECK-LABEL: exec.program @paged
  // CHECK: exec.dispatch @[[WHOLE:attention_f32_4x32]]{{.*}}[%y] {when = {{.}}["n", {{[0-9]+}}, 2147483647]]}
  // CHECK: exec.dispatch @[[WHOLE]]{{.*}}[%y] {when = {{.}}["n", 1, [[FEW:[0-9]+]]], ["m", 1, {{[0-9]+}}]]}
  // CHECK-NEXT: exec.dispatch @attention_splits{{.*}}%pages][%[[PARTS:[0-9]+]], %[[SOFTMAX:[0-9]+]]] {when = {{.}}["n", 1, [[FEW]]], ["m", [[LONG:[0-9]+]], 2147483647]]}
  // CHECK-NEXT: exec.barrier
  // CHECK-NEXT: exec.dispatch @merge_splits{{.*}}[%[[PARTS]], %[[SOFTMAX]], %positions][%y] {when = {{.}}["n", 1, [[FEW]]], ["m", [[LONG]], 2147483647]]}
  nn.program @paged {inputs = ["q", "positions", "tables", "pages"], outputs = ["y"], bounds = [["n", 64], ["m", 64]]} (%q: !q, %positions: !each, %tables: !each, %pages: !nn.tensor<[m], u32>) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %cache = nn.cache : !cache
    %h = nn.matmul %q, %w : !q
    %y = nn.attention %h, %cache, %cache positions %positions tables %tables pages %pages {scale = 0.5} : !q
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @without_pages
  // CHECK: {when = {{.}}["n", 1,
  // CHECK-NOT: _parts
  nn.program @without_pages {inputs = ["q"], outputs = ["y"], bounds = [["n", 64]]} (%q: !q) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %h = nn.matmul %q, %w : !q
    %y = nn.attention %h, %q, %q {scale = 0.5} : !q
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @a_paged_cache
  // CHECK: exec.dispatch @attention_f32{{.*}} {when = {{.}}["n", 1,
  // CHECK-NOT: exec.dispatch
  nn.program @a_paged_cache {inputs = ["q", "positions", "tables", "pages"], outputs = ["y"], bounds = [["n", 64]]} (%q: !q, %positions: !each, %tables: !each, %pages: !nn.tensor<[2], u32>) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %cache = nn.cache : !cache
    %h = nn.matmul %q, %w : !q
    %y = nn.attention %h, %cache, %cache positions %positions tables %tables pages %pages {scale = 0.5} : !q
    nn.output[%y]
  }

  // CHECK: nn.attention_splits
  // CHECK: nn.merge_splits
}
