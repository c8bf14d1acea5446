// RUN: vyrec-opt %s -p form-kernels,specialise-for-few,fuse-mixing | filecheck %s
!x = !nn.tensor<[n, 32], f32>
!streams = !nn.tensor<[n, 64], f32>
!mixing = !nn.tensor<[n, 6], f32>
!w = !nn.tensor<[32, 32], f32>

builtin.module attributes {vyrec.target = "vulkan"} {
  // CHECK-LABEL: exec.program @only_few_tokens_mix_in_the_product
  // CHECK: exec.dispatch @mix_streams{{.*}}["n", 17,
  // CHECK-NOT: exec.alloc
  // CHECK: exec.dispatch @matmul{{.*}}[%x, %w, %h, %mixing][%y] {when = {{.*}}["n", 1, 16]
  // CHECK-NOT: exec.dispatch
  nn.program @only_few_tokens_mix_in_the_product {inputs = ["x", "h", "mixing"], outputs = ["y"], bounds = [["n", 64]]} (%x: !x, %h: !streams, %mixing: !mixing) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %branch = nn.matmul %x, %w : !x
    %y = nn.mix_streams %h, %branch, %mixing : !streams
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @a_branch_with_two_readers_stays
  // CHECK: exec.dispatch @mix_streams{{.*}}["n", 1, 16]
  nn.program @a_branch_with_two_readers_stays {inputs = ["x", "h", "mixing"], outputs = ["y", "z"], bounds = [["n", 64]]} (%x: !x, %h: !streams, %mixing: !mixing) {
    %w = nn.weight {source = "w", stored = !w} : !w
    %branch = nn.matmul %x, %w : !x
    %y = nn.mix_streams %h, %branch, %mixing : !streams
    %z = nn.add %x, %branch : !x
    nn.output[%y, %z]
  }
}
