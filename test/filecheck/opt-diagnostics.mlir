// RUN: vyrec-opt %s -split-input-file -verify-diagnostics --form-kernels | filecheck %s
// RUN: sed 's/@+1 /@+2 /' %s | not vyrec-opt --split-input-file --verify-diagnostics --form-kernels 2>&1 | filecheck %s --check-prefix MOVED
// RUN: not vyrec-opt %s --split-input-file --verify-diagnostics 2>&1 | filecheck %s --check-prefix UNMET
// RUN: echo nn.nonsense | not vyrec-opt --verify-diagnostics 2>&1 | filecheck %s --check-prefix UNANNOUNCED

// UNANNOUNCED: error: unexpected error:
// MOVED: error: unexpected error: <stdin>:11:3: nn.add: result has shape
// MOVED-NEXT: error: <stdin>:10: expected error "result has shape" was not produced
nn.program @verifier {inputs = ["x"], outputs = ["y"]} (%x: !nn.tensor<[1, 1], f32>) {
  // expected-error @+1 {{result has shape}}
  %y = nn.add %x, %x : !nn.tensor<[1, 2], f32>
  nn.output[%y]
}

// -----
nn.nonsense // expected-error-re {{nn.{{[a-z]+}} is not registered}}

// -----
// UNMET: expected error "has no kernel" was not produced
!x = !nn.tensor<[1, 1], f32>
nn.program @pass {inputs = ["x"], outputs = ["y"]} (%x: !x) {
  // expected-error @below {{has no kernel}}
  %y = nn.lm_head %x, %x : !x
  nn.output[%y]
}

// -----
// CHECK: exec.program @valid
nn.program @valid {inputs = ["x"], outputs = ["y"]} (%x: !nn.tensor<[1, 1], f32>) {
  nn.output[%x]
}
