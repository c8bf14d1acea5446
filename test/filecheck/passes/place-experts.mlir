// RUN: vyrec-opt %s -p 'convert-weights,place-experts{mapped=1 batch=16}' | filecheck %s --check-prefix MAPPED
// RUN: sed s/avx2/vulkan/ %s | vyrec-opt -p 'place-experts{host=1 mapped=1 cpu=avx2 stream_from=32}' | filecheck %s --check-prefix HOST
!x = !nn.tensor<[tokens, 32], f32>
!r = !nn.tensor<[4, 32], f32>
!w = !nn.tensor<[4, 32, 32], q8_0>

// The experts keep their stored format, and the router stays held.
// MAPPED: nn.program @step {{.*}}["tokens", 16]
// MAPPED-NEXT: %router = nn.weight {source = "r", stored = !nn.tensor<[4, 32], f32>} :
// MAPPED-NEXT: %gate = {{.*}}place = "mapped"{{.*}} : !nn.tensor<[4, 32, 32], q8_0>
// MAPPED-NEXT: %up = {{.*}}place = "mapped"
// MAPPED-NEXT: %down = {{.*}}place = "mapped"

// HOST: %gate = {{.*}}place = "streamed"
// HOST: %[[GPU:.*]] = nn.moe
// HOST-NEXT: %[[Y:.*]] = nn.offload @experts.1 %[[GPU]], %x {rows = 31}
// HOST-NEXT: nn.output[%[[Y]]]
// HOST: builtin.module @host {{.*}}avx2
// HOST-NEXT: nn.program @experts.1{{.*}}["tokens", 31]
// HOST: {source = "g", {{.*}}place = "mapped"
// HOST: nn.moe
builtin.module attributes {vyrec.target = "avx2", vyrec.weights = "q4_0"} {
  nn.program @step {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
    %router = nn.weight {source = "r", stored = !r} : !r
    %gate = nn.weight {source = "g", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %up = nn.weight {source = "u", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %down = nn.weight {source = "d", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %y = nn.moe %x, %router, %gate, %up, %down {top_k = 2} attributes {layer = "layers.1.moe"} : !x
    nn.output[%y]
  }
}
