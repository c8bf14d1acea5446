// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

exec.kernel @k (%x: f32) {
  // expected-error @+1 {{a block holds f32, index or i1}}
  %0 = loop.broadcast %x : !loop.block<1x8xf16>
}

// -----
exec.kernel @k (%x: f32) {
  // expected-error @+1 {{a block has rows and columns}}
  %0 = loop.broadcast %x : !loop.block<8xf32>
}

// -----
exec.kernel @k (%i: index) {
  // expected-error @+1 {{loop.grid: the body takes an index for each count}}
  loop.grid[%i] () {}
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{loop.grid: nothing may follow the grid}}
  loop.grid[] () {}
  loop.grid[] () {}
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{loop.local: sizes must be fixed}}
  %0 = loop.local : !exec.buffer<[n], f32>
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{loop.range: the result has one row or one column}}
  %0 = loop.range : !loop.block<2x8xindex>
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{loop.range: the result holds indices}}
  %0 = loop.range : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  // expected-error @+1 {{loop.broadcast: x is too large}}
  %0 = loop.broadcast %block : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%i: index) {
  // expected-error @+1 {{loop.broadcast: the types differ}}
  %0 = loop.broadcast %i : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  // expected-error @+1 {{loop.slice: the part lies outside x}}
  %0 = loop.slice %block {row = 2} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  // expected-error @+1 {{loop.swap_pairs: the result has the type of x}}
  %0 = loop.swap_pairs %block : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>) {
  // expected-error @+1 {{loop.reduce: the kind must be add, max or min}}
  %0 = loop.reduce %sums {kind = "mul"} : f32
}

// -----
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  // expected-error @+1 {{loop.reduce: gives one value a row}}
  %0 = loop.reduce %block {kind = "add"} : f32
}

// -----
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index) {
  // expected-error @+1 {{loop.load: the buffer needs 2 indices}}
  %0 = loop.load %b[%i] : f32
}

// -----
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index, %n: i64) {
  // expected-error @+1 {{loop.load: indices must be of type index}}
  %0 = loop.load %b[%i, %n] : f32
}

// -----
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index) {
  // expected-error @+1 {{loop.load: f32 has no field 'codes'}}
  %0 = loop.load %b[%i, %i] {field = "codes"} : f32
}

// -----
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.load: the result has the indices' shape}}
  %0 = loop.load %b[%i, %columns] : f32
}

// -----
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index) {
  // expected-error @+1 {{loop.load: the field 'value' holds f32}}
  %0 = loop.load %b[%i, %i] : index
}

// -----
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.load: the mask must be i1}}
  %0 = loop.load %b[%i, %columns] mask %columns : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%block: !loop.block<2x8xf32>, %b: !exec.buffer<[8, 8], f32>, %i: index, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.store: the value outgrows the indices}}
  loop.store %block, %b[%i, %columns]
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[8, 8], f32>) {
  // expected-error @+1 {{loop.store: the field 'value' holds f32}}
  loop.store %i, %b[%i, %i]
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.dot: each axis needs an index}}
  %0 = loop.dot %sums, %i, %b[%i], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %x: f32, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.dot: indices must be of type index}}
  %0 = loop.dot %sums, %i, %b[%i, %x], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.dot: b has no such axis}}
  %0 = loop.dot %sums, %i, %b[%i, %i], %b[%columns, %i] {b_axis = 2} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.dot: a's indices must form a column of 1}}
  %0 = loop.dot %sums, %i, %b[%columns, %i], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>) {
  // expected-error @+1 {{loop.dot: b's indices must form a row of 8}}
  %0 = loop.dot %sums, %i, %b[%i, %i], %b[%i, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%x: f32, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.dot: sums are f32 blocks}}
  %0 = loop.dot %x, %i, %b[%i, %i], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.dot: unroll and columns must be positive}}
  %0 = loop.dot %sums, %i, %b[%i, %i], %b[%columns, %i] {b_axis = 1, unroll = 0} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{loop.grid: ways are three counts}}
  loop.grid[] {ways = [2, 2]} () {}
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>) {
  // expected-error @+1 {{loop.reduce: a span is a power of two in the row}}
  %0 = loop.reduce %sums {kind = "add", span = 3} : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%sums: !loop.block<1x8xf32>) {
  // expected-error @+1 {{loop.reduce: with a span, the result has the type of x}}
  %0 = loop.reduce %sums {kind = "add", span = 4} : f32
}

// -----
exec.kernel @k (%tiles: !loop.tiles<16, 32>, %factors: !loop.block<16x1xf32>) {
  // expected-error @+1 {{loop.scale_tiles: the result has the type of the tiles}}
  %0 = loop.scale_tiles %tiles, %factors : !loop.tiles<16, 16>
}

