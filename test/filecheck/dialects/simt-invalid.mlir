// RUN: vyrec-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: simt.copy %shared, %n, %words, %x, %far, %words filled %mask
// CHECK: simt.permute %words, %words, %words
// CHECK: simt.barrier %n {subgroups = 2}
vec.function @valid (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %mask: vector<32xi1>) {
  %shared = simt.shared %n : !vec.ptr
  simt.prefetch %x, %n {size = 65536}
  simt.await_inputs
  simt.copy %shared, %n, %words, %x, %far, %words filled %mask
  simt.await_copies %shared, %n
  %0 = simt.permute %words, %words, %words : vector<32xi32>
  simt.barrier %n {subgroups = 2}
  %1 = simt.acquire %x, %n, %words : vector<32xi32>
  simt.release %x, %n
  simt.trap
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  // expected-error @+1 {{simt.copy: it copies from device to shared memory}}
  simt.copy %x, %n, %words, %x, %far, %words
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  %shared = vec.local {size = 512} : !vec.ptr
  // expected-error @+1 {{simt.copy: it copies from device to shared memory}}
  simt.copy %shared, %n, %words, %shared, %far, %words
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  %shared = vec.local {size = 512} : !vec.ptr
  // expected-error @+1 {{simt.copy: both spreads have an i32 for each lane, or the source's an i64}}
  simt.copy %shared, %n, %words, %x, %far, %floats
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  %shared = vec.local {size = 512} : !vec.ptr
  // expected-error @+1 {{simt.copy: filled has an i1 for each lane}}
  simt.copy %shared, %n, %words, %x, %far, %words filled %words
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  // expected-error @+1 {{simt.prefetch: the size must be from 1 to 65,536}}
  simt.prefetch %x, %n {size = 0}
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  // expected-error @+1 {{simt.prefetch: the size must be from 1 to 65,536}}
  simt.prefetch %x, %n {size = 65537}
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  %shared = vec.local {size = 512} : !vec.ptr
  // expected-error @+1 {{simt.prefetch: it reads device memory}}
  simt.prefetch %shared, %n {size = 128}
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  // expected-error @+1 {{simt.permute: all four are vectors of i32}}
  %0 = simt.permute %words, %floats, %words : vector<32xi32>
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  // expected-error @+1 {{simt.barrier: it takes one subgroup or more}}
  simt.barrier %n {subgroups = 0}
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  %shared = vec.local {size = 512} : !vec.ptr
  // expected-error @+1 {{simt.acquire: a counter lies in device memory}}
  %0 = simt.acquire %shared, %n, %words : vector<32xi32>
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32, %far: i64, %words: vector<32xi32>, %floats: vector<32xf32>) {
  %shared = vec.local {size = 512} : !vec.ptr
  // expected-error @+1 {{simt.release: a counter lies in device memory}}
  simt.release %shared, %n
  vec.return %n
}

// -----
vec.function @f (%x: !vec.ptr, %n: i32) {
  // expected-error @+1 {{simt.await_inputs: only lists arguments}}
  simt.await_inputs {only = [-1]}
  vec.return %n
}

// -----
vec.function @f (%p: !vec.ptr, %n: i64) {
  // expected-error @+1 {{simt.prefetch: the level is 1 or 2}}
  simt.prefetch %p, %n {size = 64, level = 3}
  vec.return %n
}
