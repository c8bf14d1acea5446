// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a buffer, got !nn.tensor}}
exec.kernel @k (%x: !nn.tensor<[4], f32>) {}

// -----
exec.kernel @k (%b: !exec.buffer<[4], f32>) {
  // expected-error @+1 {{exec.read: the tensor must match its buffer}}
  %0 = exec.read %b : !nn.tensor<[5], f32>
}

// -----
exec.kernel @k (%b: !exec.buffer<[4], f32>, %c: !exec.buffer<[4], f16>) {
  %0 = exec.read %b : !nn.tensor<[4], f32>
  // expected-error @+1 {{exec.write: the tensor must match its buffer}}
  exec.write %0, %c
}

// -----
exec.kernel @k (%b: !exec.buffer<[2, 3], f32>) {
  // expected-error @+1 {{exec.pack: the shapes differ}}
  exec.pack %b, %b {transposed = true}
}

// -----
// expected-error @+1 {{exec.program: each argument needs a name}}
exec.program @p {inputs = [], outputs = []} (%x: !exec.buffer<[4], f32>) {}

// -----
// expected-error @+1 {{exec.program: at_most must be a list of pairs}}
exec.program @p {inputs = [], outputs = [], at_most = ["tokens"]} () {}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.weight: w has 1 rows, but 2 are needed}}
  %0 = exec.weight {source = "w", stored = !nn.tensor<[4], f32>} : !exec.buffer<[2, 4], f32>
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.weight: the loader @load does not exist}}
  %0 = exec.weight {source = "w", stored = !nn.tensor<[4], f32>, loader = "load"} : !exec.buffer<[4], f32>
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.dispatch: @k is no kernel}}
  exec.dispatch @k[][]
}

// -----
exec.kernel @k (%b: !exec.buffer<[4], f32>) {}
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.dispatch: the buffers do not match the arguments of @k}}
  exec.dispatch @k[][]
}

// -----
// expected-error @+1 {{a buffer has one stride for each axis, or panels}}
exec.kernel @k (%b: !exec.buffer<[4], f32, strides [4, 4]>) {}

// -----
// expected-error @+1 {{panels need a matrix, and a unit of 4 bytes}}
exec.kernel @k (%b: !exec.buffer<[4, 4], f32, panels [16, 2]>) {}

// -----
// expected-error @+1 {{rows of 3 do not fill whole units of 4 bytes}}
exec.kernel @k (%b: !exec.buffer<[4, 3], bf16, panels [16, 4]>) {}

// -----
// expected-error @+1 {{expected panels [rows, unit]}}
exec.kernel @k (%b: !exec.buffer<[4, 4], f32, panels [16]>) {}

// -----
// expected-error @+1 {{a schedule needs columns}}
exec.kernel @k {schedule = #exec.schedule<rows = [1]>} () {}

// -----
// expected-error @+1 {{a schedule's rows are a list of heights}}
exec.kernel @k {schedule = #exec.schedule<columns = 8, rows = 1>} () {}

// -----
// expected-error @+1 {{a schedule's sizes are positive integers}}
exec.kernel @k {schedule = #exec.schedule<columns = 0>} () {}
