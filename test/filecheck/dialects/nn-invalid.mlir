// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

nn.program @p {inputs = ["x", "v"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %v: !nn.tensor<[4], f32>) {
  // expected-error @+1 {{nn.embed: tokens is f32, expected u32}}
  %0 = nn.embed %x, %v : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = [], bounds = [["n", 4]]} (%x: !nn.tensor<[n, 4], f32>, %i: !nn.tensor<[4], u32>) {
  // expected-error @+1 {{nn.embed: the table needs a fixed number of rows}}
  %0 = nn.embed %x, %i : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "g"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %g: !nn.tensor<[3], f32>) {
  // expected-error @+1 {{nn.rms_norm: gain has shape [3], expected [4]}}
  %0 = nn.rms_norm %x gain %g {eps = 0.5} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[1, 16], f32>) {
  // expected-error @+1 {{nn.add: the result cannot be a8_16}}
  %0 = nn.add %x, %x : !nn.tensor<[1, 16], a8_16>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[1, n], f32>) {
  // expected-error @+1 {{nn.add: only the first size of residual may be named}}
  %0 = nn.add %x, %x : !nn.tensor<[1, n], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %i: !nn.tensor<[4], u32>) {
  // expected-error @+1 {{nn.take_rows: result has shape [3, 4], expected [4, 4]}}
  %0 = nn.take_rows %x, %i : !nn.tensor<[3, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "f"], outputs = []} (%i: !nn.tensor<[4], u32>, %f: !nn.tensor<[2], f32>) {
  // expected-error @+1 {{nn.rope_angles: pairs is 'thirds', expected one of adjacent, halves}}
  %0 = nn.rope_angles %i, %f {pairs = "thirds"} : !nn.tensor<[4, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "h", "i", "k"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %h: !nn.tensor<[4, 2, 4], f32>, %i: !nn.tensor<[4], u32>, %k: !nn.tensor<[4, 8], f32>) {
  // expected-error @+1 {{nn.rotary_attention: query heads must share key heads evenly}}
  %0 = nn.rotary_attention %x, %h, %i, %i, %i, %k, %k {scale = 1.0, pairs = "halves"} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "h", "i", "k"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %h: !nn.tensor<[4, 2, 4], f32>, %i: !nn.tensor<[4], u32>, %k: !nn.tensor<[8, 4], f32>) {
  // expected-error @+1 {{nn.gqa: query heads must share key heads evenly}}
  %0 = nn.gqa %x, %h, %i, %i, %i, %x, %k, %k, %x {scale = 1.0, pairs = "halves"} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "h", "i"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %h: !nn.tensor<[4, 2, 4], f32>, %i: !nn.tensor<[4], u32>) {
  // expected-error @+1 {{nn.mla: query_down, query_gain go together}}
  %0 = nn.mla %x, %h, %i, %i, %i, %x, %x, %x, %h, %h, %x query_down %x {scale = 1.0, pairs = "halves", eps = 0.5} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["h", "w"], outputs = []} (%h: !nn.tensor<[4, 2, 4], f32>, %w: !nn.tensor<[2, 8, 4], f32>) {
  // expected-error @+1 {{nn.latent_attention: latents has shape [4, 2, 4], expected [any, 1, 8]}}
  %0 = nn.latent_attention %h, %h, %h, %h, %w, %w {scale = 1.0} : !nn.tensor<[4, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "u"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %u: !nn.tensor<[3, 4], f32>) {
  // expected-error @+1 {{nn.mlp: up has shape [3, 4], expected [4, 4]}}
  %0 = nn.mlp %x, %x, %u, %x : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "e"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %e: !nn.tensor<[4, 4, 4], f32>) {
  // expected-error @+1 {{nn.moe: top_k exceeds the experts to choose from}}
  %0 = nn.moe %x, %x, %e, %e, %e {top_k = 5} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.lm_head: bias has shape [4, 4], expected [4]}}
  %0 = nn.lm_head %x, %x bias %x : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %i: !nn.tensor<[4, 1], u32>) {
  // expected-error @+1 {{nn.matmul: order, runs go together}}
  %0 = nn.matmul %x, %x order %i : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %i: !nn.tensor<[4, 1], u32>) {
  // expected-error @+1 {{nn.matmul: a routed weight must be a stack of matrices}}
  %0 = nn.matmul %x, %x order %i runs %i : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "b"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %b: !nn.tensor<[4], f32>) {
  // expected-error @+1 {{nn.matmul: gate_bias needs gate}}
  %0 = nn.matmul %x, %x gate_bias %b : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w"], outputs = []} (%x: !nn.tensor<[1, 32], a8_16>, %w: !nn.tensor<[1, 32], q8_0>) {
  // expected-error @+1 {{nn.matmul: a8_16 cannot meet !nn.tensor<[1, 32], q8_0>}}
  %0 = nn.matmul %x, %w : !nn.tensor<[1, 1], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "h"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %h: !nn.tensor<[4, 2, 4], f32>) {
  // expected-error @+1 {{nn.map: the shapes [4, 4] and [4, 2, 4] do not broadcast}}
  %0 = nn.swiglu %x, %h : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i"], outputs = []} (%i: !nn.tensor<[4], u32>) {
  // expected-error @+1 {{nn.convert: result is f32, expected u32}}
  %0 = nn.convert %i : !nn.tensor<[4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "h"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %h: !nn.tensor<[4, 2, 4], f32>) {
  // expected-error @+1 {{nn.rope: angles has shape [4, 4], expected [4, 2, any]}}
  %0 = nn.rope %h, %x {pairs = "halves"} : !nn.tensor<[4, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["h", "c", "i"], outputs = []} (%h: !nn.tensor<[4, 2, 4], f32>, %c: !nn.tensor<[4, 2, 64, 4], f32>, %i: !nn.tensor<[4], u32>) {
  // expected-error @+1 {{nn.cache_write: the result is the cache}}
  %0 = nn.cache_write %h, %c, %i, %i, %i : !nn.tensor<[4, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["h", "k"], outputs = []} (%h: !nn.tensor<[4, 2, 4], f32>, %k: !nn.tensor<[4, 3, 4], f32>) {
  // expected-error @+1 {{nn.attention: query heads must share key heads evenly}}
  %0 = nn.attention %h, %k, %k {scale = 1.0} : !nn.tensor<[4, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["h", "c", "i"], outputs = []} (%h: !nn.tensor<[4, 2, 4], f32>, %c: !nn.tensor<[4, 2, 64, 4], f32>, %i: !nn.tensor<[4], u32>) {
  // expected-error @+1 {{nn.attention: positions, tables, pages go together}}
  %0 = nn.attention %h, %c, %c pages %i {scale = 1.0} : !nn.tensor<[4, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.route: cannot keep 1 of 3 equal groups}}
  %0, %1 = nn.route %x {top_k = 1, groups = 3} : !nn.tensor<[4, 1], f32>, !nn.tensor<[4, 1], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.route: group_top exceeds a group's experts}}
  %0, %1 = nn.route %x {top_k = 1, groups = 4, group_top = 2} : !nn.tensor<[4, 1], f32>, !nn.tensor<[4, 1], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["e"], outputs = []} (%e: !nn.tensor<[4, 2], u32>) {
  // expected-error @+1 {{nn.sort_by_expert: runs has shape [4, 2], expected [any, 3]}}
  %0, %1 = nn.sort_by_expert %e : !nn.tensor<[4, 2], u32>, !nn.tensor<[4, 2], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "h"], outputs = []} (%x: !nn.tensor<[4, 4], f32>, %h: !nn.tensor<[4, 2, 4], f32>) {
  // expected-error @+1 {{nn.combine: weights has shape [4, 4], expected [4, 2]}}
  %0 = nn.combine %h, %x : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: a weight has one to three fixed sizes}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[4, 4], f32>} : !nn.tensor<[n, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: a vector cannot be transposed}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[4], f32>, transposed = true} : !nn.tensor<[4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: rows of 3 cannot be cut from stored rows of 4}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[4, 4], f32>} : !nn.tensor<[4, 3], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: w has 4 rows, but 5 are needed}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[4, 4], f32>, first_row = 1} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: panels must be [rows, unit]}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[4, 4], f32>, panels = [16]} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.constant: values must be numbers}}
  %0 = nn.constant {values = ["one"]} : !nn.tensor<[1], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.constant: the result must fit the values}}
  %0 = nn.constant {values = [1.0]} : !nn.tensor<[2], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.cache: expected [cache_pages, heads, at most 64, width]}}
  %0 = nn.cache : !nn.tensor<[cache_pages, 1, 65, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.cache: this cache cannot be quantised as}}
  %0 = nn.cache : !nn.tensor<[cache_pages, 1, 64, 32], q8_0>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.reshape: a view keeps its format}}
  %0 = nn.reshape %x : !nn.tensor<[4, 4], f16>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.reshape: !nn.tensor<[15], f32> is no view of}}
  %0 = nn.reshape %x : !nn.tensor<[15], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.slice: !nn.tensor<[4, 2], f32> is no view of}}
  %0 = nn.slice %x {start = 3} : !nn.tensor<[4, 2], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.transpose: !nn.tensor<[4, 4], f32> is no view of}}
  %0 = nn.transpose %x {axes = [0, 0]} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
