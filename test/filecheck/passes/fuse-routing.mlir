// RUN: vyrec-opt %s -p form-kernels,fuse-routing | filecheck %s
!x = !nn.tensor<[n, 32], f32>
!each = !nn.tensor<[n, 2, 32], f32>
!slots = !nn.tensor<[n, 2], u32>
!w = !nn.tensor<[8, 32, 32], f32>

builtin.module attributes {vyrec.target = "vulkan"} {
  // The second product has an input for each slot, and reads the choice.
  // CHECK-LABEL: exec.program @only_the_first_product_chooses
  // CHECK: exec.dispatch @route{{.*}}[%logits, %bias][%shares, %experts]
  // CHECK: exec.dispatch @matmul{{.*}}[%x, %w, %logits, %bias][%h]
  // CHECK: exec.dispatch @matmul{{.*}}[%h, %w, %experts][%y]
  nn.program @only_the_first_product_chooses {inputs = ["x", "w", "logits", "bias"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x, %w: !w, %logits: !nn.tensor<[n, 8], f32>, %bias: !nn.tensor<[8], f32>) {
    %shares, %experts = nn.route %logits bias %bias {top_k = 2, scoring = "sigmoid", groups = 4, kept_groups = 3} : !nn.tensor<[n, 2], f32>, !slots
    %h = nn.matmul %x, %w experts %experts : !each
    %y = nn.matmul %h, %w experts %experts : !each
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @given_experts_stay
  // CHECK: exec.dispatch @matmul{{.*}}[%x, %w, %experts][%y]
  nn.program @given_experts_stay {inputs = ["x", "w", "experts"], outputs = ["y"], bounds = [["n", 4]]} (%x: !x, %w: !w, %experts: !slots) {
    %y = nn.matmul %x, %w experts %experts : !each
    nn.output[%y]
  }

  // CHECK-LABEL: exec.program @a_table_chooses_for_itself
  // CHECK: exec.dispatch @matmul{{.*}}[%x, %w, %experts][%y]
  nn.program @a_table_chooses_for_itself {inputs = ["x", "w", "logits", "table", "tokens"], outputs = ["y"], bounds = [["n", 4]]}
      (%x: !x, %w: !w, %logits: !nn.tensor<[n, 8], f32>, %table: !nn.tensor<[9, 2], u32>, %tokens: !nn.tensor<[n], u32>) {
    %shares, %experts = nn.route %logits table %table tokens %tokens {top_k = 2} : !nn.tensor<[n, 2], f32>, !slots
    %y = nn.matmul %x, %w experts %experts : !each
    nn.output[%y]
  }

  // CHECK: nn.matmul {{.*}} logits {{.*}} routing_bias {{.*}} {routing = [2, "sigmoid", 4, 3, 1]}
}
