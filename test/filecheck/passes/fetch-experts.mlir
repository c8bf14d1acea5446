// RUN: vyrec-opt %s -p form-kernels,fetch-experts | filecheck %s
!x = !nn.tensor<[n, 32], f32>
!y = !nn.tensor<[n, 2, 32], f32>
!slots = !nn.tensor<[n, 2], u32>
!w = !nn.tensor<[4, 32, 32], f32>

// The second stack is asked for before the first is read, and one kernel serves both.
// CHECK-LABEL: exec.program @mapped
// CHECK: exec.dispatch @sort_by_expert
// CHECK-NOT: @matmul
// CHECK: exec.dispatch @[[FETCH:fetch.*]][%order, %runs, %up][]
// CHECK-NOT: @matmul
// CHECK: exec.dispatch @[[FETCH]][%order, %runs, %down][]
// CHECK-NEXT: exec.dispatch @matmul{{.*}}[%x, %up,
nn.program @mapped {inputs = ["x", "experts"], outputs = ["y"], bounds = [["n", 64]]} (%x: !x, %experts: !slots) {
  %order, %runs = nn.sort_by_expert %experts : !slots, !nn.tensor<[4, 3], u32>
  %up = nn.weight {source = "u", stored = !w, row_step = 32, place = "mapped"} : !w
  %h = nn.matmul %x, %up order %order runs %runs : !y
  %down = nn.weight {source = "d", stored = !w, row_step = 32, place = "mapped"} : !w
  %y = nn.matmul %h, %down order %order runs %runs : !y
  nn.output[%y]
}

// CHECK-LABEL: exec.program @held
// CHECK-NOT: exec.dispatch @fetch
// CHECK: exec.kernel @fetch
// CHECK-NEXT: exec.fetch %order, %runs, %stack
// CHECK-NOT: exec.fetch
nn.program @held {inputs = ["x", "experts"], outputs = ["y"], bounds = [["n", 64]]} (%x: !x, %experts: !slots) {
  %order, %runs = nn.sort_by_expert %experts : !slots, !nn.tensor<[4, 3], u32>
  %w = nn.weight {source = "w", stored = !w, row_step = 32} : !w
  %y = nn.matmul %x, %w order %order runs %runs : !y
  nn.output[%y]
}
