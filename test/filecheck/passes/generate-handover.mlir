// RUN: vyrec compile %s --pass 'place-experts{host=1 cpu=avx2}' --emit vec | filecheck %s
// RUN: vyrec compile %s --emit vec | filecheck %s --check-prefix WHOLE
!x = !nn.tensor<[tokens, 32], f32>
!r = !nn.tensor<[4, 32], f32>
!w = !nn.tensor<[4, 32, 32], q8_0>

// The flag follows the data, and the wait for the answer has a deadline.
// CHECK: vec.function @host_send
// CHECK: vec.store_words
// CHECK: vec.system {kind = "barrier"}
// CHECK: simt.signal
// CHECK: vec.function @host_receive
// CHECK: simt.acquire {{.*}}from_host = true
// CHECK: vec.system {kind = "clock"}
// CHECK: simt.signal
// CHECK: vec.system {kind = "barrier"}
// CHECK: vec.load_words
// CHECK: vec.function @persistent {{.*}}"host_send"{{.*}}"host_receive"

// The host's side, from generate-serving.
// CHECK: builtin.module @host
// CHECK: vec.function @vyrec_serve {role = "entry"}
// CHECK: vec.call @vyrec_run
// CHECK: vec.atomic {{.*}}"swap"

// WHOLE-NOT: {{host_send|vyrec_serve}}
builtin.module attributes {vyrec.target = "cuda sm=80"} {
  nn.program @step {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
    %router = nn.weight {source = "r", stored = !r} : !r
    %gate = nn.weight {source = "g", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %up = nn.weight {source = "u", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %down = nn.weight {source = "d", stored = !w, row_step = 32} attributes {layer = "layers.1.moe"} : !w
    %y = nn.moe %x, %router, %gate, %up, %down {top_k = 2} attributes {layer = "layers.1.moe"} : !x
    nn.output[%y]
  }
}
