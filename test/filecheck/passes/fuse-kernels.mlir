// RUN: vyrec-opt %s -p form-kernels,fuse-kernels | filecheck %s
!t = !nn.tensor<[32, 32], f32>
!b = !nn.tensor<[32], f32>
!heads = !nn.tensor<[1, 2, 4], f32>
!i = !nn.tensor<[1], u32>
!cache = !nn.tensor<[cache_pages, 2, 64, 4], f16>

// CHECK-LABEL: exec.program @a_chain_joins_its_product
// CHECK: exec.dispatch @[[CHAIN:matmul[a-z0-9_]*]][%x, %w, %b][%y]
nn.program @a_chain_joins_its_product {inputs = ["x", "w", "b"], outputs = ["y"]} (%x: !t, %w: !t, %b: !b) {
  %product = nn.matmul %x, %w : !t
  %biased = nn.map[%product, %b] : !t (%p: f32, %q: f32) {
    %r = alu.add %p, %q : f32
    nn.yield %r
  }
  %y = nn.map[%biased] : !t (%s: f32) {
    %u = alu.tanh %s : f32
    nn.yield %u
  }
  nn.output[%y]
}

// CHECK-LABEL: exec.program @any_root_has_consumers
// CHECK: exec.dispatch @combine{{.*}}[%outputs, %shares, %x][%y]
nn.program @any_root_has_consumers {inputs = ["x", "shares", "outputs"], outputs = ["y"]} (%x: !t, %shares: !t, %outputs: !nn.tensor<[32, 32, 32], f32>) {
  %mixed = nn.combine %outputs, %shares : !t
  %y = nn.add %x, %mixed : !t
  nn.output[%y]
}

// CHECK-LABEL: exec.program @products_of_one_input_share_a_task
// CHECK: exec.dispatch @matmul{{.*}}[%x, %up, %gate][%y]
nn.program @products_of_one_input_share_a_task {inputs = ["x", "gate", "up"], outputs = ["y"]} (%x: !t, %gate: !t, %up: !t) {
  %g = nn.matmul %x, %gate : !t
  %u = nn.matmul %x, %up : !t
  %y = nn.map[%g, %u] : !nn.tensor<[32, 32], a8_32> (%p: f32, %q: f32) {
    %r = alu.mul %p, %q : f32
    nn.yield %r
  }
  nn.output[%y]
}

// CHECK-LABEL: exec.program @products_of_other_inputs_or_formats_do_not
// CHECK: exec.dispatch @matmul{{.*}}[%w, %w][%other_input]
// CHECK: exec.dispatch @matmul{{.*}}[%x, %w, %other_input][%y]
// CHECK: exec.dispatch @matmul{{.*}}[%x, %q][%other_format]
// CHECK: exec.dispatch @matmul{{.*}}[%x, %w, %other_format][%z]
nn.program @products_of_other_inputs_or_formats_do_not {inputs = ["x", "w", "q"], outputs = ["y", "z"]} (%x: !t, %w: !t, %q: !nn.tensor<[32, 32], q8_0>) {
  %other_input = nn.matmul %w, %w : !t
  %0 = nn.matmul %x, %w : !t
  %y = nn.add %other_input, %0 : !t
  %other_format = nn.matmul %x, %q : !t
  %1 = nn.matmul %x, %w : !t
  %z = nn.add %other_format, %1 : !t
  nn.output[%y, %z]
}

// CHECK-LABEL: exec.program @values_that_need_a_buffer
// CHECK: exec.dispatch @matmul{{.*}}[%x, %x][%read_twice]
// CHECK: exec.dispatch @add{{.*}}[%x, %read_twice][%y]
// CHECK: exec.dispatch @matmul{{.*}}[%x, %x][%rounded]
// CHECK: exec.dispatch @add{{.*}}[%read_twice, %rounded][%z]
nn.program @values_that_need_a_buffer {inputs = ["x"], outputs = ["y", "z"]} (%x: !t) {
  %read_twice = nn.matmul %x, %x : !t
  %y = nn.add %x, %read_twice : !t
  %rounded = nn.matmul %x, %x : !nn.tensor<[32, 32], f16>
  %z = nn.add %read_twice, %rounded : !t
  nn.output[%y, %z]
}

// CHECK-LABEL: exec.program @a_cache_write_computes_its_rows
// CHECK: exec.dispatch @[[WRITE:cache_write[a-z0-9_]*]][%cache, %i, %i, %i, %x, %angles][%cache]
// CHECK: exec.dispatch @rope{{.*}}[%read_twice]
// CHECK: exec.dispatch @cache_write{{.*}}[%read_twice, %cache, %i, %i, %i][%cache]
nn.program @a_cache_write_computes_its_rows {inputs = ["x", "angles", "i"], outputs = ["read_twice", "y"]} (%x: !heads, %angles: !heads, %i: !i) {
  %cache = nn.cache : !cache
  %keys = nn.rope %x, %angles {pairs = "halves"} : !heads
  %0 = nn.cache_write %keys, %cache, %i, %i, %i : !cache
  %read_twice = nn.rope %x, %angles {pairs = "halves"} : !heads
  %1 = nn.cache_write %read_twice, %0, %i, %i, %i : !cache
  %y = nn.attention %x, %1, %1 positions %i tables %i pages %i {scale = 0.5} : !heads
  nn.output[%read_twice, %y]
}

// Halves lie in different blocks, and attention must not wait until its cache has changed.
// CHECK-LABEL: exec.program @only_adjacent_pairs_rotate_in_a_block
// CHECK: exec.dispatch @sparse_attention{{.*}} %angles][%y]
// CHECK: exec.dispatch @sparse_attention
// CHECK: exec.dispatch @rope{{.*}}[%in_halves]
// CHECK: exec.dispatch @sparse_attention
// CHECK: exec.dispatch @cache_write
// CHECK: exec.dispatch @rope{{.*}}[%after_a_write]
nn.program @only_adjacent_pairs_rotate_in_a_block {inputs = ["x", "angles", "row", "i"], outputs = ["y", "in_halves", "after_a_write", "z"]}
    (%x: !heads, %angles: !heads, %row: !nn.tensor<[1, 1, 4], f32>, %i: !i) {
  %c = nn.cache : !nn.tensor<[cache_pages, 1, 64, 4], f16>
  %0 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !heads
  %y = nn.rope %0, %angles {pairs = "adjacent", back = true} : !heads
  %1 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !heads
  %in_halves = nn.rope %1, %angles {back = true, pairs = "halves"} : !heads
  %2 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !heads
  %3 = nn.cache_write %row, %c, %i, %i, %i : !nn.tensor<[cache_pages, 1, 64, 4], f16>
  %after_a_write = nn.rope %2, %angles {pairs = "adjacent", back = true} : !heads
  %z = nn.sparse_attention %x, %i rows %3 tables %i pages %i {scale = 0.5} : !heads
  nn.output[%y, %in_halves, %after_a_write, %z]
}

// CHECK: exec.kernel @[[CHAIN]] (
// CHECK: nn.matmul
// CHECK-NEXT: nn.map
// CHECK-NEXT: alu.add
// CHECK: alu.tanh
// CHECK: exec.kernel @[[WRITE]] {root_at = 1}
// CHECK: nn.rope
// CHECK-NEXT: nn.cache_write
