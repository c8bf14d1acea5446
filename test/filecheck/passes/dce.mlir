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
