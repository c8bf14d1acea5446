// RUN: vyrec-opt %s -p 'convert-weights,place-experts{mapped=1 batch=16}' | filecheck %s --check-prefix MAPPED
// RUN: sed s/avx2/vulkan/ %s | vyrec-opt -p 'place-experts{host=1 mapped=1 cpu=avx2 stream_from=32}' | filecheck %s --check-prefix HOST
// RUN: sed s/avx2/vulkan/ %s | vyrec-opt -p 'place-experts{host=1 cpu=avx2 hot=3}' | filecheck %s --check-prefix HOT
// RUN: sed s/avx2/vulkan/ %s | not vyrec-opt -p 'place-experts{host=1 cpu=avx2 hot=3,3}' 2>&1 | filecheck %s --check-prefix TWICE
!x = !nn.tensor<[tokens, 32], f32>
!r = !nn.tensor<[4, 32], f32>
!w = !nn.tensor<[4, 32, 32], q8_0>

// The experts keep their stored format, and the router stays held.
// MAPPED: nn.program @step {{.*}}["tokens", 16]
// MAPPED-NEXT: %router = nn.weight {source = "r", stored = !nn.tensor<[4, 32], f32>} :
// MAPPED-NEXT: %gate = {{.*}}place = "mapped"{{.*}} : !nn.tensor<[4, 32, 32], q8_0>
// MAPPED-NEXT: %up = {{.*}}place = "mapped"
// MAPPED-NEXT: %down = {{.*}}place = "mapped"

// The GPU routes and adds up. It fills its stacks from their twins.
// HOST: %gate = {{.*}}twin = "experts.1.gate"{{.*}}place = "streamed"
// HOST: %[[WEIGHTS:.*]], %[[CHOSEN:.*]] = nn.route
// HOST-NEXT: %[[GPU:.*]] = nn.experts %x, %[[CHOSEN]], %gate
// HOST-NEXT: %[[Y:.*]] = nn.offload @experts.1 %[[GPU]], %x experts %[[CHOSEN]] {rows = 31}
// HOST-NEXT: nn.combine %[[Y]], %[[WEIGHTS]]
// HOST: builtin.module @host {{.*}}avx2
// HOST-NEXT: nn.program @experts.1{{.*}}["tokens", 31]
// HOST: {source = "g", {{.*}}twin = "experts.1.gate"{{.*}}place = "mapped"
// HOST: nn.experts

// HOT: %[[RANKS:.*]] = nn.constant {values = [1.0{{.*}}, 2.0{{.*}}, 3.0{{.*}}, 0.0{{.*}}], ranks_of = "experts.1"}
// HOT-NEXT: %[[RANK:.*]], %[[COLD:.*]], %[[SENT:.*]] = nn.split_experts %{{.*}}, %[[RANKS]] {hot = 1}
// HOT-NEXT: {source = "g", {{.*}}picks = [3], out_of = 4, twin = "experts.1.gate"} {{.*}}<[1, 32, 32], q8_0>
// HOT: %[[KEPT:.*]] = nn.experts %x, %[[RANK]]
// HOT-NEXT: {source = "g", {{.*}}picks = [0, 1, 2], out_of = 4, {{.*}}place = "streamed"
// HOT: %[[STREAMED:.*]] = nn.experts %x, %[[COLD]]
// HOT-NEXT: %[[OTHERS:.*]] = nn.offload @experts.1 %[[STREAMED]], %x experts %[[SENT]]
// HOT-NEXT: nn.combine_split %[[KEPT]], %[[OTHERS]], %[[RANK]]
// HOT: builtin.module @host
// HOT-NOT: picks

// TWICE: `hot` must name some of layer 1's experts 0 to 3, each once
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
