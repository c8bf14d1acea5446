// RUN: vyrec-opt %s -p canonicalize | filecheck %s

// CHECK-LABEL: @integers
// CHECK-NEXT: %[[SUM:.*]] = alu.constant {value = 42} : i64
// CHECK-NEXT: vec.return %[[SUM]]
vec.function @integers (%x: i64) {
  %six = alu.constant {value = 6} : i64
  %one = alu.constant {value = 1} : i64
  %seven = alu.add %six, %one : i64
  %product = alu.mul %six, %seven : i64
  %less = alu.compare %six, %seven {predicate = "lt"} : i1
  %chosen = alu.select %less, %product, %x : i64
  vec.return %chosen
}

// CHECK-LABEL: @narrow_integers_wrap
// CHECK-NEXT: alu.constant {value = 1073741824} : i32
// CHECK-NEXT: vec.return
vec.function @narrow_integers_wrap () {
  %most = alu.constant {value = 2147483647} : i32
  %one = alu.constant {value = 1} : i32
  %least = alu.add %most, %one : i32
  %half = alu.shr %least, %one : i32
  vec.return %half
}

// CHECK-LABEL: @identities
// CHECK-NEXT: vec.return %x
vec.function @identities (%x: i64) {
  %zero = alu.constant {value = 0} : i64
  %one = alu.constant {value = 1} : i64
  %a = alu.add %zero, %x : i64
  %b = alu.div %a, %one : i64
  vec.return %b
}

// CHECK-LABEL: @floats_round_as_float32
// CHECK-NEXT: %[[SUM:.*]] = alu.constant {value = 16777216.0} : vector<8xf32>
// CHECK-NEXT: vec.store %p, %i, %[[SUM]]
vec.function @floats_round_as_float32 (%p: !vec.ptr, %i: i64) {
  %large = alu.constant {value = 16777216.0} : f32
  %one = alu.constant {value = 1.0} : f32
  %sum = alu.add %large, %one : f32
  %all = vec.splat %sum : vector<8xf32>
  vec.store %p, %i, %all
  vec.return %i
}

// CHECK-LABEL: @what_must_stay
// CHECK: alu.add %x
// CHECK: alu.exp
// CHECK: alu.div
vec.function @what_must_stay (%p: !vec.ptr, %i: i64, %x: f32) {
  %none = alu.constant {value = 0.0} : f32
  %unsigned_zero = alu.add %x, %none : f32
  vec.store %p, %i, %unsigned_zero
  %approximate = alu.exp %none : f32
  vec.store %p, %i, %approximate
  %zero = alu.constant {value = 0} : i64
  %undefined = alu.div %zero, %zero : i64
  vec.return %undefined
}
