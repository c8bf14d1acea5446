// RUN: vyrec-opt %s -p quantise-activations | filecheck %s
// RUN: sed 's/avx512-vnni/avx512/' %s | vyrec-opt -p quantise-activations | filecheck %s --check-prefix PLAIN
// RUN: sed 's/avx512-vnni/avx2/' %s | vyrec-opt -p quantise-activations | filecheck %s --check-prefix FIXED
// RUN: sed 's/q8_0/f16/' %s | vyrec-opt -p quantise-activations | filecheck %s --check-prefix PLAIN
!q = !nn.tensor<[1, 2, 32], f32>
!cache = !nn.tensor<[cache_pages, 1, 64, 32], f16>
!one = !nn.tensor<[1], u32>

// PLAIN: nn.program
// PLAIN-NOT: {{bf16>|fixed16}}
builtin.module attributes {vyrec.target = "avx512-vnni", vyrec.precision = "fast"} {
  // CHECK: nn.cache : !nn.tensor<[cache_pages, 1, 64, 32], bf16>
  // CHECK: %[[QUERY:.*]] = nn.convert %q : !nn.tensor<[1, 2, 32], bf16>
  // CHECK-NEXT: nn.attention %[[QUERY]], %latents, %latents
  nn.program @latents {inputs = ["x", "w", "row", "at"], outputs = ["y"]} (%x: !q, %w: !nn.tensor<[2, 32, 32], q8_0>, %row: !nn.tensor<[1, 1, 32], f32>, %at: !one) {
    %cache = nn.cache : !cache
    %latents = nn.cache_write %row, %cache, %at, %at, %at : !cache
    %q = nn.matmul %x, %w : !q
    %y = nn.attention %q, %latents, %latents positions %at tables %at pages %at {scale = 0.5} : !q
    nn.output[%y]
  }

  // Only a norm bounds the rows.
  // FIXED-NOT: fixed16
  // FIXED-LABEL: @normalised
  // FIXED: nn.rms_norm %row {eps
  // FIXED: nn.cache : !nn.tensor<[cache_pages, 1, 64, 32], fixed16>
  // FIXED: %[[QUERY:.*]] = nn.map[%q, %gain]
  // FIXED: %[[ATTENDED:.*]] = nn.attention %[[QUERY]], %latents, %latents
  // FIXED-NEXT: nn.map[%[[ATTENDED]], %gain]
  nn.program @normalised {inputs = ["x", "w", "row", "gain", "at"], outputs = ["y"]}
      (%x: !q, %w: !nn.tensor<[2, 32, 32], q8_0>, %row: !nn.tensor<[1, 1, 32], f32>, %gain: !nn.tensor<[32], f32>, %at: !one) {
    %normed = nn.rms_norm %row gain %gain {eps = 1.0e-06} : !nn.tensor<[1, 1, 32], f32>
    %cache = nn.cache : !cache
    %latents = nn.cache_write %normed, %cache, %at, %at, %at : !cache
    %q = nn.matmul %x, %w : !q
    %y = nn.attention %q, %latents, %latents positions %at tables %at pages %at {scale = 0.5} : !q
    nn.output[%y]
  }
}
