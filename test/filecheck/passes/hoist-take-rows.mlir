// RUN: vyrec-opt %s -p hoist-take-rows | filecheck %s
!all = !nn.tensor<[tokens, 4], f32>
!few = !nn.tensor<[outputs, 4], f32>
!rows = !nn.tensor<[outputs], u32>
!w = !nn.tensor<[4, 4], f32>

// The first add has two sources of rows, so it stays.
// CHECK-LABEL: @up_to_the_last_single_source
// CHECK-NEXT: %h = nn.add %a, %b : !nn.tensor<[tokens, 4], f32>
// CHECK-NEXT: %[[H:.*]] = nn.take_rows %h, %rows
// CHECK-NEXT: %[[X:.*]] = nn.rms_norm %[[H]] {{.*}} : !nn.tensor<[outputs, 4], f32>
// CHECK-NEXT: %[[M:.*]] = nn.mlp %[[X]], %w, %w, %w : !nn.tensor<[outputs, 4], f32>
// CHECK-NEXT: %[[Y:.*]] = nn.add %[[H]], %[[M]] : !nn.tensor<[outputs, 4], f32>
// CHECK-NEXT: nn.output[%[[Y]]]
nn.program @up_to_the_last_single_source {inputs = ["a", "b", "w", "rows"], outputs = ["y"], bounds = [["tokens", 8], ["outputs", 8]]} (%a: !all, %b: !all, %w: !w, %rows: !rows) {
  %h = nn.add %a, %b : !all
  %x = nn.rms_norm %h {eps = 0.5} : !all
  %m = nn.mlp %x, %w, %w, %w : !all
  %sum = nn.add %h, %m : !all
  %y = nn.take_rows %sum, %rows : !few
  nn.output[%y]
}

// They stop before the add, whose operands could be fused with it.
// CHECK-LABEL: @two_takes_move_together
// CHECK-NEXT: %h = nn.add %a, %b : !nn.tensor<[tokens, 4], f32>
// CHECK-DAG: nn.take_rows %h, %rows
// CHECK-DAG: nn.take_rows %a, %rows
// CHECK: nn.rms_norm {{.*}} : !nn.tensor<[outputs, 4], f32>
// CHECK-NEXT: nn.join_streams {{.*}} : !nn.tensor<[outputs, 4], f32>
// CHECK-NEXT: nn.output
nn.program @two_takes_move_together {inputs = ["a", "b", "rows"], outputs = ["y", "z"], bounds = [["tokens", 8], ["outputs", 8]]} (%a: !all, %b: !all, %rows: !rows) {
  %h = nn.add %a, %b : !all
  %x = nn.rms_norm %h {eps = 0.5} : !all
  %joined = nn.join_streams %x, %a {eps = 0.5} : !all
  %y = nn.take_rows %joined, %rows : !few
  %z = nn.take_rows %x, %rows : !few
  nn.output[%y, %z]
}

// CHECK-LABEL: @not_above_a_value_that_others_read
// CHECK-NEXT: %x = nn.rms_norm %a
// CHECK-NEXT: %y = nn.take_rows %x, %rows
nn.program @not_above_a_value_that_others_read {inputs = ["a", "rows"], outputs = ["x", "y"], bounds = [["tokens", 8], ["outputs", 8]]} (%a: !all, %rows: !rows) {
  %x = nn.rms_norm %a {eps = 0.5} : !all
  %y = nn.take_rows %x, %rows : !few
  nn.output[%x, %y]
}

// CHECK-LABEL: @not_when_a_matrix_could_pass_for_rows
// CHECK-NEXT: %m = nn.mlp %w, %w, %w, %w
// CHECK-NEXT: %y = nn.take_rows %m, %rows
nn.program @not_when_a_matrix_could_pass_for_rows {inputs = ["w", "rows"], outputs = ["y"], bounds = [["outputs", 8]]} (%w: !w, %rows: !rows) {
  %m = nn.mlp %w, %w, %w, %w : !w
  %y = nn.take_rows %m, %rows : !few
  nn.output[%y]
}

// CHECK-LABEL: @rows_from_further_back_stay_those
// CHECK-NEXT: %[[TAKEN:.*]] = nn.take_rows %a, %rows {back = 2}
// CHECK-NEXT: nn.rms_norm %[[TAKEN]]
// CHECK-NEXT: %z = nn.take_rows %a, %rows :
nn.program @rows_from_further_back_stay_those {inputs = ["a", "rows"], outputs = ["y", "z"], bounds = [["tokens", 8], ["outputs", 8]]} (%a: !all, %rows: !rows) {
  %x = nn.rms_norm %a {eps = 0.5} : !all
  %y = nn.take_rows %x, %rows {back = 2} : !few
  %z = nn.take_rows %a, %rows : !few
  nn.output[%y, %z]
}
