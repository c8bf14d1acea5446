// RUN: vyrec-opt %s -p decompose,output-routing | filecheck %s
// RUN: sed s/@step/@other/ %s | vyrec-opt -p decompose,output-routing | filecheck %s --check-prefix OTHER
!x = !nn.tensor<[tokens, 32], f32>
!r = !nn.tensor<[4, 32], f32>
!w = !nn.tensor<[4, 32, 32], q8_0>

// CHECK: outputs = ["y", "layers.1.moe"]
// CHECK: %{{.*}}, %[[CHOSEN:.*]] = nn.route
// CHECK: nn.output[%{{.*}}, %[[CHOSEN]]]

// OTHER: outputs = ["y"]
builtin.module attributes {vyrec.target = "vulkan"} {
  nn.program @step {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
    %router = nn.weight {source = "r", stored = !r} : !r
    %gate = nn.weight {source = "g", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %up = nn.weight {source = "u", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %down = nn.weight {source = "d", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %y = nn.moe %x, %router, %gate, %up, %down {top_k = 2} attributes {layer = "layers.1.moe"} : !x
    nn.output[%y]
  }
}
