// RUN: vyrec-opt %s -p decompose,form-kernels,skip-prompt-layers --split-input-file --verify-diagnostics | filecheck %s
!ids = !nn.tensor<[tokens], u32>
!list = !nn.tensor<[entries], u32>
!x = !nn.tensor<[tokens, 8], f32>
!head = !nn.tensor<[tokens, 1, 8], f32>
!w = !nn.tensor<[8, 8], f32>
!gain = !nn.tensor<[8], f32>
!angles = !nn.tensor<[tokens, 2, 4], f32>
!cache = !nn.tensor<[cache_pages, 1, 64, 8], f16>

// The step fills a window that it never reads, for as many of a prompt's last tokens as that holds.
// CHECK-LABEL: exec.program @step
// CHECK-SAME: sliding_caches = {{.}}["slots", 1, 9, 64]]
// CHECK: exec.cache {offset = 0, sliding = "slots"}
// CHECK: exec.dispatch @attention_matmul{{.*}}"remaining", 1, 10]
// CHECK: exec.cache {offset = 1024, sliding = "slots", shared = true} : ![[PLACE:.*]]
// CHECK: exec.dispatch @attention_sliding_write{{.*}}"remaining", 1, 10]
nn.program @step {inputs = ["x", "q", "angles", "positions", "places", "slots"], outputs = ["y"], bounds = [["tokens", 4], ["entries", 999]]}
    (%x: !x, %q: !head, %angles: !angles, %positions: !ids, %places: !ids, %slots: !list) {
  %0 = nn.cache {sliding = [1, 2]} : !cache
  %own = nn.sliding_write %q, %0, %places, %slots : !cache
  %y = nn.sparse_attention %q, %positions recent %own places %places slots %slots {scale = 1.0, window = 3} : !head
  %w = nn.weight {source = "w", stored = !w} : !w
  %gain = nn.weight {source = "gain", stored = !gain} : !gain
  %rows = nn.window_rows %x, %w, %gain, %angles, %positions, %places, %slots {window = 10, eps = 1.0e-06} attributes {layer = "layers.1.attention"} : !head
  nn.output[%y]
}

// CHECK-LABEL: exec.program @draft
// CHECK-SAME: sliding_caches = {{.}}["slots", 1, 9, 64]]
// CHECK: exec.cache {offset = 1024, sliding = "slots", shared = true} : ![[PLACE]]
nn.program @draft {inputs = ["q", "positions", "places", "slots"], outputs = ["y"], bounds = [["tokens", 4], ["entries", 999]]}
    (%q: !head, %positions: !ids, %places: !ids, %slots: !list) {
  %0 = nn.cache {sliding = [1, 9], shared = true} : !cache
  %all = nn.sliding_write %q, %0, %places, %slots attributes {layer = "layers.1.attention"} : !cache
  %y = nn.sparse_attention %q, %positions recent %all places %places slots %slots {scale = 1.0, window = 10, block = 2} attributes {layer = "layers.1.attention"} : !head
  nn.output[%y]
}

// -----
!i = !nn.tensor<[1], u32>
!head = !nn.tensor<[1, 1, 8], f32>
!cache = !nn.tensor<[cache_pages, 1, 64, 8], f16>
nn.program @step {inputs = ["q", "slots"], outputs = []} (%q: !head, %i: !i) {
  %0 = nn.cache {sliding = [1, 3], shared = true} : !cache
  %1 = nn.sliding_write %q, %0, %i, %i attributes {layer = "a"} : !cache
  nn.output[]
}
// expected-error @+1 {{@draft shares the sliding window of a, but the step keeps none as wide and as long.}}
nn.program @draft {inputs = ["q", "slots"], outputs = []} (%q: !head, %i: !i) {
  %0 = nn.cache {sliding = [1, 4], shared = true} : !cache
  %1 = nn.sliding_write %q, %0, %i, %i attributes {layer = "a"} : !cache
  nn.output[]
}
