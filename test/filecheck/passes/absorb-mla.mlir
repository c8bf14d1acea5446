// RUN: vyrec-opt %s -p absorb-mla | filecheck %s
!q = !nn.tensor<[1, 2, 3], f32>
!c = !nn.tensor<[7, 1, 8], f32>

// CHECK-LABEL: @projections_leave_the_cache
// CHECK-NEXT: %[[Q:.*]] = nn.matmul %q, %key_up : !nn.tensor<[1, 2, 8], f32>
// CHECK-NEXT: %[[A:.*]] = nn.attention %[[Q]], %c, %c rope_query %q rope_keys %kr {scale = 0.5} : !nn.tensor<[1, 2, 8], f32>
// CHECK-NEXT: %y = nn.matmul %[[A]], %value_up : !nn.tensor<[1, 2, 5], f32>
// CHECK-NEXT: %plain = nn.attention %q, %kr, %c {scale = 0.5}
// CHECK-NEXT: nn.output
nn.program @projections_leave_the_cache {inputs = ["q", "c", "kr", "key_up", "value_up"], outputs = ["y", "plain"]}
    (%q: !q, %c: !c, %kr: !nn.tensor<[7, 1, 3], f32>, %key_up: !nn.tensor<[2, 8, 3], f32>, %value_up: !nn.tensor<[2, 5, 8], f32>) {
  %y = nn.latent_attention %q, %q, %c, %kr, %key_up, %value_up {scale = 0.5} : !nn.tensor<[1, 2, 5], f32>
  %plain = nn.attention %q, %kr, %c {scale = 0.5} : !nn.tensor<[1, 2, 8], f32>
  nn.output[%y, %plain]
}

// CHECK-LABEL: @chosen_rows_need_sparse_attention
// CHECK-NEXT: %[[ABSORBED:.*]] = nn.matmul %q, %key_up
// CHECK-NEXT: %[[SPARSE:.*]] = nn.sparse_attention %[[ABSORBED]], %i rows %c tables %i pages %i chosen %chosen rope_query %q rope_keys %kr {scale = 0.5}
// CHECK-NEXT: %y = nn.matmul %[[SPARSE]], %value_up
nn.program @chosen_rows_need_sparse_attention {inputs = ["q", "c", "kr", "key_up", "value_up", "i", "chosen"], outputs = ["y"]}
    (%q: !q, %c: !nn.tensor<[7, 1, 64, 8], f32>, %kr: !nn.tensor<[7, 1, 64, 3], f32>, %key_up: !nn.tensor<[2, 8, 3], f32>,
     %value_up: !nn.tensor<[2, 5, 8], f32>, %i: !nn.tensor<[1], u32>, %chosen: !nn.tensor<[1, 9], u32>) {
  %y = nn.latent_attention %q, %q, %c, %kr, %key_up, %value_up positions %i tables %i pages %i chosen %chosen {scale = 0.5} : !nn.tensor<[1, 2, 5], f32>
  nn.output[%y]
}
