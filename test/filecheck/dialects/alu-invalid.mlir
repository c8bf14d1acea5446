// RUN: vyrec-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

// CHECK: alu.add: the types differ
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.add %x, %n : f32
  vec.return %n
}

// -----
// CHECK: alu.add: the lane counts differ
vec.function @f (%v: vector<8xf32>, %x: f32, %n: i64) {
  %0 = alu.add %v, %x : vector<8xf32>
  vec.return %n
}

// -----
// CHECK: alu.mul: the operands do not broadcast to the result
vec.function @f (%sums: !loop.block<1x8xf32>, %x: f32, %n: i64) {
  %0 = alu.mul %sums, %x : !loop.block<2x8xf32>
  vec.return %n
}

// -----
// CHECK: a block of 3x8 does not broadcast with one of 2x8
vec.function @f (%block: !loop.block<2x8xf32>, %tall: !loop.block<3x8xf32>, %n: i64) {
  %0 = alu.mul %block, %tall : !loop.block<3x8xf32>
  vec.return %n
}

// -----
// CHECK: alu.sqrt: takes floats
vec.function @f (%n: i64) {
  %0 = alu.sqrt %n : i64
  vec.return %n
}

// -----
// CHECK: alu.xor: takes integers
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.xor %x, %x : f32
  vec.return %n
}

// -----
// CHECK: alu.constant: the value must be an integer
exec.kernel @k () {
  %0 = alu.constant {value = 0.5} : i64
}

// -----
// CHECK: alu.compare: the types differ
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.compare %x, %n {predicate = "lt"} : i1
  vec.return %n
}

// -----
// CHECK: alu.compare: the result must be i1
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.compare %x, %x {predicate = "lt"} : f32
  vec.return %n
}

// -----
// CHECK: alu.compare: the predicate must be one of
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.compare %x, %x {predicate = "gt"} : i1
  vec.return %n
}

// -----
// CHECK: alu.select: the types differ
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.select %x, %x, %x : f32
  vec.return %n
}

// -----
// CHECK: alu.convert: the lane counts differ
vec.function @f (%v: vector<8xf32>, %n: i64) {
  %0 = alu.convert %v : i32
  vec.return %n
}

// -----
// CHECK: alu.bitcast: the widths differ
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.bitcast %x : i64
  vec.return %n
}

// -----
// CHECK: SSA value used before assignment
exec.kernel @k () {
  %0 = alu.abs %later : f32
}

// -----
// CHECK: SSA value tuple index out of bounds
vec.function @f (%x: f32, %n: i64) {
  %0 = alu.abs %x#1 : f32
  vec.return %n
}
