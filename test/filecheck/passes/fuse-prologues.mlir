// RUN: vyrec-opt %s -p form-kernels,specialise-for-few,fuse-prologues | filecheck %s
!x = !nn.tensor<[n, 64], f32>
!gain = !nn.tensor<[64], f32>
!w = !nn.tensor<[64, 64], q4_0>

builtin.module attributes {vyrec.target = "vulkan"} {
  // Many tokens keep the norm as a phase.
  // CHECK-LABEL: exec.program @norm_joins_its_reader
  // CHECK: exec.dispatch @rms_norm{{.*}} 2147483647]]}
  // CHECK: exec.dispatch @matmul{{.*}}[%h, %w][%y] {{.*}} 2147483647]]}
  // CHECK-NOT: {{exec.alloc|@rms_norm}}
  // CHECK: exec.dispatch @matmul{{.*}}[%x, %w, %gain][%y] {when = {{.}}["n", 1,
  nn.program @norm_joins_its_reader {inputs = ["x"], outputs = ["y"], bounds = [["n", 64]]} (%x: !x) {
    %gain = nn.weight {source = "gain", stored = !gain} : !gain
    %w = nn.weight {source = "w", stored = !w} : !w
    %h = nn.rms_norm %x gain %gain {eps = 0.5} : !nn.tensor<[n, 64], a8_32>
    %y = nn.matmul %h, %w : !x
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @halves_are_not_prepared
  // CHECK: exec.dispatch @rms_norm{{.*}} {when = {{.}}["n", 1,
  nn.program @halves_are_not_prepared {inputs = ["x"], outputs = ["y"], bounds = [["n", 64]]} (%x: !x) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %h = nn.rms_norm %x {eps = 0.5} : !nn.tensor<[n, 64], bf16>
    %y = nn.matmul %h, %w : !x
    nn.output[%y]
  }

  // CHECK: nn.matmul {{.*}} gain {{.*}} {prepare = "a8_32", eps = 0.5}
}
