// RUN: vyrec-opt %s -p decompose | filecheck %s
// RUN: vyrec-opt %s -p decompose,quantise-activations,fold-convert | filecheck %s --check-prefix ROUNDED
// RUN: sed 's/"avx2"/"cuda"/' %s | vyrec-opt -p decompose,quantise-activations | filecheck %s --check-prefix FLOATS
!x = !nn.tensor<[1, 2, 64], f32>
!odd = !nn.tensor<[1, 2, 6], f32>
!i = !nn.tensor<[1], u32>

// Only a CPU multiplies the keys as integers.
// FLOATS-NOT: a8_
builtin.module attributes {vyrec.target = "avx2", vyrec.kv_cache = "q8_0"} {
  // CHECK-LABEL: @whole_blocks
  // CHECK-COUNT-2: nn.rope %x, %angles {pairs = "halves", hadamard = 32}
  // CHECK-COUNT-2: nn.cache : !nn.tensor<[cache_pages, 2, 64, 64], kv_q8_0_64>
  // ROUNDED: %[[QUERY:.*]] = nn.rope {{.*}} : !nn.tensor<[1, 2, 64], a8_pairs>
  // ROUNDED: nn.attention %[[QUERY]],
  nn.program @whole_blocks {inputs = ["x", "angles", "i"], outputs = ["y"]} (%x: !x, %angles: !x, %i: !i) {
    %y = nn.rotary_attention %x, %angles, %i, %i, %i, %x, %x {pairs = "halves", scale = 0.5} : !x
    nn.output[%y]
  }

  // CHECK-LABEL: @no_block
  // CHECK-COUNT-2: nn.rope %x, %angles {pairs = "halves"}
  // CHECK-COUNT-2: nn.cache : !nn.tensor<[cache_pages, 2, 64, 6], f16>
  nn.program @no_block {inputs = ["x", "angles", "i"], outputs = ["y"]} (%x: !odd, %angles: !odd, %i: !i) {
    %y = nn.rotary_attention %x, %angles, %i, %i, %i, %x, %x {pairs = "halves", scale = 0.5} : !odd
    nn.output[%y]
  }
}
