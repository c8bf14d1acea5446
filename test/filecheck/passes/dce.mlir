// RUN: vyrec-opt %s -p dce | filecheck %s

// CHECK-LABEL: @only_effects_stay
// CHECK-NEXT: vec.prefetch
// CHECK-NEXT: %ticket = vec.atomic
// CHECK-NEXT: vec.system
// CHECK-NEXT: %called = vec.call
// CHECK-NEXT: vec.store
// CHECK-NEXT: vec.return
vec.function @only_effects_stay (%p: !vec.ptr, %n: i64) {
  %loaded = vec.load %p, %n : f32
  %square = alu.mul %loaded, %loaded : f32
  %spread = vec.splat %square : vector<8xf32>
  vec.prefetch %p, %n
  %ticket = vec.atomic %p, %n[%n] {kind = "add"} : i64
  vec.system {kind = "pause"}
  %called = vec.call @only_effects_stay[%p, %n] : i64
  vec.store %p, %n, %n
  vec.return %n
}

// CHECK-LABEL: @a_loop_stays_only_for_its_effects
// CHECK-NEXT: scf.for %j
// CHECK-NEXT: vec.store
// CHECK-NEXT: }
// CHECK-NEXT: vec.return
vec.function @a_loop_stays_only_for_its_effects (%p: !vec.ptr, %first: i64, %n: i64, %step: i64) {
  %twice = alu.add %n, %n : i64
  scf.for %i = %first to %twice step %step : i64 {
    %loaded = vec.load %p, %i : f32
  }
  scf.for %j = %first to %n step %step : i64 {
    %unused = alu.mul %j, %j : i64
    vec.store %p, %j, %j
  }
  vec.return %n
}
