// RUN: vyrec-opt %s -p 'place-experts{host=1 cpu=avx2 stream_from=32},decompose,choose-layouts,form-kernels,form-loaders,choose-devices,fuse-kernels,slice-experts{most_bytes=3300}' | filecheck %s
// RUN: vyrec-opt %s -p 'place-experts{host=1 cpu=avx2 stream_from=32},decompose,choose-layouts,form-kernels,form-loaders,choose-devices,fuse-kernels,slice-experts' | filecheck %s --check-prefix SMALL
!x = !nn.tensor<[tokens, 32], f32>
!r = !nn.tensor<[5, 32], f32>
!w = !nn.tensor<[5, 32, 32], q8_0>

// Five experts of 1,088 bytes make two slices, and the second has room to spare. Both are repacked from the host's.
// CHECK: exec.program @step
// CHECK: %[[RUNS:.*]] = exec.alloc : !exec.buffer<[6, 3], u32>
// CHECK: {source = "g", {{.*}}picks = [0, 1, 2], out_of = 5, {{.*}}loader = "load_q8_0_32x16_from_16x4"{{.*}}<[3, 32, 32]
// CHECK-NEXT: exec.view %[[RUNS]] : !exec.buffer<[3, 3], u32>
// CHECK-NEXT: exec.dispatch @[[KERNEL:.*]]_slice[{{.*}}][%[[HIDDEN:.*]]] {when
// CHECK-NEXT: exec.barrier
// CHECK: {source = "g", {{.*}}picks = [3, 4], out_of = 5, {{.*}}<[3, 32, 32]
// CHECK-NEXT: exec.view %[[RUNS]] {offset = 36}
// CHECK-NEXT: exec.dispatch @[[KERNEL]]_slice[{{.*}}][%[[HIDDEN]]] {when
// CHECK: nn.sort_by_expert {{.*}}period = 3
// CHECK: builtin.module @host
// CHECK-NOT: picks

// SMALL-NOT: picks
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
