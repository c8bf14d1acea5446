// RUN: vyrec-opt %s -p licm | filecheck %s

// CHECK-LABEL: @only_invariant_arithmetic_moves
// CHECK-NEXT: %square = alu.mul
// CHECK-NEXT: %spread = vec.splat
// CHECK-NEXT: scf.for
// CHECK-NEXT: %varying = alu.add
// CHECK-NEXT: %loaded = vec.load
// CHECK-NEXT: %ticket = vec.atomic
// CHECK-NEXT: vec.store
vec.function @only_invariant_arithmetic_moves (%p: !vec.ptr, %first: i64, %n: i64, %step: i64, %x: f32) {
  scf.for %i = %first to %n step %step : i64 {
    %varying = alu.add %i, %n : i64
    %square = alu.mul %x, %x : f32
    %loaded = vec.load %p, %n : f32
    %spread = vec.splat %square : vector<8xf32>
    %ticket = vec.atomic %p, %n[] {kind = "load"} : i64
    vec.store %p, %n, %spread
  }
  vec.return %n
}

// CHECK-LABEL: @each_goes_as_far_as_it_can
// CHECK-NEXT: %fixed = alu.mul
// CHECK-NEXT: %chosen = scf.if
// CHECK: scf.for %i
// CHECK-NEXT: %by_row = alu.add
// CHECK-NEXT: scf.for %j
// CHECK-NEXT: %by_column = scf.if
vec.function @each_goes_as_far_as_it_can (%first: i64, %n: i64, %step: i64, %flag: i1) {
  scf.for %i = %first to %n step %step : i64 {
    scf.for %j = %first to %n step %step : i64 {
      %fixed = alu.mul %n, %n : i64
      %by_row = alu.add %i, %fixed : i64
      %chosen = scf.if %flag -> (i64) { scf.yield %fixed : i64 } else { scf.yield %n : i64 }
      %by_column = scf.if %flag -> (i64) { scf.yield %j : i64 } else { scf.yield %n : i64 }
    }
  }
  vec.return %n
}

// The loop may be there to keep a divisor of 0 away.
// CHECK-LABEL: @a_division_stays_unless_it_cannot_trap
// CHECK: %half = alu.div
// CHECK-NEXT: %ratio = alu.div
// CHECK-NEXT: scf.for
// CHECK-NEXT: %quotient = alu.div
// CHECK-NEXT: %rest = alu.rem
vec.function @a_division_stays_unless_it_cannot_trap (%first: i64, %n: i64, %step: i64, %x: f32) {
  %two = alu.constant {value = 2} : i64
  scf.for %i = %first to %n step %step : i64 {
    %quotient = alu.div %step, %n : i64
    %half = alu.div %n, %two : i64
    %rest = alu.rem %step, %n : i64
    %ratio = alu.div %x, %x : f32
  }
  vec.return %n
}
