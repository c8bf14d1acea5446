// RUN: vyrec-opt %s -p fuse-swiglu | filecheck %s
!t = !nn.tensor<[32, 32], f32>
!b = !nn.tensor<[32], f32>

// CHECK-LABEL: @gate_joins_up
// CHECK-NEXT: %y = nn.matmul %x, %up bias %ub gate %gate gate_bias %gb :
// CHECK-NEXT: nn.output
nn.program @gate_joins_up {inputs = ["x", "gate", "up", "gb", "ub"], outputs = ["y"]} (%x: !t, %gate: !t, %up: !t, %gb: !b, %ub: !b) {
  %g = nn.matmul %x, %gate bias %gb : !t
  %u = nn.matmul %x, %up bias %ub : !t
  %y = nn.swiglu %g, %u : !t
  nn.output[%y]
}

// CHECK-LABEL: @products_that_stay_apart
// CHECK: %other_format = nn.swiglu
// CHECK: %other_input = nn.swiglu
// CHECK: %scaled = nn.swiglu
// CHECK: %read_twice = nn.swiglu
nn.program @products_that_stay_apart {inputs = ["x", "w", "q"], outputs = ["g"]} (%x: !t, %w: !t, %q: !nn.tensor<[32, 32], q8_0>) {
  %0 = nn.matmul %x, %q : !t
  %1 = nn.matmul %x, %w : !t
  %other_format = nn.swiglu %0, %1 : !t
  %2 = nn.matmul %w, %w : !t
  %3 = nn.matmul %x, %w : !t
  %other_input = nn.swiglu %2, %3 : !t
  %4 = nn.matmul %x, %w {scale = 2.0} : !t
  %5 = nn.matmul %x, %w : !t
  %scaled = nn.swiglu %4, %5 : !t
  %6 = nn.matmul %x, %w : !t
  %7 = nn.matmul %x, %w : !t
  %read_twice = nn.swiglu %6, %7 : !t
  nn.output[%6]
}

// CHECK-LABEL: @the_limit_comes_along
// CHECK-NEXT: %y = nn.matmul %x, %up gate %gate {limit = 10.0}
nn.program @the_limit_comes_along {inputs = ["x", "gate", "up"], outputs = ["y"]} (%x: !t, %gate: !t, %up: !t) {
  %g = nn.matmul %x, %gate : !t
  %u = nn.matmul %x, %up : !t
  %y = nn.swiglu %g, %u {limit = 10.0} : !t
  nn.output[%y]
}
