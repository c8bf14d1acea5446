// RUN: vyrec-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

// CHECK: expected a buffer, got !nn.tensor
exec.kernel @k (%x: !nn.tensor<[4], f32>) {}

// -----
// CHECK: exec.read: the tensor must match its buffer
exec.kernel @k (%b: !exec.buffer<[4], f32>) {
  %0 = exec.read %b : !nn.tensor<[5], f32>
}

// -----
// CHECK: exec.write: the tensor must match its buffer
exec.kernel @k (%b: !exec.buffer<[4], f32>, %c: !exec.buffer<[4], f16>) {
  %0 = exec.read %b : !nn.tensor<[4], f32>
  exec.write %0, %c
}

// -----
// CHECK: exec.pack: the shapes differ
exec.kernel @k (%b: !exec.buffer<[2, 3], f32>) {
  exec.pack %b, %b {transposed = true}
}

// -----
// CHECK: exec.program: each argument needs a name
exec.program @p {inputs = [], outputs = []} (%x: !exec.buffer<[4], f32>) {}

// -----
// CHECK: exec.program: at_most must be a list of pairs
exec.program @p {inputs = [], outputs = [], at_most = ["tokens"]} () {}

// -----
// CHECK: exec.weight: w has 1 rows, but 2 are needed
exec.program @p {inputs = [], outputs = []} () {
  %0 = exec.weight {source = "w", stored = !nn.tensor<[4], f32>} : !exec.buffer<[2, 4], f32>
}

// -----
// CHECK: exec.weight: the loader @load does not exist
exec.program @p {inputs = [], outputs = []} () {
  %0 = exec.weight {source = "w", stored = !nn.tensor<[4], f32>, loader = "load"} : !exec.buffer<[4], f32>
}

// -----
// CHECK: exec.dispatch: @k is no kernel
exec.program @p {inputs = [], outputs = []} () {
  exec.dispatch @k[][]
}

// -----
// CHECK: exec.dispatch: the buffers do not match the arguments of @k
exec.kernel @k (%b: !exec.buffer<[4], f32>) {}
exec.program @p {inputs = [], outputs = []} () {
  exec.dispatch @k[][]
}

// -----
// CHECK: a buffer has one stride for each axis, or panels
exec.kernel @k (%b: !exec.buffer<[4], f32, strides [4, 4]>) {}

// -----
// CHECK: panels need a matrix, and a unit of 4 bytes
exec.kernel @k (%b: !exec.buffer<[4, 4], f32, panels [16, 2]>) {}

// -----
// CHECK: rows of 3 do not fill whole units of 4 bytes
exec.kernel @k (%b: !exec.buffer<[4, 3], bf16, panels [16, 4]>) {}

// -----
// CHECK: expected panels [rows, unit]
exec.kernel @k (%b: !exec.buffer<[4, 4], f32, panels [16]>) {}

// -----
// CHECK: a schedule needs columns
exec.kernel @k {schedule = #exec.schedule<rows = [1]>} () {}

// -----
// CHECK: a schedule's rows are a list of heights
exec.kernel @k {schedule = #exec.schedule<columns = 8, rows = 1>} () {}

// -----
// CHECK: a schedule's sizes are positive integers
exec.kernel @k {schedule = #exec.schedule<columns = 0>} () {}
