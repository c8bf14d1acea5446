// RUN: vyrec-opt %s -p form-kernels --split-input-file --verify-diagnostics | filecheck %s
!x = !nn.tensor<[1, 1, 32], f32>
!i = !nn.tensor<[1], u32>
!rows = !nn.tensor<[cache_pages, 1, 16, 32], f16>
!window = !nn.tensor<[cache_pages, 1, 64, 32], f16>
!block = !nn.tensor<[cache_pages, 1, 64, 32], f32>

// The lasting rows take 1,024 bytes. A page of that size holds 16 slots of the window, or 4 of both caches of a block.
// CHECK-LABEL: exec.program @each_sliding_cache_has_pages_of_its_own
// CHECK-SAME: sliding_caches = {{.}}["window_slots", 1, 6, 16], ["block_slots", 4, 4, 4]]
// CHECK-SAME: index_limits = {{.}}["positions", 103]]
// CHECK: %rows = exec.cache {offset = 0, ratio = 4} : !exec.buffer<[cache_pages, 1, 16, 32], f16>
// CHECK: %window = exec.cache {offset = 0, sliding = "window_slots"} : !exec.buffer<[cache_pages, 1, 16, 32], f16>
// CHECK: %values = exec.cache {offset = 0, sliding = "block_slots"} : !exec.buffer<[cache_pages, 1, 4, 32], f32, strides [1024,
// CHECK: %gates = exec.cache {offset = 512, sliding = "block_slots"}
// CHECK: exec.dispatch @sliding_write{{.*}}[%x, %window, %i, %window_slots][%window]
nn.program @each_sliding_cache_has_pages_of_its_own {inputs = ["x", "offsets", "weight", "positions", "i", "window_slots", "block_slots"], outputs = ["y", "ranks"]}
    (%x: !x, %offsets: !nn.tensor<[4, 32], f32>, %weight: !nn.tensor<[1, 1], f32>, %positions: !i, %i: !i, %window_slots: !i, %block_slots: !i) {
  %rows = nn.cache : !rows
  %window = nn.cache {sliding = [1, 6]} : !window
  %values = nn.cache {sliding = [4, 4]} : !block
  %gates = nn.cache {sliding = [2, 0]} : !block
  %v = nn.sliding_write %x, %values, %i, %block_slots : !block
  %g = nn.sliding_write %x, %gates, %i, %block_slots : !block
  %pooled = nn.pool %v, %g, %offsets, %positions, %i, %block_slots : !x
  %r = nn.cache_write %pooled, %rows, %positions, %i, %i {ratio = 4} : !rows
  %w = nn.sliding_write %x, %window, %i, %window_slots : !window
  %y = nn.sparse_attention %x, %positions recent %w places %i slots %window_slots {scale = 0.5, window = 7} : !x
  %ranks = nn.indexer_scores %x, %weight, %r, %positions, %i, %i {top_k = 3, ratio = 4} : !nn.tensor<[1, 25], f32>
  nn.output[%y, %ranks]
}

// -----
// expected-error @+1 {{@unwritten: a sliding-window cache needs one nn.sliding_write, whose slots are an input.}}
nn.program @unwritten {inputs = ["x", "i"], outputs = ["y"]} (%x: !nn.tensor<[1, 1, 32], f32>, %i: !nn.tensor<[1], u32>) {
  %window = nn.cache {sliding = [1, 6]} : !nn.tensor<[cache_pages, 1, 64, 32], f16>
  %y = nn.sparse_attention %x, %i recent %window places %i slots %i {scale = 0.5, window = 7} : !nn.tensor<[1, 1, 32], f32>
  nn.output[%y]
}