// -----
exec.kernel @k (%tiles: !loop.tiles<16, 32>, %factors: !loop.block<1x32xf32>) {
  // expected-error @+1 {{loop.scale_tiles: each row needs one factor}}
  %0 = loop.scale_tiles %tiles, %factors : !loop.tiles<16, 32>
}

// -----
exec.kernel @k (%tiles: !loop.tiles<16, 32>) {
  // expected-error @+1 {{loop.untile: the result has the shape of the tiles}}
  %0 = loop.untile %tiles : !loop.block<32x16xf32>
}

// -----
exec.kernel @k (%tiles: !loop.tiles<16, 32>) {
  // expected-error @+1 {{loop.untile: sums are f32 blocks}}
  %0 = loop.untile %tiles : !loop.block<16x32xindex>
}

// -----
exec.kernel @k (%tiles: !loop.tiles<16, 32>, %i: index, %b: !exec.buffer<[32, 32], f16>, %rows: !loop.block<16x1xindex>, %columns: !loop.block<1x32xindex>) {
  // expected-error @+1 {{loop.dot: sums are f32 blocks}}
  %0 = loop.dot %tiles, %i, %b[%rows, %i], %b[%columns, %i] {b_axis = 1, staged = 16} : !loop.block<16x32xf32>
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[64, 32], q4_0, panels [32, 4]>, %columns: !loop.block<1x32xindex>) {
  // expected-error @+1 {{loop.unpack: the result has the rows that are picked}}
  %0 = loop.unpack %i, %b[%columns, %i] : !exec.buffer<[64, 32], q4_0, panels [32, 4]>
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  // expected-error @+1 {{loop.copy: the destination must be a local matrix of f16}}
  loop.copy %b, %b[%rows, %i]
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  %local = loop.local : !exec.buffer<[16, 64], f32>
  // expected-error @+1 {{loop.copy: the destination must be a local matrix of f16}}
  loop.copy %b, %local[%rows, %i]
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  %local = loop.local : !exec.buffer<[16, 64], f16>
  // expected-error @+1 {{loop.copy: each axis needs an index}}
  loop.copy %b, %local[%rows]
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  %local = loop.local : !exec.buffer<[16, 64], f16>
  // expected-error @+1 {{loop.copy: indices must be of type index}}
  loop.copy %b, %local[%floats, %i]
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  %local = loop.local : !exec.buffer<[32, 64], f16>
  // expected-error @+1 {{loop.copy: the indices must pick each of its rows}}
  loop.copy %b, %local[%rows, %i]
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  // expected-error @+1 {{loop.await_copies: copies go only to a local matrix}}
  loop.await_copies %b
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  // expected-error @+1 {{loop.local: swizzled rows are whole lines of f16}}
  %local = loop.local {swizzled = true} : !exec.buffer<[16, 32], f16>
}

// -----
exec.kernel @k (%i: index, %b: !exec.buffer<[32, 64], f16>, %rows: !loop.block<16x1xindex>, %floats: !loop.block<16x1xf32>) {
  // expected-error @+1 {{loop.local: only products into tiles can read a swizzled matrix}}
  %local = loop.local {swizzled = true} : !exec.buffer<[16, 64], f16>
  %0 = loop.load %local[%rows, %i] : !loop.block<16x1xf32>
}

// -----
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  // expected-error @+1 {{loop.swap_pairs: the distance is a power of two}}
  %0 = loop.swap_pairs %block {distance = 3} : !loop.block<2x8xf32>
}

// -----
exec.kernel @k (%x: f32) {
  // expected-error @+1 {{a block has at most 4,096 rows}}
  %0 = loop.broadcast %x : !loop.block<8192x1xf32>
}

// -----
exec.kernel @k (%x: f32) {
  %block = loop.broadcast %x : !loop.block<1x8xf32>
  // expected-error @+1 {{loop.spread: no block may enter}}
  loop.spread () {
    %0 = alu.abs %block : !loop.block<1x8xf32>
  }
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{loop.size: the name must be an identifier}}
  %0 = loop.size {named = "two words"} : index
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{loop.local: a swizzled matrix has a multiple of 8 rows}}
  %0 = loop.local {swizzled = true} : !exec.buffer<[4, 64], f16>
}

// -----
exec.kernel @k (%b: !exec.buffer<[4, 8], f32>, %at: !exec.buffer<[2, 3], u32>) {
  // expected-error @+1 {{loop.gather: indices must be u32, with a row for each axis}}
  %0 = loop.gather %b, %at : !exec.buffer<[3, 8], f32>
}

// -----
exec.kernel @k (%b: !exec.buffer<[4, 8], f32, strides [4, 16]>, %at: !exec.buffer<[1, 3], u32>) {
  // expected-error @+1 {{loop.gather: rows must be whole}}
  %0 = loop.gather %b, %at : !exec.buffer<[3, 8], f32>
}

