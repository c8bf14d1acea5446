// RUN: vyrec-opt %s -p 'split-layers{starts=1,2}' | filecheck %s
// RUN: vyrec-opt %s -p split-layers | filecheck %s --check-prefix WHOLE
// RUN: not vyrec-opt %s -p 'split-layers{starts=2,1}' 2>&1 | filecheck %s --check-prefix INVALID
// RUN: not vyrec-opt %s -p 'split-layers{starts=1,1}' 2>&1 | filecheck %s --check-prefix INVALID
// RUN: not vyrec-opt %s -p 'split-layers{starts=0}' 2>&1 | filecheck %s --check-prefix INVALID
// RUN: not vyrec-opt %s -p 'split-layers{starts=3}' 2>&1 | filecheck %s --check-prefix INVALID
!x = !nn.tensor<[tokens, 4], f32>
!w = !nn.tensor<[4, 4], f32>

// WHOLE: nn.program @step {
// INVALID: split-layers: the starts {{.*}} must rise, and leave each rank a layer.

// The embedding goes with the first layer.
// CHECK: nn.program @step.0 {inputs = ["tokens"], outputs = ["from_0_0"]
// CHECK-NEXT: %tied = nn.weight
// CHECK-NEXT: nn.embed
// CHECK-NEXT: %first = nn.add
// CHECK-NEXT: nn.output[%first]

// What only a later rank needs passes through.
// CHECK: nn.program @step.1 {inputs = ["tokens", "from_0_0"], outputs = ["from_1_0", "from_1_1"]
// CHECK-NEXT: %own = nn.weight
// CHECK-NEXT: %second = nn.matmul %from_0, %own
// CHECK-NEXT: nn.output[%second, %from_0]

// The head goes with the last layer, and has its own copy of a tied weight.
// CHECK: nn.program @step.2 {inputs = ["tokens", "from_1_0", "from_1_1"], outputs = ["logits"]
// CHECK-NEXT: %tied = nn.weight
// CHECK-NEXT: %third = nn.add %from_1_1, %from_1 attributes
// CHECK-NEXT: %logits = nn.matmul %third, %tied
// CHECK-NOT: nn.program
nn.program @step {inputs = ["tokens"], outputs = ["logits"], bounds = [["tokens", 8]]} (%tokens: !nn.tensor<[tokens], u32>) {
  %tied = nn.weight {source = "tied", stored = !w} : !w
  %embedded = nn.embed %tied, %tokens attributes {layer = "embed"} : !x
  %first = nn.add %embedded, %embedded attributes {layer = "layers.0.mlp"} : !x
  %own = nn.weight {source = "own", stored = !w} : !w
  %second = nn.matmul %first, %own attributes {layer = "layers.1.mlp"} : !x
  %third = nn.add %first, %second attributes {layer = "layers.2.mlp"} : !x
  %logits = nn.matmul %third, %tied attributes {layer = "head"} : !x
  nn.output[%logits]
}
