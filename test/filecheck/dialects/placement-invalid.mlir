// RUN: vyrec-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

// CHECK: a mapped buffer is a stack of matrices
exec.kernel @k (%w: !exec.buffer<[8, 32], f32, mapped>) {}

// -----
// CHECK: a block of mapped scales has two sizes
exec.kernel @k (%w: !exec.buffer<[4, 8, 32], fp8_32, mapped f8_e4m3 by f32 [0, 32]>) {}

// -----
// CHECK: exec.fetch: needs a mapped stack's runs
exec.kernel @k (%order: !exec.buffer<[n, 2], u32>, %runs: !exec.buffer<[4, 3], u32>, %w: !exec.buffer<[4, 8, 32], f32>) {
  exec.fetch %order, %runs, %w
}

// -----
// CHECK: loop.fetch: the stack must be mapped
exec.kernel @k (%w: !exec.buffer<[4, 8, 32], f32>, %i: index) {
  loop.fetch %w, %i
}

// -----
// CHECK: loop.load: only products can read a mapped buffer
exec.kernel @k (%w: !exec.buffer<[4, 8, 32], f32, mapped>, %i: index) {
  %0 = loop.load %w[%i, %i, %i] : f32
}

// -----
// CHECK: exec.weight: a mapped weight lies as it is stored
exec.program @p {inputs = [], outputs = []} () {
  %0 = exec.weight {source = "w", stored = !nn.tensor<[4, 8, 32], bf16>} : !exec.buffer<[4, 8, 32], q8_0, mapped>
}

// -----
// CHECK: nn.weight: place {{.*}}streamed
nn.program @p {inputs = [], outputs = []} () {
  %0 = nn.weight {source = "w", stored = !nn.tensor<[4], f32>, place = "disk"} : !nn.tensor<[4], f32>
  nn.output[]
}

// -----
// CHECK: nn.offload: rows
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[1, 4], f32>) {
  %0 = nn.offload @f %x, %x {rows = 0} : !nn.tensor<[1, 4], f32>
  nn.output[]
}

// -----
// CHECK: nn.offload: the result is y
nn.program @p {inputs = ["x"], outputs = []} (%x: !nn.tensor<[1, 4], f32>) {
  %0 = nn.offload @f %x, %x {rows = 1} : !nn.tensor<[1, 5], f32>
  nn.output[]
}

// -----
// CHECK: exec.dispatch: @f is no program of the module @host
exec.program @p {inputs = [], outputs = []} () {
  exec.dispatch @f[][] {host_rows = 8}
}

// -----
// CHECK: exec.dispatch: the buffers do not match the arguments of @f
builtin.module {
  exec.program @p {inputs = [], outputs = []} () {
    exec.dispatch @f[][] {host_rows = 8}
  }
  builtin.module @host {
    exec.program @f {inputs = ["x"], outputs = []} (%x: !exec.buffer<[4], f32>) {}
  }
}

// -----
// CHECK: exec.dispatch: host_rows must be the program's one bound
builtin.module {
  exec.program @p {inputs = [], outputs = []} () {
    exec.dispatch @f[][] {host_rows = 8}
  }
  builtin.module @host {
    exec.program @f {inputs = [], outputs = [], bounds = [["n", 4]]} () {}
  }
}
