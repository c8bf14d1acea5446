// RUN: vyrec-opt %s -p quantise-activations | filecheck %s
// RUN: sed 's/ matrix_[a-z]*=16//g' %s | vyrec-opt -p quantise-activations | filecheck %s --check-prefix PLAIN
// RUN: sed 's/"fast"/"exact"/' %s | vyrec-opt -p quantise-activations | filecheck %s --check-prefix PLAIN
!q = !nn.tensor<[1, 2, 32], f32>
!f16_keys = !nn.tensor<[1, 2, 32], f16>
!w = !nn.tensor<[2, 32, 32], bf16>

// PLAIN: nn.program
// PLAIN-NOT: nn.convert
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16", vyrec.precision = "fast"} {
  // CHECK-LABEL: @a_product_rounds_the_query
  // CHECK: %[[QUERY:.*]] = nn.convert %q : !nn.tensor<[1, 2, 32], f16>
  // CHECK-NEXT: nn.attention %[[QUERY]], %keys
  nn.program @a_product_rounds_the_query {inputs = ["x", "w", "keys"], outputs = ["y"]} (%x: !q, %w: !w, %keys: !f16_keys) {
    %q = nn.matmul %x, %w : !q
    %y = nn.attention %q, %keys, %keys {scale = 0.5} : !q
    nn.output[%y]
  }

  // CHECK-LABEL: @other_queries_stay
  // CHECK-NOT: nn.convert
  nn.program @other_queries_stay {inputs = ["x", "w", "keys"], outputs = ["read_twice"]} (%x: !q, %w: !w, %keys: !f16_keys) {
    %from_no_product = nn.attention %x, %keys, %keys {scale = 0.5} : !q
    %read_twice = nn.matmul %x, %w : !q
    %0 = nn.attention %read_twice, %keys, %keys {scale = 0.5} : !q
    %meets_float32 = nn.matmul %x, %w : !q
    %1 = nn.attention %meets_float32, %x, %x {scale = 0.5} : !q
    nn.output[%read_twice]
  }
}
