// RUN: vyrec-opt %s -p decompose | filecheck %s
!x = !nn.tensor<[2, 8], f32>
!i = !nn.tensor<[2], u32>
!angles = !nn.tensor<[2, 2, 2], f32>
!w4 = !nn.tensor<[4, 8], f32>
!w = !nn.tensor<[8, 8], f32>
!gain = !nn.tensor<[4], f32>
!row = !nn.tensor<[2, 1, 4], f32>
!chosen = !nn.tensor<[2, 3], u32>

// CHECK-LABEL: @overlapping_blocks_reach_one_block_back
// CHECK: nn.cache {sliding = [4, 4]} : !nn.tensor<[cache_pages, 1, 64, 8], f32>
// CHECK-NEXT: %[[VALUES:.*]] = nn.sliding_write %{{.*}}, %places, %slots
// CHECK: %[[GATES:.*]] = nn.sliding_write
// CHECK-NEXT: %[[POOLED:.*]] = nn.pool %[[VALUES]], %[[GATES]], %overlapping, %i, %places, %slots
// CHECK-NEXT: %y = nn.rope %[[POOLED]], %angles gain %gain {pairs = "adjacent", eps = 0.5}
// CHECK: nn.cache {sliding = [8, 0]} : !nn.tensor<[cache_pages, 1, 64, 4], f32>
nn.program @overlapping_blocks_reach_one_block_back {inputs = ["x", "w", "w4", "overlapping", "plain", "gain", "angles", "i", "places", "slots"], outputs = ["y", "z"]}
    (%x: !x, %w: !w, %w4: !w4, %overlapping: !w4, %plain: !nn.tensor<[8, 4], f32>, %gain: !gain, %angles: !angles, %i: !i, %places: !i, %slots: !i) {
  %y = nn.compressor %x, %w, %w, %overlapping, %gain, %angles, %i, %places, %slots {eps = 0.5} : !row
  %z = nn.compressor %x, %w4, %w4, %plain, %gain, %angles, %i, %places, %slots {eps = 0.5} : !row
  nn.output[%y, %z]
}

// CHECK-LABEL: @an_indexer_ranks_each_block_of_its_context
// CHECK: %[[QUERY:.*]] = nn.rope %{{.*}}, %angles {{.*}}leading = true
// CHECK-NEXT: %[[WEIGHTS:.*]] = nn.matmul %x, %heads {precise = true}
// CHECK-NEXT: nn.cache : !nn.tensor<[cache_pages, 1, 16, 4], f16>
// CHECK-NEXT: %[[KEYS:.*]] = nn.cache_write %keys, {{.*}} {ratio = 4}
// CHECK-NEXT: %[[RANKS:.*]] = nn.indexer_scores %[[QUERY]], %[[WEIGHTS]], %[[KEYS]], %i, %i, %i {top_k = 3, ratio = 4} : !nn.tensor<[2, 25], f32>
// CHECK-NEXT: %y = nn.top_k_indices %[[RANKS]], %i {ratio = 4}
nn.program @an_indexer_ranks_each_block_of_its_context {inputs = ["x", "w", "heads", "keys", "angles", "i"], outputs = ["y"]}
    (%x: !x, %w: !w, %heads: !x, %keys: !row, %angles: !angles, %i: !i) {
  %y = nn.indexer %x, %x, %w, %heads, %keys, %angles, %i, %i, %i {context = 103, ratio = 4, leading = true} : !chosen
  nn.output[%y]
}

// CHECK-LABEL: @a_window_and_chosen_rows
// CHECK: %[[QUERY:.*]] = nn.rope %{{.*}}, %angles {pairs = "adjacent", eps = 0.25}
// CHECK: %[[KV:.*]] = nn.rope %{{.*}}, %angles gain %gain {pairs = "adjacent", eps = 0.25}
// CHECK-NEXT: nn.cache {sliding = [1, 6]} : !nn.tensor<[cache_pages, 1, 64, 4], f16>
// CHECK-NEXT: %[[RECENT:.*]] = nn.sliding_write %[[KV]]
// CHECK-NEXT: nn.cache : !nn.tensor<[cache_pages, 1, 1, 4], f16>
// CHECK-NEXT: %[[ROWS:.*]] = nn.cache_write %row, {{.*}} {ratio = 128}
// CHECK-NEXT: %[[A:.*]] = nn.sparse_attention %[[QUERY]], %i recent %[[RECENT]] {{.*}} rows %[[ROWS]] {{.*}} chosen %chosen sinks %sinks {scale = 0.5, window = 7, ratio = 128}
// CHECK-NEXT: nn.rope %[[A]], %angles {pairs = "adjacent", back = true}
// CHECK: nn.matmul %{{.*}}, %groups : !nn.tensor<[2, 2, 4], f32>
// CHECK: %y = nn.matmul %{{.*}}, %w :
// CHECK: nn.sparse_attention %{{.*}} slots %i sinks %sinks {scale = 0.5, window = 7}
nn.program @a_window_and_chosen_rows {inputs = ["x", "w", "w4", "gain", "sinks", "groups", "angles", "i", "row", "chosen"], outputs = ["y", "z"]}
    (%x: !x, %w: !w, %w4: !w4, %gain: !gain, %sinks: !nn.tensor<[2], f32>, %groups: !nn.tensor<[2, 4, 4], f32>, %angles: !angles, %i: !i, %row: !row, %chosen: !chosen) {
  %y = nn.window_attention %x, %x, %w, %w4, %gain, %sinks, %groups, %w, %angles, %i, %i, %i compressed %row tables %i pages %i chosen %chosen {window = 7, scale = 0.5, eps = 0.25, ratio = 128} : !x
  %z = nn.window_attention %x, %x, %w, %w4, %gain, %sinks, %groups, %w, %angles, %i, %i, %i {window = 7, scale = 0.5, eps = 0.25} : !x
  nn.output[%y, %z]
}

// CHECK-LABEL: @limits_and_tables_reach_their_primitives
// CHECK: alu.constant {value = 7.0}
// CHECK: nn.route %{{.*}} table %table tokens %i {top_k = 3}
// CHECK: alu.constant {value = 10.0}
nn.program @limits_and_tables_reach_their_primitives {inputs = ["x", "w", "router", "stack", "table", "i"], outputs = ["y", "z"]}
    (%x: !x, %w: !w, %router: !w4, %stack: !nn.tensor<[4, 8, 8], f32>, %table: !nn.tensor<[9, 3], u32>, %i: !i) {
  %y = nn.mlp %x, %w, %w, %w {limit = 7.0} : !x
  %z = nn.moe %x, %router, %stack, %stack, %stack table %table tokens %i {top_k = 3, limit = 10.0} : !x
  nn.output[%y, %z]
}
