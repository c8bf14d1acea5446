// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: bare quants and NVFP4, and only they, take}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: scales need a matrix and two block sizes}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 0]} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: scale_format must be one of f32, bf16, f16, f8_e8m0}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "q8_0", block = [32, 32]} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: a matrix with scales must lie within one stored matrix}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[2, 32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32], first_row = 1} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: these blocks and scales do not fit fp8_64}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32]} : !nn.tensor<[32, 64], fp8_64>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: these blocks and scales do not fit fp8_32}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[64, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32], first_row = 8, transposed = true} : !nn.tensor<[64, 32], fp8_32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: these blocks and scales do not fit mxfp4}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f4>, scale_source = "s", scale_format = "f32", block = [32, 32]} : !nn.tensor<[32, 64], mxfp4>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: f8_e4m3 would lose the scales}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32]} : !nn.tensor<[32, 64], f8_e4m3>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: only a table of integers takes `below`}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, below = 3} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: integers cannot be stacked or transposed}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], i32>, transposed = true} : !nn.tensor<[64, 32], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: int4 with scales in f16 needs a `packing`}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], int4>, scale_source = "s", scale_format = "f16", block = [1, 32]} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: the packing modelopt has no zeros}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], int4>, scale_source = "s", scale_format = "f16", block = [1, 32], packing = "modelopt", zero_points = true} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: these blocks and scales do not fit int4_64_f16}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], int4>, scale_source = "s", scale_format = "f16", block = [1, 32], packing = "compressed-tensors"} : !nn.tensor<[32, 64], int4_64_f16>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: these need a `packing`}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, zero_points = true} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: a `packing` needs scales}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, packing = "gptq"} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: `below` cannot be negative}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, below = -1} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: `argsort` needs a vector in i32}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, argsort = true} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: `adapter` needs a `file`}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, adapter = "digest"} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: `numbers` needs an integer for each matrix}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, numbers = [0]} : !nn.tensor<[2, 32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: these scales must be one for each matrix, in f32}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "", scale_format = "f32", block = [32, 32]} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: a computed weight cannot be read in place}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, inputs = [#exec.input<all {source = "v", stored = !nn.tensor<[32, 64], f32>} : !nn.tensor<[32, 64], f32>>], loader = "l", place = "mapped"} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.weight: a computed weight has no file}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, inputs = [#exec.input<all {source = "v", stored = !nn.tensor<[32, 64], f32>} : !nn.tensor<[32, 64], f32>>], loader = "l", file = "other"} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.weight: a weight with `inputs` needs a loader}}
  %0 = exec.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, inputs = [#exec.input<all {source = "v", stored = !nn.tensor<[32, 64], f32>} : !nn.tensor<[32, 64], f32>>]} : !exec.buffer<[32, 64], f32>
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.weight: each of `inputs` must be an #exec.input}}
  %0 = exec.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, inputs = [1], loader = "p"} : !exec.buffer<[32, 64], f32>
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.weight: piece_rows cannot be negative}}
  %0 = exec.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, piece_rows = -1} : !exec.buffer<[32, 64], f32>
}

// -----
// expected-error @+1 {{exec.loader: the body must output one tensor}}
exec.loader @l (%w: !nn.tensor<[4], f32>) {
  nn.output[%w, %w]
}

// -----
// expected-error @+1 {{exec.loader: the body holds nn ops, and takes its weights as arguments}}
exec.loader @l () {
  %w = nn.weight {source = "w", stored = !nn.tensor<[4], f32>} : !nn.tensor<[4], f32>
  nn.output[%w]
}

// -----
exec.kernel @k (%b: !exec.buffer<[2, 3], f32>) {
  // expected-error @+1 {{exec.pack: scales and a block of two sizes go together}}
  exec.pack %b, %b scales %b
}

// -----
exec.kernel @k (%b: !exec.buffer<[2, 3], f32>, %s: !exec.buffer<[2], f32>) {
  // expected-error @+1 {{exec.pack: scales are a matrix}}
  exec.pack %b, %b scales %s {block = [1, 3]}
}

// -----
exec.kernel @k (%p: !exec.buffer<[8, 32], f32>, %q: !exec.buffer<[4, 8], i32>, %s: !exec.buffer<[1, 8], f16>) {
  // expected-error @+1 {{exec.repack: format must be one of}}
  exec.repack %p, %q, %s {packing = "gptq", format = "f32", group = 32}
}
