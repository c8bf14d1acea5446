// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{alu.add: the types differ}}
  %0 = alu.add %x, %n : f32
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %x: f32, %n: i64) {
  // expected-error @+1 {{alu.add: the lane counts differ}}
  %0 = alu.add %v, %x : vector<8xf32>
  vec.return %n
}

// -----
vec.function @f (%sums: !loop.block<1x8xf32>, %x: f32, %n: i64) {
  // expected-error @+1 {{alu.mul: the operands do not broadcast to the result}}
  %0 = alu.mul %sums, %x : !loop.block<2x8xf32>
  vec.return %n
}

// -----
vec.function @f (%block: !loop.block<2x8xf32>, %tall: !loop.block<3x8xf32>, %n: i64) {
  // expected-error @+1 {{a block of 3x8 does not broadcast with one of 2x8}}
  %0 = alu.mul %block, %tall : !loop.block<3x8xf32>
  vec.return %n
}

// -----
vec.function @f (%n: i64) {
  // expected-error @+1 {{alu.sqrt: takes floats}}
  %0 = alu.sqrt %n : i64
  vec.return %n
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{alu.xor: takes integers}}
  %0 = alu.xor %x, %x : f32
  vec.return %n
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{alu.constant: the value must be an integer}}
  %0 = alu.constant {value = 0.5} : i64
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{alu.compare: the types differ}}
  %0 = alu.compare %x, %n {predicate = "lt"} : i1
  vec.return %n
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{alu.compare: the result must be i1}}
  %0 = alu.compare %x, %x {predicate = "lt"} : f32
  vec.return %n
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{alu.compare: the predicate must be one of}}
  %0 = alu.compare %x, %x {predicate = "gt"} : i1
  vec.return %n
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{alu.select: the types differ}}
  %0 = alu.select %x, %x, %x : f32
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{alu.convert: the lane counts differ}}
  %0 = alu.convert %v : i32
  vec.return %n
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{alu.bitcast: the widths differ}}
  %0 = alu.bitcast %x : i64
  vec.return %n
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{SSA value used before assignment}}
  %0 = alu.abs %later : f32
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{SSA value tuple index out of bounds}}
  %0 = alu.abs %x#1 : f32
  vec.return %n
}
