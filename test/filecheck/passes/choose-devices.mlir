// RUN: vyrec-opt %s -p 'place-experts{host=1 cpu=avx2 stream_from=32},decompose,form-kernels,choose-devices' | filecheck %s
// RUN: vyrec-opt %s -p 'place-experts{host=1 cpu=avx2},decompose,form-kernels,choose-devices' | filecheck %s --check-prefix NEVER
!x = !nn.tensor<[tokens, 32], f32>
!r = !nn.tensor<[4, 32], f32>
!w = !nn.tensor<[4, 32, 32], q8_0>

// The GPU always routes, but has the experts only for the rows that the host does not take.
// CHECK: exec.program @step
// CHECK: exec.dispatch @moe_route{{[^{]*}} attributes
// CHECK: exec.dispatch @moe_sort{{.*}}when = {{.}}["tokens", 32,
// CHECK: exec.dispatch @experts.1[%x, %{{.*}}][%{{.*}}] {when = {{.}}["tokens", 1, 31]], host_rows = 31}
// CHECK: exec.dispatch @moe_combine{{[^{]*}} attributes

// A host that takes every row leaves the GPU neither their kernels nor their weights.
// NEVER-NOT: exec.kernel @moe_matmul_q8_0
// NEVER: exec.program @step
// NEVER-NOT: streamed
// NEVER: exec.dispatch @experts.1{{.*}}host_rows = 64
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
