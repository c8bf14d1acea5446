// RUN: vyrec-opt %s -p form-kernels,fuse-combine | filecheck %s
!x = !nn.tensor<[n, 32], f32>
!each = !nn.tensor<[n, 2, 32], f32>
!slots = !nn.tensor<[n, 2], u32>
!shares = !nn.tensor<[n, 2], f32>
!w = !nn.tensor<[4, 32, 32], f32>

builtin.module attributes {vyrec.target = "vulkan"} {
  // CHECK-LABEL: exec.program @the_sum_joins_the_product
  // CHECK-NOT: exec.alloc
  // CHECK: exec.dispatch @matmul{{.*}}[%h, %w, %experts, %skip, %shares][%y]
  // CHECK-NOT: exec.dispatch
  nn.program @the_sum_joins_the_product {inputs = ["h", "w", "experts", "shares", "skip"], outputs = ["y"], bounds = [["n", 4]]} (%h: !each, %w: !w, %experts: !slots, %shares: !shares, %skip: !x) {
    %outputs = nn.matmul %h, %w experts %experts : !each
    %y = nn.combine %outputs, %shares residual %skip {scale = 2.5} : !x
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @a_sorted_product_stays
  // CHECK: exec.dispatch @combine
  nn.program @a_sorted_product_stays {inputs = ["h", "w", "experts", "shares"], outputs = ["y"], bounds = [["n", 4]]} (%h: !each, %w: !w, %experts: !slots, %shares: !shares) {
    %order, %runs = nn.sort_by_expert %experts : !slots, !nn.tensor<[4, 3], u32>
    %outputs = nn.matmul %h, %w order %order runs %runs : !each
    %y = nn.combine %outputs, %shares : !x
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @a_scaled_product_stays
  // CHECK: exec.dispatch @combine
  nn.program @a_scaled_product_stays {inputs = ["h", "w", "experts", "shares"], outputs = ["y"], bounds = [["n", 4]]} (%h: !each, %w: !w, %experts: !slots, %shares: !shares) {
    %outputs = nn.matmul %h, %w experts %experts {scale = 0.5} : !each
    %y = nn.combine %outputs, %shares : !x
    nn.output[%y]
  }

  // CHECK: nn.matmul {{.*}} shares {{.*}} {scale = 2.5} : !nn.tensor<[n, 32], f32>
}
