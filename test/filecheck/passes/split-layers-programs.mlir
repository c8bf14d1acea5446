// RUN: vyrec-opt %s -p 'split-layers{starts=1,2}' | filecheck %s
// RUN: vyrec-opt %s -p 'split-layers{starts=1,2},form-kernels,skip-outputs,plan-memory' | filecheck %s --check-prefix PLANNED
!x = !nn.tensor<[tokens, 4], f32>
!w = !nn.tensor<[4, 4], f32>

// PLANNED: exec.program @step.2
// PLANNED: exec.weight {source = "head"{{.*}}offset = 64}
nn.program @step {inputs = ["tokens"], outputs = ["logits"], bounds = [["tokens", 8]]} (%tokens: !nn.tensor<[tokens], u32>) {
  %table = nn.weight {source = "table", stored = !w} : !w
  %embedded = nn.embed %table, %tokens attributes {layer = "embed"} : !x
  %first = nn.matmul %embedded, %table attributes {layer = "layers.0.mlp"} : !x
  %second = nn.matmul %first, %table attributes {layer = "layers.1.mlp"} : !x
  %third = nn.matmul %second, %table attributes {layer = "layers.2.mlp"} : !x
  %head = nn.weight {source = "head", stored = !w} : !w
  %logits = nn.matmul %third, %head attributes {layer = "head"} : !x
  nn.output[%logits]
}

// A drafter takes its embedding from the first rank, and has no stage on the second.
// CHECK: nn.program @draft.0 {inputs = ["tokens"], outputs = ["from_1_0"]
// CHECK: nn.embed
// CHECK-NOT: @draft.1
// CHECK: nn.program @draft.2 {inputs = ["tokens", "from_1_0"], outputs = ["logits", "hidden"]
// CHECK-NOT: "table"
// CHECK: nn.output

// On the last rank it shares the head, and can skip it.
// PLANNED: exec.program @draft.2 {{.*}}wants_logits
// PLANNED: exec.weight {source = "head"{{.*}}offset = 64}
nn.program @draft {inputs = ["tokens"], outputs = ["logits", "hidden"], bounds = [["tokens", 8]]} (%tokens: !nn.tensor<[tokens], u32>) {
  %table = nn.weight {source = "table", stored = !w} : !w
  %embedded = nn.embed %table, %tokens attributes {layer = "embed"} : !x
  %own = nn.weight {source = "own", stored = !w} : !w
  %hidden = nn.matmul %embedded, %own attributes {layer = "layers.3.mlp"} : !x
  %head = nn.weight {source = "head", stored = !w} : !w
  %logits = nn.matmul %hidden, %head attributes {layer = "head"} : !x
  nn.output[%logits, %hidden]
}

// CHECK-NOT: @project.0
// CHECK: nn.program @project.2 {inputs = ["x"], outputs = ["y"]
nn.program @project {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !x) {
  %head = nn.weight {source = "head", stored = !w} : !w
  %y = nn.matmul %x, %head attributes {layer = "head"} : !x
  nn.output[%y]
}

// One that shares nothing stays whole.
// CHECK: nn.program @alone {
nn.program @alone {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !x) {
  %y = nn.rms_norm %x {eps = 0.5} attributes {layer = "layers.2.mlp"} : !x
  nn.output[%y]
}
