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
