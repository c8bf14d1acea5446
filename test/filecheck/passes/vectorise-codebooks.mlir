// RUN: vyrec-opt %s --split-input-file -p tile,vectorise,dce | filecheck %s

builtin.module attributes {vyrec.target = "avx2"} {
  // The table holds the levels from -12 to 12, raised by 12.
  // CHECK-LABEL: @a_cpu_permutes_bytes
  // CHECK: %[[LEVELS:.*]] = vec.lookup {{.*}}table = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0], width = 8
  // CHECK: vec.dot[%[[LEVELS]],
  exec.kernel @a_cpu_permutes_bytes {schedule = #exec.schedule<columns = 8>} (%x: !exec.buffer<[n, 32], a8_32>, %w: !exec.buffer<[32, 32], mxfp4, panels [32, 4]>, %y: !exec.buffer<[n, 32], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 32], a8_32>
    %1 = exec.read %w : !nn.tensor<[32, 32], mxfp4>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 32], f32>
    exec.write %2, %y
  }
}

// -----

builtin.module attributes {vyrec.target = "vulkan"} {
  // CHECK-LABEL: @a_gpu_computes_e2m1
  // CHECK-NOT: vec.lookup
  // CHECK: vec.dot
  // CHECK-NOT: vec.lookup
  exec.kernel @a_gpu_computes_e2m1 {schedule = #exec.schedule<columns = 32>} (%x: !exec.buffer<[n, 32], a8_32>, %w: !exec.buffer<[32, 32], mxfp4, panels [32, 16]>, %y: !exec.buffer<[n, 32], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 32], a8_32>
    %1 = exec.read %w : !nn.tensor<[32, 32], mxfp4>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 32], f32>
    exec.write %2, %y
  }
}
