// RUN: vyrec-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

// CHECK: a block holds f32, index or i1
exec.kernel @k (%x: f32) {
  %0 = loop.broadcast %x : !loop.block<1x8xf16>
}

// -----
// CHECK: a block has rows and columns
exec.kernel @k (%x: f32) {
  %0 = loop.broadcast %x : !loop.block<8xf32>
}

// -----
// CHECK: loop.grid: the body takes an index for each count
exec.kernel @k (%i: index) {
  loop.grid[%i] () {}
}

// -----
// CHECK: loop.grid: nothing may follow the grid
exec.kernel @k () {
  loop.grid[] () {}
  loop.grid[] () {}
}

// -----
// CHECK: loop.local: sizes must be fixed
exec.kernel @k () {
  %0 = loop.local : !exec.buffer<[n], f32>
}

// -----
// CHECK: loop.range: the result has one row or one column
exec.kernel @k () {
  %0 = loop.range : !loop.block<2x8xindex>
}

// -----
// CHECK: loop.range: the result holds indices
exec.kernel @k () {
  %0 = loop.range : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.broadcast: x is too large
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  %0 = loop.broadcast %block : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.broadcast: the types differ
exec.kernel @k (%i: index) {
  %0 = loop.broadcast %i : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.slice: the part lies outside x
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  %0 = loop.slice %block {row = 2} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.swap_pairs: the result has the type of x
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  %0 = loop.swap_pairs %block : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.reduce: the kind must be add, max or min
exec.kernel @k (%sums: !loop.block<1x8xf32>) {
  %0 = loop.reduce %sums {kind = "mul"} : f32
}

// -----
// CHECK: loop.reduce: gives one value a row
exec.kernel @k (%block: !loop.block<2x8xf32>) {
  %0 = loop.reduce %block {kind = "add"} : f32
}

// -----
// CHECK: loop.load: the buffer needs 2 indices
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index) {
  %0 = loop.load %b[%i] : f32
}

// -----
// CHECK: loop.load: indices must be of type index
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index, %n: i64) {
  %0 = loop.load %b[%i, %n] : f32
}

// -----
// CHECK: loop.load: f32 has no field 'codes'
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index) {
  %0 = loop.load %b[%i, %i] {field = "codes"} : f32
}

// -----
// CHECK: loop.load: the result has the indices' shape
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index, %columns: !loop.block<1x8xindex>) {
  %0 = loop.load %b[%i, %columns] : f32
}

// -----
// CHECK: loop.load: the field 'value' holds f32
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index) {
  %0 = loop.load %b[%i, %i] : index
}

// -----
// CHECK: loop.load: the mask must be i1
exec.kernel @k (%b: !exec.buffer<[8, 8], f32>, %i: index, %columns: !loop.block<1x8xindex>) {
  %0 = loop.load %b[%i, %columns] mask %columns : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.store: the value outgrows the indices
exec.kernel @k (%block: !loop.block<2x8xf32>, %b: !exec.buffer<[8, 8], f32>, %i: index, %columns: !loop.block<1x8xindex>) {
  loop.store %block, %b[%i, %columns]
}

// -----
// CHECK: loop.store: the field 'value' holds f32
exec.kernel @k (%i: index, %b: !exec.buffer<[8, 8], f32>) {
  loop.store %i, %b[%i, %i]
}

// -----
// CHECK: loop.dot: each axis needs an index
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  %0 = loop.dot %sums, %i, %b[%i], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.dot: indices must be of type index
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %x: f32, %columns: !loop.block<1x8xindex>) {
  %0 = loop.dot %sums, %i, %b[%i, %x], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.dot: b has no such axis
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  %0 = loop.dot %sums, %i, %b[%i, %i], %b[%columns, %i] {b_axis = 2} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.dot: a's indices must form a column of 1
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  %0 = loop.dot %sums, %i, %b[%columns, %i], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.dot: b's indices must form a row of 8
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>) {
  %0 = loop.dot %sums, %i, %b[%i, %i], %b[%i, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.dot: sums are f32 blocks
exec.kernel @k (%x: f32, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  %0 = loop.dot %x, %i, %b[%i, %i], %b[%columns, %i] {b_axis = 1} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.dot: unroll and columns must be positive
exec.kernel @k (%sums: !loop.block<1x8xf32>, %i: index, %b: !exec.buffer<[8, 8], f32>, %columns: !loop.block<1x8xindex>) {
  %0 = loop.dot %sums, %i, %b[%i, %i], %b[%columns, %i] {b_axis = 1, unroll = 0} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.grid: ways are three counts
exec.kernel @k () {
  loop.grid[] {ways = [2, 2]} () {}
}

// -----
// CHECK: loop.reduce: a span is a power of two in the row
exec.kernel @k (%sums: !loop.block<1x8xf32>) {
  %0 = loop.reduce %sums {kind = "add", span = 3} : !loop.block<1x8xf32>
}

// -----
// CHECK: loop.reduce: with a span, the result has the type of x
exec.kernel @k (%sums: !loop.block<1x8xf32>) {
  %0 = loop.reduce %sums {kind = "add", span = 4} : f32
}

// -----
// CHECK: loop.scale_tiles: the result has the type of the tiles
exec.kernel @k (%tiles: !loop.tiles<16, 32>, %factors: !loop.block<16x1xf32>) {
  %0 = loop.scale_tiles %tiles, %factors : !loop.tiles<16, 16>
}

// -----
// CHECK: loop.scale_tiles: each row needs one factor
exec.kernel @k (%tiles: !loop.tiles<16, 32>, %factors: !loop.block<1x32xf32>) {
  %0 = loop.scale_tiles %tiles, %factors : !loop.tiles<16, 32>
}

// -----
// CHECK: loop.untile: the result has the shape of the tiles
exec.kernel @k (%tiles: !loop.tiles<16, 32>) {
  %0 = loop.untile %tiles : !loop.block<32x16xf32>
}

// -----
// CHECK: loop.untile: sums are f32 blocks
exec.kernel @k (%tiles: !loop.tiles<16, 32>) {
  %0 = loop.untile %tiles : !loop.block<16x32xindex>
}

// -----
// CHECK: loop.dot: sums are f32 blocks
exec.kernel @k (%tiles: !loop.tiles<16, 32>, %i: index, %b: !exec.buffer<[32, 32], f16>, %rows: !loop.block<16x1xindex>, %columns: !loop.block<1x32xindex>) {
  %0 = loop.dot %tiles, %i, %b[%rows, %i], %b[%columns, %i] {b_axis = 1, staged = 16} : !loop.block<16x32xf32>
}

// -----
// CHECK: loop.unpack: the result has the rows that are picked
exec.kernel @k (%i: index, %b: !exec.buffer<[64, 32], q4_0, panels [32, 4]>, %columns: !loop.block<1x32xindex>) {
  %0 = loop.unpack %i, %b[%columns, %i] : !exec.buffer<[64, 32], q4_0, panels [32, 4]>
}
