// RUN: vyrec-opt %s -p hidden-states | filecheck %s
// RUN: vyrec-opt %s -p 'hidden-states{layer=0}' | filecheck %s --check-prefix LAYER
!x = !nn.tensor<[tokens, 32], f32>
!rows = !nn.tensor<[outputs, 32], f32>
!head = !nn.tensor<[50, 32], f32>

// CHECK-LABEL: @step
// CHECK-SAME: outputs = ["logits", "hidden"]
// CHECK: nn.output[%logits, %normed]
// LAYER-LABEL: @step
// LAYER: nn.output[%logits, %first]
nn.program @step {inputs = ["x", "rows", "w"], outputs = ["logits"], bounds = [["tokens", 4], ["outputs", 4]]} (%x: !x, %rows: !nn.tensor<[outputs], u32>, %w: !head) {
  %branch = nn.rms_norm %x {eps = 1.0e-06} attributes {layer = "layers.0.mlp"} : !x
  %first = nn.add %x, %branch attributes {layer = "layers.0.mlp"} : !x
  %second = nn.add %first, %first attributes {layer = "layers.1.mlp"} : !x
  %taken = nn.take_rows %second, %rows : !rows
  %normed = nn.rms_norm %taken {eps = 1.0e-06} : !rows
  %logits = nn.lm_head %normed, %w : !nn.tensor<[outputs, 50], f32>
  nn.output[%logits]
}

// CHECK-LABEL: @other_programs_stay
// CHECK: nn.output[%logits]
nn.program @other_programs_stay {inputs = ["x", "w"], outputs = ["logits"], bounds = [["tokens", 4]]} (%x: !x, %w: !head) {
  %logits = nn.lm_head %x, %w : !nn.tensor<[tokens, 50], f32>
  nn.output[%logits]
}
