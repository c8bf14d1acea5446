// RUN: vyrec-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: nn.weight: FP8 and FP4, and only they, take
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
// CHECK: nn.weight: scales need a matrix and two block sizes
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 0]} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
// CHECK: nn.weight: scale_format must be one of f32, bf16, f16, f8_e8m0
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "q8_0", block = [32, 32]} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
// CHECK: nn.weight: a matrix with scales must lie within one stored matrix
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[2, 32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32], first_row = 1} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
// CHECK: nn.weight: these blocks and scales do not fit fp8_64
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32]} : !nn.tensor<[32, 64], fp8_64>
  nn.output[]
}

// -----
// CHECK: nn.weight: these blocks and scales do not fit fp8_32
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[64, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32], first_row = 8, transposed = true} : !nn.tensor<[64, 32], fp8_32>
  nn.output[]
}

// -----
// CHECK: nn.weight: these blocks and scales do not fit mxfp4
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f4>, scale_source = "s", scale_format = "f32", block = [32, 32]} : !nn.tensor<[32, 64], mxfp4>
  nn.output[]
}

// -----
// CHECK: nn.weight: f8_e4m3 would lose the scales
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f8_e4m3>, scale_source = "s", scale_format = "f32", block = [32, 32]} : !nn.tensor<[32, 64], f8_e4m3>
  nn.output[]
}

// -----
// CHECK: nn.weight: only a table of integers takes `below`
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], f32>, below = 3} : !nn.tensor<[32, 64], f32>
  nn.output[]
}

// -----
// CHECK: nn.weight: integers cannot be stacked or transposed
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[32, 64], i32>, transposed = true} : !nn.tensor<[64, 32], u32>
  nn.output[]
}
