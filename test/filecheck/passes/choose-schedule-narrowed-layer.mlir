// RUN: vyrec-opt %s -p form-kernels,choose-schedule | filecheck %s
!rows = !nn.tensor<[outputs, 64], f32>
!w = !nn.tensor<[64, 64], f16>

// A layer has the same schedule on the rows that need logits as it would on all. The head goes by its own rows.
// CHECK: exec.dispatch @mlp_{{.*}}_upto128{{.*}}["tokens", 9, 128]
// CHECK: exec.dispatch @head_{{.*}}_upto128{{.*}}["outputs", 9, 128]
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  nn.program @step {inputs = ["x", "w"], outputs = ["y"], bounds = [["tokens", 512], ["outputs", 512]]} (%x: !rows, %w: !w) {
    %h = nn.matmul %x, %w attributes {layer = "layers.0.mlp"} : !rows
    %y = nn.matmul %h, %w attributes {layer = "head"} : !rows
    nn.output[%y]
  }
}
