// RUN: vyrec-opt %s -p fold-convert | filecheck %s
!t = !nn.tensor<[32, 32], f32>
!q = !nn.tensor<[32, 32], a8_32>
!wide = !nn.tensor<[1, 2, 32], f32>
!narrow = !nn.tensor<[1, 4, 16], f32>

// CHECK-LABEL: @producer_rounds
// CHECK-NEXT: %y = nn.matmul %x, %x : !nn.tensor<[32, 32], a8_32>
// CHECK-NEXT: nn.output
nn.program @producer_rounds {inputs = ["x"], outputs = ["y"]} (%x: !t) {
  %0 = nn.matmul %x, %x : !t
  %y = nn.convert %0 : !q
  nn.output[%y]
}

// CHECK-LABEL: @norm_is_repeated_for_other_readers
// CHECK-NEXT: %y = nn.rms_norm %x {eps = 0.5} : !nn.tensor<[32, 32], a8_32>
// CHECK-NEXT: %n = nn.rms_norm %x {eps = 0.5} : !nn.tensor<[32, 32], f32>
// CHECK-NEXT: nn.output[%n, %y]
nn.program @norm_is_repeated_for_other_readers {inputs = ["x"], outputs = ["n", "y"]} (%x: !t) {
  %n = nn.rms_norm %x {eps = 0.5} : !t
  %y = nn.convert %n : !q
  nn.output[%n, %y]
}

// CHECK-LABEL: @through_a_reshape_of_whole_groups
// CHECK-NEXT: %[[HEADS:.*]] = nn.rms_norm %wide {eps = 0.5} : !nn.tensor<[1, 2, 32], a8_32>
// CHECK-NEXT: %y = nn.reshape %[[HEADS]] : !nn.tensor<[1, 64], a8_32>
// CHECK-NEXT: nn.rms_norm %narrow {eps = 0.5} : !nn.tensor<[1, 4, 16], f32>
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: %z = nn.convert
nn.program @through_a_reshape_of_whole_groups {inputs = ["wide", "narrow"], outputs = ["y", "z"]} (%wide: !wide, %narrow: !narrow) {
  %0 = nn.rms_norm %wide {eps = 0.5} : !wide
  %1 = nn.reshape %0 : !nn.tensor<[1, 64], f32>
  %y = nn.convert %1 : !nn.tensor<[1, 64], a8_32>
  %2 = nn.rms_norm %narrow {eps = 0.5} : !narrow
  %3 = nn.reshape %2 : !nn.tensor<[1, 64], f32>
  %z = nn.convert %3 : !nn.tensor<[1, 64], a8_32>
  nn.output[%y, %z]
}

// CHECK-LABEL: @converts_that_stay
// CHECK: %read_twice = nn.convert
// CHECK: %without_the_trait = nn.convert
nn.program @converts_that_stay {inputs = ["x"], outputs = ["y"]} (%x: !t) {
  %0 = nn.matmul %x, %x : !t
  %read_twice = nn.convert %0 : !q
  %1 = nn.repeat %x : !t
  %without_the_trait = nn.convert %1 : !q
  nn.output[%0]
}
