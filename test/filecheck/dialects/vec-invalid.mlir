// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{vec.function: the role must be kernel, entry or helper}}
vec.function @f {role = "main"} (%n: i64) {
  vec.return %n
}

// -----
// expected-error @+1 {{vec.function: the body must end in vec.return}}
vec.function @f () {
  nn.output[]
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{vec.table: the values must be integers}}
  %0 = vec.table {values = [0.5]} : !vec.ptr
}

// -----
vec.function @f (%p: !vec.ptr, %n: i64, %mask: vector<4xi1>) {
  // expected-error @+1 {{vec.load: mask and spread need the lanes of the data}}
  %0 = vec.load %p, %n mask %mask : vector<8xf32>
  vec.return %n
}

// -----
vec.function @f (%p: !vec.ptr, %n: i64, %x: f32, %w: vector<8xi32>) {
  // expected-error @+1 {{vec.store: mask and spread need the lanes of the data}}
  vec.store %p, %n, %x spread %w
  vec.return %n
}

// -----
vec.function @f (%p: !vec.ptr, %n: i64) {
  // expected-error @+1 {{vec.atomic: 'add' with 0 values is unknown}}
  %0 = vec.atomic %p, %n[] {kind = "add"} : i64
  vec.return %n
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{vec.system: the kind must be one of}}
  vec.system {kind = "sleep"}
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{vec.system: only a question has a result}}
  %0 = vec.system {kind = "pause"} : i64
}

// -----
exec.kernel @k () {
  // expected-error @+1 {{vec.lanes: the result is a vector}}
  %0 = vec.lanes : i32
}

// -----
vec.function @f (%x: f32, %n: i64) {
  // expected-error @+1 {{vec.splat: the types differ}}
  %0 = vec.splat %x : vector<8xi32>
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %w: vector<8xi32>, %n: i64) {
  // expected-error @+1 {{vec.shuffle: the types differ}}
  %0 = vec.shuffle %v, %w {picks = [0, 1, 2, 3, 4, 5, 6, 7]} : vector<8xf32>
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{vec.shuffle: each lane picks one}}
  %0 = vec.shuffle %v, %v {picks = [0, 1, 2, 3, 4, 5, 6, 16]} : vector<8xf32>
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{vec.reduce: the kind must be add, max or min}}
  %0 = vec.reduce %v {kind = "mul"} : f32
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{vec.reduce: the result is one element}}
  %0 = vec.reduce %v {kind = "add"} : i32
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{vec.first_lane: the result is one element}}
  %0 = vec.first_lane %v : i32
  vec.return %n
}

// -----
vec.function @f (%w: vector<8xi32>, %n: i64) {
  // expected-error @+1 {{vec.dot: the kind must be one of}}
  %0 = vec.dot[%w, %w] {kind = "triples"} : vector<8xi32>
  vec.return %n
}

// -----
vec.function @f (%w: vector<8xi32>, %n: i64) {
  // expected-error @+1 {{vec.dot: wrong operand count}}
  %0 = vec.dot[%w, %w] {kind = "dot4"} : vector<8xi32>
  vec.return %n
}

// -----
vec.function @f (%p: !vec.ptr, %n: i64) {
  // expected-error @+1 {{vec.load_words: gives two or four words}}
  %0 = vec.load_words %p, %n : i32
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{vec.swap_lanes: the types differ}}
  %0 = vec.swap_lanes %v {distance = 1} : vector<8xi32>
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{vec.swap_lanes: the distance must stay inside the vector}}
  %0 = vec.swap_lanes %v {distance = 8} : vector<8xf32>
  vec.return %n
}

// -----
vec.function @f (%v: vector<8xi32>, %n: i64) {
  // expected-error @+1 {{vec.lookup: a byte picks among at most 16 entries}}
  %0 = vec.lookup %v {table = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], width = 8} : vector<8xi32>
  vec.return %n
}

// -----
vec.function @f (%x: i32, %n: i64) {
  // expected-error @+1 {{vec.lookup: the width is 32, or 8 or 16 in a vector}}
  %0 = vec.lookup %x {table = [1, 2], width = 8} : i32
  vec.return %n
}

// -----
vec.function @f (%p: !vec.ptr, %x: vector<8xi32>, %n: i64) {
  // expected-error @+1 {{vec.store_words: takes two or four words}}
  vec.store_words %p, %n, %x[%x]
  vec.return %n
}

// -----
vec.function @f (%n: i64) {
  // expected-error @+1 {{vec.probe: 'cpuid' at 0 numbers is unknown}}
  %0 = vec.probe {kind = "cpuid"} : i64
  vec.return %n
}

// -----
vec.function @f (%n: i64) {
  // expected-error @+1 {{vec.probe: expected registers 0 to 3}}
  %0 = vec.probe {kind = "cpuid", at = [7, 0, 4]} : i64
  vec.return %n
}

// -----
vec.function @f (%x: vector<8xi32>, %n: i64) {
  // expected-error @+1 {{vec.pin: the types differ}}
  %0 = vec.pin %x : vector<8xf32>
  vec.return %n
}

// -----
vec.function @f (%x: vector<8xf32>, %n: i64) {
  // expected-error @+1 {{vec.lookup: takes and gives i32}}
  %0 = vec.lookup %x {table = [1]} : vector<8xf32>
  vec.return %n
}

// -----
vec.function @f (%x: vector<8xi32>, %n: i64) {
  // expected-error @+1 {{vec.lookup: the table must hold integers}}
  %0 = vec.lookup %x {table = [0.5]} : vector<8xi32>
  vec.return %n
}
