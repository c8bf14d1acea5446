// RUN: vyrec-opt %s -p form-kernels,specialise-for-decode,cast-activations | filecheck %s
// RUN: sed 's/ matrix_[a-z]*=16//g' %s | vyrec-opt -p form-kernels,specialise-for-decode,cast-activations | filecheck %s --check-prefix PLAIN
!x = !nn.tensor<[n, 64], f32>
!bytes = !nn.tensor<[n, 64], a8_32>
!w = !nn.tensor<[64, 64], q4_0>

// PLAIN-NOT: a16
// PLAIN: exec.program @only_prefill_takes_f16
// PLAIN-NOT: a16
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  // CHECK-LABEL: exec.program @only_prefill_takes_f16
  // CHECK: %[[MANY:.*]] = exec.alloc : !exec.buffer<[n, 64], a16>
  // CHECK: exec.dispatch @matmul{{.*}}[%[[MANY]], %w][%y] {{.*}} 2147483647]]}
  // CHECK: %[[FEW:.*]] = exec.alloc : !exec.buffer<[n, 64], a8_32>
  // CHECK: exec.dispatch @matmul{{.*}}[%[[FEW]], %w][%y] {when = {{.}}["n", 1,
  nn.program @only_prefill_takes_f16 {inputs = ["x"], outputs = ["y"], bounds = [["n", 64]]} (%x: !x) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %h = nn.rms_norm %x {eps = 0.5} : !bytes
    %y = nn.matmul %h, %w : !x
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @another_reader_keeps_the_bytes
  // CHECK-NOT: a16
  nn.program @another_reader_keeps_the_bytes {inputs = ["x"], outputs = ["y", "z"], bounds = [["n", 64]]} (%x: !x) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %h = nn.rms_norm %x {eps = 0.5} : !bytes
    %y = nn.matmul %h, %w : !x
    %z = nn.convert %h : !x
    nn.output[%y, %z]
  }

  // CHECK: exec.kernel
  // CHECK: nn.rms_norm {{.*}} : !nn.tensor<[n, 64], a16>
}
