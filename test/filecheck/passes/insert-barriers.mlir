// RUN: vyrec-opt %s -p insert-barriers | filecheck %s

builtin.module attributes {vyrec.target = "vulkan"} {
  // CHECK-LABEL: @write_then_read
  // CHECK:      vec.store
  // CHECK-NEXT: vec.store
  // CHECK-NEXT: vec.load %global
  // CHECK-NEXT: vec.system {kind = "barrier"}
  // CHECK-NEXT: vec.load %shared
  // CHECK-NEXT: vec.load %shared
  vec.function @write_then_read {role = "kernel"} (%global : !vec.ptr, %n : i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    vec.store %shared, %n, %n
    vec.store %shared, %n, %n {plus = 4}
    %0 = vec.load %global, %n : i32
    %1 = vec.load %shared, %n : i32
    %2 = vec.load %shared, %n {plus = 4} : i32
    vec.return %n
  }

  // A store must also wait for the loads of the iteration before.
  // CHECK-LABEL: @loop
  // CHECK:      scf.for
  // CHECK-NEXT: vec.system {kind = "barrier"}
  // CHECK-NEXT: vec.store
  // CHECK-NEXT: vec.system {kind = "barrier"}
  // CHECK-NEXT: vec.load
  vec.function @loop {role = "kernel"} (%n : i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    scf.for %i = %n to %n step %n : i32 {
      vec.store %shared, %i, %n
      %0 = vec.load %shared, %n : i32
    }
    vec.return %n
  }

  // Some subgroups may skip the branch, so the barrier stands outside it.
  // CHECK-LABEL: @branch
  // CHECK:      vec.system {kind = "barrier"}
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: vec.store
  vec.function @branch {role = "kernel"} (%n : i32, %first : i1) {
    %shared = vec.local {size = 64} : !vec.ptr
    %0 = vec.load %shared, %n : i32
    scf.if %first {
      vec.store %shared, %n, %0
    }
    vec.return %n
  }
}
