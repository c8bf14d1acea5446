// RUN: vyrec-opt %s -p fuse-residual | filecheck %s
!t = !nn.tensor<[3, 3], f32>

// CHECK-LABEL: @adds_join_their_branches
// CHECK-NEXT: %h = nn.matmul %x, %w residual %x {scale = 1.5} :
// CHECK-NEXT: %y = nn.combine %outputs, %w residual %h :
// CHECK-NEXT: nn.output
nn.program @adds_join_their_branches {inputs = ["x", "w", "outputs"], outputs = ["y"]} (%x: !t, %w: !t, %outputs: !nn.tensor<[3, 3, 3], f32>) {
  %mixed = nn.combine %outputs, %w : !t
  %product = nn.matmul %x, %w {scale = 3.0} : !t
  %h = nn.add %x, %product {scale = 0.5} : !t
  %y = nn.add %h, %mixed : !t
  nn.output[%y]
}

// CHECK-LABEL: @adds_that_stay
// CHECK: %read_twice = nn.add
// CHECK: %second_residual = nn.add
// CHECK: %rounded = nn.add
nn.program @adds_that_stay {inputs = ["x"], outputs = ["y"]} (%x: !t) {
  %0 = nn.matmul %x, %x : !t
  %read_twice = nn.add %x, %0 : !t
  %1 = nn.matmul %x, %x residual %x : !t
  %second_residual = nn.add %x, %1 : !t
  %2 = nn.matmul %x, %x : !nn.tensor<[3, 3], f16>
  %rounded = nn.add %x, %2 : !t
  nn.output[%0]
}