// expected-error @+1 {{nn.program: each argument needs a name in `inputs`}}
nn.program @p {inputs = ["x"], outputs = []} () { nn.output[] }

// -----
// expected-error @+1 {{nn.program: each output needs a name in `outputs`}}
nn.program @p {inputs = [], outputs = ["y"]} () { nn.output[] }

// -----
// expected-error @+1 {{nn.program: `inputs` and `outputs` must be distinct strings}}
nn.program @p {inputs = ["x"], outputs = ["x"]} (%x: !nn.tensor<[4], f32>) { nn.output[%x] }

// -----
// expected-error @+1 {{nn.program: bounds must look like}}
nn.program @p {inputs = [], outputs = [], bounds = [8]} () { nn.output[] }

// -----
// expected-error @+1 {{nn.program: the size 'tokens' is not in `bounds`}}
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[tokens], f32>) {
  nn.output[]
}

// -----
// expected-error @+1 {{unknown format 'q3'}}
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4], q3>) {
  nn.output[]
}

// -----
// expected-error @+1 {{a shape needs at least one axis, and sizes above 0}}
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[0], f32>) {
  nn.output[]
}

// -----
// expected-error @+1 {{rows of 4 do not fill whole q8_0 blocks}}
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4], q8_0>) {
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.add has no setting 'eps'}}
  %0 = nn.add %x, %x {eps = 0.5} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{nn.add setting 'scale': expected float, got 'big'}}
  %0 = nn.add %x, %x {scale = "big"} : !nn.tensor<[4, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "e", "z"], outputs = []} (%x: !nn.tensor<[1, 8], f32>, %w: !nn.tensor<[4, 8, 8], f32>, %e: !nn.tensor<[1, 2], u32>, %z: !nn.tensor<[1, 4], f32>) {
  // expected-error @+1 {{nn.matmul: takes only one of order, experts and logits}}
  %0 = nn.matmul %x, %w experts %e logits %z {routing = [2, "softmax", 1, 1, 1]} : !nn.tensor<[1, 2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "e"], outputs = []} (%x: !nn.tensor<[1, 8], f32>, %w: !nn.tensor<[4, 8, 8], f32>, %e: !nn.tensor<[1, 2], u32>) {
  // expected-error @+1 {{nn.matmul: routing needs logits}}
  %0 = nn.matmul %x, %w experts %e {routing = [2, "softmax", 1, 1, 1]} : !nn.tensor<[1, 2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = []} (%x: !nn.tensor<[2, 3], f32>, %i: !nn.tensor<[2, 3], u32>) {
  // expected-error @+1 {{nn.concat: x1 is u32, expected numbers}}
  %0 = nn.concat[%x, %i] : !nn.tensor<[2, 6], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = []} (%x: !nn.tensor<[2, 3], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.take_rows: `back` cannot be negative}}
  %0 = nn.take_rows %x, %i {back = -1} : !nn.tensor<[2, 3], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["h"], outputs = []} (%h: !nn.tensor<[4, 2, 12], f32>) {
  // expected-error @+1 {{nn.rope: hadamard must divide 32 and a head's width}}
  %0 = nn.rope %h, %h {pairs = "halves", hadamard = 8} : !nn.tensor<[4, 2, 12], f32>
  nn.output[]
}

