// RUN: vyrec-opt %s -p choose-layouts | filecheck %s
!x = !nn.tensor<[3, 32], f32>
!h = !nn.tensor<[3, 45], f32>
!q = !nn.tensor<[32, 32], q4_0>
!whole = !nn.tensor<[45, 32], f16>
!ragged = !nn.tensor<[32, 45], f16>

builtin.module attributes {vyrec.target = "vulkan lanes=64"} {
  // A panel has a row for each lane, in units of one wide load where those divide a row.
  // CHECK: %quantised = {{.*}} panels = [64, 16]}
  // CHECK-NEXT: %whole = {{.*}} panels = [64, 16]}
  // CHECK-NEXT: %ragged = {{.*}} panels = [64, 2]}
  // CHECK-NEXT: %table =
  // CHECK-NOT: panels
  nn.program @p {inputs = ["tokens"], outputs = ["y"]} (%tokens: !nn.tensor<[3], u32>) {
    %quantised = nn.weight {source = "quantised", stored = !q} : !q
    %whole = nn.weight {source = "whole", stored = !whole} : !whole
    %ragged = nn.weight {source = "ragged", stored = !ragged} : !ragged
    %table = nn.weight {source = "table", stored = !q} : !q
    %0 = nn.embed %table, %tokens : !x
    %1 = nn.matmul %0, %quantised : !x
    %2 = nn.matmul %1, %whole : !h
    %y = nn.matmul %2, %ragged : !x
    nn.output[%y]
  }
}
