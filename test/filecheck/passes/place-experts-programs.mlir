// RUN: vyrec-opt %s -p 'place-experts{host=1,2 cpu=avx2 batch=128}' | filecheck %s
!x = !nn.tensor<[tokens, 32], f32>
!r = !nn.tensor<[4, 32], f32>
!w = !nn.tensor<[4, 32, 32], q8_0>

builtin.module attributes {vyrec.target = "vulkan"} {
  // CHECK: nn.program @step {{.*}}["tokens", 128]
  // CHECK: nn.offload @experts.1 {{.*}}{rows = 128}
  nn.program @step {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
    %router = nn.weight {source = "r", stored = !r} : !r
    %gate = nn.weight {source = "g", stored = !w, row_step = 32} : !w
    %up = nn.weight {source = "u", stored = !w, row_step = 32} : !w
    %down = nn.weight {source = "d", stored = !w, row_step = 32} : !w
    %y = nn.moe %x, %router, %gate, %up, %down {top_k = 2} attributes {layer = "layers.1.moe"} : !x
    nn.output[%y]
  }

  // A second program's batch does not grow.
  // CHECK: nn.program @draft {{.*}}["tokens", 64]
  // CHECK: nn.offload @experts.2 {{.*}}{rows = 64}
  nn.program @draft {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
    %router = nn.weight {source = "r2", stored = !r} : !r
    %gate = nn.weight {source = "g2", stored = !w, row_step = 32} : !w
    %up = nn.weight {source = "u2", stored = !w, row_step = 32} : !w
    %down = nn.weight {source = "d2", stored = !w, row_step = 32} : !w
    %y = nn.moe %x, %router, %gate, %up, %down {top_k = 2} attributes {layer = "layers.2.moe"} : !x
    nn.output[%y]
  }

  // The host has one copy of a layer that two programs run.
  // CHECK: nn.program @again
  // CHECK: nn.offload @experts.2 {{.*}}{rows = 64}
  // CHECK: builtin.module @host
  // CHECK-COUNT-2: nn.program @experts
  // CHECK-NOT: nn.program
  nn.program @again {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
    %router = nn.weight {source = "r2", stored = !r} : !r
    %gate = nn.weight {source = "g2", stored = !w, row_step = 32} : !w
    %up = nn.weight {source = "u2", stored = !w, row_step = 32} : !w
    %down = nn.weight {source = "d2", stored = !w, row_step = 32} : !w
    %y = nn.moe %x, %router, %gate, %up, %down {top_k = 2} attributes {layer = "layers.2.moe"} : !x
    nn.output[%y]
  }
}