// -----
!x = !nn.tensor<[4, 4], f32>
nn.program @p {inputs = ["x"], outputs = []} (%x: !x) {
  // expected-error @+1 {{nn.mlp: activation}}
  %0 = nn.mlp %x, %x, %x, %x {activation = "relu"} : !x
  nn.output[]
}

// -----
!x = !nn.tensor<[4, 4], f32>
nn.program @p {inputs = ["x", "w", "v"], outputs = []} (%x: !x, %w: !nn.tensor<[4, 4, 4], f32>, %v: !nn.tensor<[3], f32>) {
  // expected-error @+1 {{nn.moe: expert_scales has shape [3], expected [4]}}
  %0 = nn.moe %x, %x, %w, %w, %w expert_scales %v {top_k = 1} : !x
  nn.output[]
}

// -----
!x = !nn.tensor<[4, 4], f32>
nn.program @p {inputs = ["x", "w", "y"], outputs = []} (%x: !x, %w: !nn.tensor<[4, 4, 4], f32>, %y: !nn.tensor<[3, 4], f32>) {
  // expected-error @+1 {{nn.moe: router_input has shape [3, 4], expected [4, 4]}}
  %0 = nn.moe %x, %x, %w, %w, %w router_input %y {top_k = 1} : !x
  nn.output[]
}

