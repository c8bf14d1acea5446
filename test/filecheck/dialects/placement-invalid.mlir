// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a mapped buffer is a matrix or a stack of them}}
exec.kernel @k (%w: !exec.buffer<[32], f32, mapped>) {}

// -----
// expected-error @+1 {{a block of mapped scales has two sizes}}
exec.kernel @k (%w: !exec.buffer<[4, 8, 32], fp8_32, mapped f8_e4m3 by f32 [0, 32]>) {}

// -----
exec.kernel @k (%order: !exec.buffer<[n, 2], u32>, %runs: !exec.buffer<[4, 3], u32>, %w: !exec.buffer<[4, 8, 32], f32>) {
  // expected-error @+1 {{exec.fetch: needs a mapped stack's runs}}
  exec.fetch %order, %runs, %w
}

// -----
exec.kernel @k (%rows: !exec.buffer<[n, 2], u32>, %w: !exec.buffer<[8, 32], f32>) {
  // expected-error @+1 {{exec.fetch_rows: the table must be a mapped matrix}}
  exec.fetch_rows %rows, %w
}

// -----
exec.kernel @k (%rows: !exec.buffer<[n, 2], f32>, %w: !exec.buffer<[8, 32], f32, mapped>) {
  // expected-error @+1 {{exec.fetch_rows: rows must be a matrix of indices}}
  exec.fetch_rows %rows, %w
}

// -----
exec.kernel @k (%w: !exec.buffer<[4, 8, 32], f32>, %i: index) {
  // expected-error @+1 {{loop.fetch: the stack must be mapped}}
  loop.fetch %w, %i
}

// -----
exec.kernel @k (%w: !exec.buffer<[4, 8, 32], f32, mapped>, %i: index) {
  // expected-error @+1 {{loop.load: only products can read a mapped buffer}}
  %0 = loop.load %w[%i, %i, %i] : f32
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.weight: a mapped weight lies as it is stored}}
  %0 = exec.weight {source = "w", stored = !nn.tensor<[4, 8, 32], bf16>} : !exec.buffer<[4, 8, 32], q8_0, mapped>
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error-re @+1 {{nn.weight: place {{.*}}streamed}}
  %0 = nn.weight {source = "w", stored = !nn.tensor<[4], f32>, place = "disk"} : !nn.tensor<[4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[1, 4], f32>) {
  // expected-error @+1 {{nn.offload: rows}}
  %0 = nn.offload @f %x, %x {rows = 0} : !nn.tensor<[1, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[1, 4], f32>) {
  // expected-error @+1 {{nn.offload: the result is y}}
  %0 = nn.offload @f %x, %x {rows = 1} : !nn.tensor<[1, 5], f32>
  nn.output[]
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.dispatch: @f is no program of the module @host}}
  exec.dispatch @f[][] {host_rows = 8}
}

// -----
builtin.module {
  exec.program @p {inputs = [], outputs = []} () {
    // expected-error @+1 {{exec.dispatch: the buffers do not match the arguments of @f}}
    exec.dispatch @f[][] {host_rows = 8}
  }
  builtin.module @host {
    exec.program @f {inputs = ["x"], outputs = []} (%x: !exec.buffer<[4], f32>) {}
  }
}

// -----
builtin.module {
  exec.program @p {inputs = [], outputs = []} () {
    // expected-error @+1 {{exec.dispatch: host_rows must be the program's one bound}}
    exec.dispatch @f[][] {host_rows = 8}
  }
  builtin.module @host {
    exec.program @f {inputs = [], outputs = [], bounds = [["n", 4]]} () {}
  }
}

// -----
nn.program @p {inputs = ["e"], outputs = [], bounds = [["n", 4]]} (%e: !nn.tensor<[n, 2], u32>) {
  %ranks = nn.constant {values = [1.0, 0.0]} : !nn.tensor<[2], f32>
  // expected-error @+1 {{some experts must be hot, and not all}}
  %a, %b, %c = nn.split_experts %e, %ranks {hot = 2} : !nn.tensor<[n, 2], u32>, !nn.tensor<[n, 2], u32>, !nn.tensor<[n, 2], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{`picks` lists matrices below `out_of`}}
  %w = nn.weight {source = "w{}", stored = !nn.tensor<[8, 8], f32>, picks = [1, 4], out_of = 4} : !nn.tensor<[2, 8, 8], f32>
  nn.output[]
}

// -----
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{from_twin needs a `twin`}}
  %w = exec.weight {source = "w", stored = !nn.tensor<[8, 8], f32>, from_twin = true} : !exec.buffer<[8, 8], f32>
}