// -----
exec.kernel @k (%b: !exec.buffer<[4, 8], f32>, %at: !exec.buffer<[1, 3], u32>) {
  // expected-error @+1 {{loop.gather: the result has a row of the source for each index}}
  %0 = loop.gather %b, %at : !exec.buffer<[4, 8], f32>
}

// -----
exec.kernel @k (%x: !loop.block<1x8xindex>) {
  // expected-error @+1 {{loop.scan: the result has the type of x}}
  %0 = loop.scan %x : !loop.block<2x8xindex>
}

// -----
exec.kernel @k (%x: !loop.block<1x8xf32>) {
  // expected-error @+1 {{loop.scan: x must be rows of indices}}
  %0 = loop.scan %x : !loop.block<1x8xf32>
}

// -----
exec.kernel @k (%i: index, %m: !exec.buffer<[32, 32], f16>, %rows: !loop.block<16x1xindex>, %columns: !loop.block<1x16xindex>, %start: !loop.block<16x16xf32>) {
  // expected-error @+1 {{loop.dot: terms must be 1 or 2}}
  %0 = loop.dot %start, %i, %m[%rows, %i], %m[%columns, %i] {b_axis = 1, terms = 3} : !loop.block<16x16xf32>
}

// -----
exec.kernel @k (%i: index, %m: !exec.buffer<[32, 32], f16>, %rows: !loop.block<16x1xindex>, %columns: !loop.block<1x16xindex>, %start: !loop.block<16x16xf32>) {
  // expected-error @+1 {{loop.dot: `ahead` and `pace` come together}}
  %0 = loop.dot %start, %i, %m[%rows, %i], %m[%columns, %i] ahead %i {b_axis = 1} : !loop.block<16x16xf32>
}

// -----
exec.kernel @k (%i: index, %m: !exec.buffer<[32, 32], f16>, %rows: !loop.block<16x1xindex>, %columns: !loop.block<1x16xindex>) {
  %start = loop.zero_tiles : !loop.tiles<16, 16>
  // expected-error @+1 {{loop.dot: tiles get their warps from loop.zero_tiles}}
  %0 = loop.dot %start, %i, %m[%rows, %i], %m[%columns, %i] {b_axis = 1, warps = [1, 1, 1]} : !loop.tiles<16, 16>
}

// -----
exec.kernel @k (%i: index, %m: !exec.buffer<[32, 32], f16>, %rows: !loop.block<16x1xindex>, %columns: !loop.block<1x16xindex>) {
  %start = loop.zero_tiles : !loop.tiles<16, 16>
  // expected-error @+1 {{loop.dot: a product into tiles runs on tensor cores, and has no method}}
  %0 = loop.dot %start, %i, %m[%rows, %i], %m[%columns, %i] {b_axis = 1, method = "fma"} : !loop.tiles<16, 16>
}

// -----
exec.kernel @k (%i: index, %columns: !loop.block<1x16xindex>, %q: !exec.buffer<[32, 32], q8_0>) {
  // expected-error @+1 {{loop.unpack: needs quantised panels}}
  %0 = loop.unpack %i, %q[%columns, %i] : !exec.buffer<[16, 32], q8_0, panels [16, 4]>
}

// -----
exec.kernel @k (%i: index, %columns: !loop.block<1x16xindex>, %q: !exec.buffer<[32, 32], q8_0, panels [16, 4]>) {
  // expected-error @+1 {{loop.unpack: each axis needs an index}}
  %0 = loop.unpack %i, %q[%columns] : !exec.buffer<[16, 32], q8_0, panels [16, 4]>
}

// -----
exec.kernel @k (%i: index, %columns: !loop.block<1x16xindex>, %q: !exec.buffer<[32, 32], q8_0, panels [16, 4]>, %x: f32) {
  // expected-error @+1 {{loop.unpack: indices must be of type index}}
  %0 = loop.unpack %i, %q[%columns, %x] : !exec.buffer<[16, 32], q8_0, panels [16, 4]>
}

// -----
exec.kernel @k (%i: index, %columns: !loop.block<1x16xindex>, %q: !exec.buffer<[32, 32], q8_0, panels [16, 4]>) {
  // expected-error @+1 {{loop.unpack: only a loop.dot can read the result}}
  %0 = loop.unpack %i, %q[%columns, %i] : !exec.buffer<[16, 32], q8_0, panels [16, 4]>
  %1 = loop.load %0[%i, %i] : f32
}

// -----
exec.kernel @k (%i: index, %columns: !loop.block<1x16xindex>, %b: !exec.buffer<[32, 32], f32>) {
  // expected-error @+1 {{loop.prefetch: the indices must broadcast to a column}}
  loop.prefetch %b[%columns, %i]
}
