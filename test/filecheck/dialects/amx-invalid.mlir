// RUN: vyrec-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: amx.load %x, %n {tile = 7, stride = 64}
vec.function @valid (%x: !vec.ptr, %n: i64) {
  amx.load %x, %n {tile = 7, stride = 64}
  vec.return %n
}

// -----
// expected-error @below {{takes up to 8 shapes of up to [16, 64]}}
amx.configure {shapes = [[17, 64]]}

// -----
// expected-error @below {{tiles have the numbers 0 to 7}}
amx.zero {tile = 8}

// -----
// expected-error @below {{takes three different tiles from 0 to 7}}
amx.dot {tile = 0, a = 1, b = 1, kind = "int8"}

// -----
// expected-error @below {{the kind must be one of int8, bf16}}
amx.dot {tile = 0, a = 1, b = 2, kind = "fp16"}
