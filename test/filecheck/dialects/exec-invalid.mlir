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

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.alloc: the offset cannot be negative}}
  %0 = exec.alloc {offset = -64} : !exec.buffer<[4], f32>
}

// -----
exec.program @p {inputs = ["x"], outputs = []} (%x: !exec.buffer<[4], f32>) {
  // expected-error @+1 {{exec.view: the offset cannot be negative}}
  %0 = exec.view %x {offset = -4} : !exec.buffer<[4], f32>
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.cache: ratio must be positive}}
  %0 = exec.cache {ratio = 0} : !exec.buffer<[cache_pages, 1, 64, 8], f32>
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.constant: values must be numbers}}
  %0 = exec.constant {values = ["one"]} : !exec.buffer<[1], f32>
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{the grain of panels is 1 or 8 bits}}
  %0 = exec.alloc : !exec.buffer<[32, 32], q8_0, panels [16, 4, 2]>
}

// -----
exec.kernel @k () {}
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.dispatch: a condition must look like}}
  exec.dispatch @k[][] {when = [["tokens", 8]]}
}

// -----
// expected-error @+1 {{exec.program: each of index_limits is an input's name and a number}}
exec.program @p {inputs = [], outputs = [], index_limits = [["absent", 4]]} () {}

// -----
// expected-error @+1 {{a schedule's ways are three counts}}
exec.kernel @k {schedule = #exec.schedule<columns = 8, ways = [1, 1]>} () {}

// -----
// expected-error @+1 {{a schedule's sizes are positive integers, but unroll is 0}}
exec.kernel @k {schedule = #exec.schedule<columns = 8, unroll = 0>} () {}

// -----
// expected-error @+1 {{a schedule's sizes are positive integers, but keys is (4,)}}
exec.kernel @k {schedule = #exec.schedule<columns = 8, keys = [4]>} () {}

// -----
// expected-error @+1 {{a schedule has at most 4,096 rows or steps}}
exec.kernel @k {schedule = #exec.schedule<columns = 8, rows = [8192]>} () {}