// -----
nn.program @p {inputs = ["q"], outputs = []} (%q: !nn.tensor<[2, 4, 8], f32>) {
  // expected-error @+1 {{nn.attention: `expanded` needs pages, and no window}}
  %0 = nn.attention %q, %q, %q {scale = 0.5, expanded = true} : !nn.tensor<[2, 4, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["q"], outputs = []} (%q: !nn.tensor<[2, 4, 8], f32>) {
  // expected-error @+1 {{nn.attention: parts need pages}}
  %0 = nn.attention %q, %q, %q {scale = 0.5, parts = 2} : !nn.tensor<[2, 4, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["q"], outputs = []} (%q: !nn.tensor<[2, 4, 8], f32>) {
  // expected-error @+1 {{nn.attention_splits: needs pages}}
  %0, %1 = nn.attention_splits %q, %q, %q {scale = 0.5} : !nn.tensor<[2, 4, 2, 8], f32>, !nn.tensor<[2, 4, 2, 2], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[2, 4], f32>) {
  // expected-error @+1 {{nn.best_blocks: 5 blocks cannot be chosen from 4}}
  %0 = nn.best_blocks %x : !nn.tensor<[2, 5], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "b"], outputs = []} (%x: !nn.tensor<[2, 8], f32>, %b: !nn.tensor<[2, 2], u32>) {
  // expected-error @+1 {{nn.best_values: the result must be f32}}
  %0, %1 = nn.best_values %x, %b {block = 2} : !nn.tensor<[2, 2], f16>, !nn.tensor<[2, 2], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.concat: needs an input}}
  %0 = nn.concat[] : !nn.tensor<[2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[2, 4], f32>) {
  // expected-error @+1 {{nn.route: scoring must be one of softmax, sigmoid, sqrt_softplus}}
  %0, %1 = nn.route %x {top_k = 1, scoring = "relu"} : !nn.tensor<[2, 1], f32>, !nn.tensor<[2, 1], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "e", "r"], outputs = []} (%x: !nn.tensor<[2, 4], f32>, %w: !nn.tensor<[3, 4, 4], f32>, %e: !nn.tensor<[2, 1], u32>, %r: !nn.tensor<[3, 3], u32>) {
  // expected-error @+1 {{nn.matmul: takes only one of order and experts}}
  %0 = nn.matmul %x, %w order %e runs %r experts %e : !nn.tensor<[2, 1, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "g"], outputs = []} (%x: !nn.tensor<[2, 2, 4], f32>, %g: !nn.tensor<[4], f32>) {
  // expected-error @+1 {{nn.rope: gain needs eps}}
  %0 = nn.rope %x, %x gain %g {pairs = "halves"} : !nn.tensor<[2, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["q", "w", "i"], outputs = []} (%q: !nn.tensor<[2, 1, 4], f32>, %w: !nn.tensor<[1, 4, 4], f32>, %i: !nn.tensor<[2, 1], u32>) {
  // expected-error @+1 {{nn.latent_attention: chosen needs pages}}
  %0 = nn.latent_attention %q, %q, %q, %q, %w, %w chosen %i {scale = 0.5} : !nn.tensor<[2, 1, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "g", "w", "m", "i"], outputs = []} (%x: !nn.tensor<[2, 4], f32>, %g: !nn.tensor<[4], f32>, %w: !nn.tensor<[1, 4, 4], f32>, %m: !nn.tensor<[4, 4], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.nope_mla: takes only one of query_down and query_input}}
  %0 = nn.nope_mla %x, %m, %m, %g, %w, %w, %m query_down %m query_gain %g query_input %x, %i, %i, %i {scale = 0.5, eps = 0.5} : !nn.tensor<[2, 4], f32>
  nn.output[]
}

// -----
// expected-error @+1 {{nn.program: state_pages cannot be negative}}
nn.program @p {inputs = [], outputs = [], state_pages = -1} () {
  nn.output[]
}

// -----
// expected-error @+1 {{nn.program: the body must end in nn.output}}
nn.program @p {inputs = [], outputs = []} () {
  %0 = alu.constant {value = 1.0} : f32
  nn.yield %0
}

// -----
// expected-error @+1 {{expected a tensor, got f32}}
nn.program @p {inputs = ["x"], outputs = []} (%x: f32) {
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = []} (%x: !nn.tensor<[2, 4], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{expected an integer of at most 64 bits}}
  %0 = nn.take_rows %x, %i {back = 9223372036854775808} : !nn.tensor<[2, 4], f32>
  nn.output[]
}
