// RUN: vyrec-opt %s -p choose-schedule | filecheck %s
!t = !nn.tensor<[n, 64], f32>
!b = !exec.buffer<[n, 64], f32>

builtin.module attributes {vyrec.target = "avx2"} {
  // Several rows share each load of the weights.
  // CHECK: @matmul {schedule = #exec.schedule<columns = {{[0-9]+}}, rows = [{{[2-9]|[1-9][0-9]}}
  exec.kernel @matmul (%x: !b, %w: !exec.buffer<[64, 64], f32, panels [16, 4]>, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[64, 64], f32>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }

  // One row reads four panels of 8-bit weights side by side, or two where four would leave too few tasks.
  // CHECK: @streams {schedule = #exec.schedule<columns = 64, {{.*}}dot_columns = 16, {{.*}}row_columns = 64>
  exec.kernel @streams (%x: !exec.buffer<[n, 512], a8_pairs>, %w: !exec.buffer<[1024, 512], q8_0, panels [16, 4]>, %y: !exec.buffer<[n, 1024], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 512], a8_pairs>
    %1 = exec.read %w : !nn.tensor<[1024, 512], q8_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 1024], f32>
    exec.write %2, %y
  }

  // CHECK: @few_columns {schedule = #exec.schedule<columns = 32, {{.*}}row_columns = 32>
  exec.kernel @few_columns (%x: !exec.buffer<[n, 512], a8_pairs>, %w: !exec.buffer<[576, 512], q8_0, panels [16, 4]>, %y: !exec.buffer<[n, 576], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 512], a8_pairs>
    %1 = exec.read %w : !nn.tensor<[576, 512], q8_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 576], f32>
    exec.write %2, %y
  }

  // Weights that must be unpacked gain more from a software prefetch.
  // CHECK: @four_bits {schedule = #exec.schedule<columns = 16, {{.*}}prefetch = {{[0-9]+}}>
  exec.kernel @four_bits (%x: !exec.buffer<[n, 1024], a8_32>, %w: !exec.buffer<[1024, 1024], q4_0, panels [16, 4]>, %y: !exec.buffer<[n, 1024], f32>) {
    %0 = exec.read %x : !nn.tensor<[n, 1024], a8_32>
    %1 = exec.read %w : !nn.tensor<[1024, 1024], q4_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 1024], f32>
    exec.write %2, %y
  }

  // CHECK: @stores_whole_groups {schedule = #exec.schedule<columns = {{(32|64)[,>]}}
  exec.kernel @stores_whole_groups (%x: !b, %y: !exec.buffer<[n, 64], a8_32>) {
    %0 = exec.read %x : !t
    %1 = nn.convert %0 : !nn.tensor<[n, 64], a8_32>
    exec.write %1, %y
  }

  // CHECK: @given {schedule = #exec.schedule<columns = 24>}
  exec.kernel @given {schedule = #exec.schedule<columns = 24>} (%x: !b, %y: !b) {
    %0 = exec.read %x : !t
    %1 = nn.convert %0 : !t
    exec.write %1, %y
  }

  // CHECK: @already_tiled ()
  exec.kernel @already_tiled () {
    loop.grid[] () {}
  }
}
