// RUN: vyrec-opt %s -p form-kernels,specialise-for-decode,unpack-kv-pages | filecheck %s
// RUN: sed 's/kv_q8_0_64/f16/' %s | vyrec-opt -p form-kernels,specialise-for-decode,unpack-kv-pages | filecheck %s --check-prefix DIRECT
// RUN: sed 's/"fast"/"exact"/' %s | vyrec-opt -p form-kernels,specialise-for-decode,unpack-kv-pages | filecheck %s --check-prefix DIRECT
// RUN: sed 's/"tokens", 512/"tokens", 96/' %s | vyrec-opt -p form-kernels,specialise-for-decode,unpack-kv-pages | filecheck %s --check-prefix DIRECT
!heads = !nn.tensor<[tokens, 8, 64], f32>
!cache = !nn.tensor<[cache_pages, 2, 64, 64], kv_q8_0_64>
!each = !nn.tensor<[tokens], u32>

// It needs a quantised cache, tensor cores, and steps with queries enough.
// DIRECT-NOT: queries_a_key
builtin.module attributes {vyrec.target = "cuda", vyrec.precision = "fast", vyrec.context = "4096"} {
  // CHECK: exec.program @step {{.*}}["expanded_pages", 64]
  // CHECK: %[[KEYS:.*]] = exec.alloc : !exec.buffer<[expanded_pages, 2, 64, 64], f16>
  // CHECK: exec.dispatch @unpack_pages{{.*}}[%keys, %pages][%[[KEYS]], {{.*}}["queries_a_key", 128,
  // CHECK: %[[VALUES:.*]] = exec.alloc : !exec.buffer<[expanded_pages, 2, 64, 64], f16>
  // CHECK: exec.dispatch @unpack_pages{{.*}}[%values, %pages][%[[VALUES]], %[[ENTRIES:.*]]] {
  // CHECK: exec.dispatch @attention{{.*}}[%q, %keys, %values, %positions, %tables, %pages]{{.*}}["queries_a_key", 1, 127]]
  // CHECK-NEXT: exec.dispatch @attention{{.*}}[%q, %[[KEYS]], %[[VALUES]], %positions, %tables, %[[ENTRIES]]]{{.*}}["queries_a_key", 128,
  nn.program @step {inputs = ["q", "positions", "tables", "pages"], outputs = ["y"], bounds = [["tokens", 512], ["m", 4096]]} (%q: !heads, %positions: !each, %tables: !each, %pages: !nn.tensor<[m], u32>) {
    %keys = nn.cache : !cache
    %values = nn.cache : !cache
    %attended = nn.attention %q, %keys, %values positions %positions tables %tables pages %pages {scale = 0.5} : !heads
    %w = nn.weight {source = "w", stored = !nn.tensor<[8, 64, 64], f16>} : !nn.tensor<[8, 64, 64], f16>
    %y = nn.matmul %attended, %w : !heads
    nn.output[%y]
  }
}
