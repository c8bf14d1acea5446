// RUN: vyrec-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK:      nn.map[%x, %bias] : !nn.tensor<[n, 8], f32> (%a: f32, %b: f32) {
// CHECK-NEXT:   %sum = alu.add %a, %b : f32
// CHECK-NEXT:   %t = alu.tanh %sum : f32
// CHECK-NEXT:   nn.yield %t
nn.program @p {inputs = ["x", "bias"], outputs = ["y"], bounds = [["n", 4]]} (%x: !nn.tensor<[n, 8], f32>, %bias: !nn.tensor<[8], f32>) {
  %y = nn.map[%x, %bias] : !nn.tensor<[n, 8], f32> (%a: f32, %b: f32) {
    %sum = alu.add %a, %b : f32
    %t = alu.tanh %sum : f32
    nn.yield %t
  }
  nn.output[%y]
}

// -----

nn.program @p {inputs = ["x", "bias"], outputs = ["y"], bounds = [["n", 4]]} (%x: !nn.tensor<[n, 8], f32>, %bias: !nn.tensor<[4], f32>) {
  // expected-error @+1 {{the shapes [n, 8] and [4] do not broadcast}}
  %y = nn.map[%x, %bias] : !nn.tensor<[n, 8], f32> (%a: f32, %b: f32) {
    nn.yield %a
  }
  nn.output[%y]
}

// -----

nn.program @p {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !nn.tensor<[n, 8], f32>) {
  // expected-error @+1 {{the region takes an f32 for each input}}
  %y = nn.map[%x, %x] : !nn.tensor<[n, 8], f32> (%a: f32) {
    nn.yield %a
  }
  nn.output[%y]
}

// -----

nn.program @p {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !nn.tensor<[n, 8], f32>) {
  // expected-error @+1 {{the region holds alu ops on its own values, and ends in nn.yield}}
  %y = nn.map[%x] : !nn.tensor<[n, 8], f32> (%a: f32) {
    %z = nn.convert %x : !nn.tensor<[n, 8], f32>
    nn.yield %a
  }
  nn.output[%y]
}

// -----

nn.program @p {inputs = ["x"], outputs = ["y"], bounds = [["n", 4]]} (%x: !nn.tensor<[n, 8], f32>) {
  // expected-error @+1 {{the region cannot hold an alu.bitcast that gives i32}}
  %y = nn.map[%x] : !nn.tensor<[n, 8], f32> (%a: f32) {
    %bits = alu.bitcast %a : i32
    nn.yield %a
  }
  nn.output[%y]
}
