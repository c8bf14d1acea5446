// RUN: not vyrec-opt < %s 2>&1 | filecheck %s
// CHECK-NOT: Traceback
// CHECK: error: <stdin>:15:3: nn.add: result has shape

// RUN: not vyrec-opt %s -p no-such-pass 2>&1 | filecheck %s --check-prefix PASS
// PASS-NOT: Traceback
// PASS: error: {{.*}}no-such-pass
// PASS-SAME: use one of {{.*}}decompose

// RUN: echo "nn.nonsense" | not vyrec-opt 2>&1 | filecheck %s --check-prefix PARSE
// PARSE-NOT: Traceback
// PARSE: error: <stdin>:1:1
// PARSE: nn.nonsense is not registered
nn.program @invalid {inputs = ["x"], outputs = ["y"]} (%x: !nn.tensor<[1, 1], f32>) {
  %y = nn.add %x, %x : !nn.tensor<[1, 2], f32>
  nn.output[%y]
}
