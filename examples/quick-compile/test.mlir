// RUN: vyrec-opt %s --split-input-file --plugin quick-compile -p choose-schedule | filecheck %s
// RUN: vyrec-opt %s --split-input-file -p choose-schedule | filecheck %s --check-prefix UNNAMED

// `rows = [1]` and `unroll = 1` are defaults, which do not print.
// CHECK: @on_a_cpu {schedule = #exec.schedule<columns = 16, task_rows = {{[0-9]+}}, prefetch = {{[0-9]+}}>}
// UNNAMED: @on_a_cpu {schedule = #exec.schedule<columns = 16, rows = [6, 2, 1], {{.*}} unroll = 2
builtin.module attributes {vyrec.target = "avx2"} {
  exec.kernel @on_a_cpu (%x: !exec.buffer<[64, 64], f32>, %y: !exec.buffer<[64, 64], f32>) {
    %0 = exec.read %x : !nn.tensor<[64, 64], f32>
    %1 = nn.matmul %0, %0 : !nn.tensor<[64, 64], f32>
    exec.write %1, %y
  }
}

// -----
// CHECK: @on_a_gpu {schedule = #exec.schedule<{{.*}} rows = [
builtin.module attributes {vyrec.target = "vulkan"} {
  exec.kernel @on_a_gpu (%x: !exec.buffer<[64, 64], f32>, %y: !exec.buffer<[64, 64], f32>) {
    %0 = exec.read %x : !nn.tensor<[64, 64], f32>
    %1 = nn.matmul %0, %0 : !nn.tensor<[64, 64], f32>
    exec.write %1, %y
  }
}
