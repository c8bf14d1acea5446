// RUN: vyrec-opt %s -p hoist-loads | filecheck %s
// RUN: sed s/vulkan/avx2/ %s | vyrec-opt -p hoist-loads | filecheck %s --check-prefix CPU

// CPU-LABEL: @a_load_takes_its_address_along
// CPU: "barrier"
// CPU: vec.load %device
builtin.module attributes {vyrec.target = "vulkan"} {
  // CHECK-LABEL: @a_load_takes_its_address_along
  // CHECK-NEXT: %at = alu.add
  // CHECK-NEXT: vec.load %device, %at
  // CHECK: "barrier"
  // CHECK-NEXT: vec.load %shared
  vec.function @a_load_takes_its_address_along {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    vec.store %shared, %n, %n
    vec.system {kind = "barrier"}
    %0 = vec.load %shared, %n : i32
    %at = alu.add %n, %n : i32
    %1 = vec.load %device, %at : i32
    vec.return %n
  }

  // CHECK-LABEL: @an_address_from_shared_memory_must_wait
  // CHECK: "barrier"
  // CHECK-NEXT: %at = vec.load %shared
  // CHECK-NEXT: vec.load %device, %at
  vec.function @an_address_from_shared_memory_must_wait {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    vec.system {kind = "barrier"}
    %at = vec.load %shared, %n : i32
    %0 = vec.load %device, %at : i32
    vec.return %n
  }

  // CHECK-LABEL: @a_store_is_not_crossed
  // CHECK-NEXT: vec.store %device
  // CHECK-NEXT: vec.load %device
  // CHECK-NEXT: "barrier"
  vec.function @a_store_is_not_crossed {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    vec.store %device, %n, %n
    vec.system {kind = "barrier"}
    %0 = vec.load %device, %n : i32
    vec.return %n
  }

  // CHECK-LABEL: @loops_are_neither_left_nor_crossed
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: %inside = vec.load
  // CHECK-NEXT: "barrier"
  // CHECK-NEXT: }
  // CHECK-NEXT: %after = vec.load
  vec.function @loops_are_neither_left_nor_crossed {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    scf.for %i = %n to %n step %n : i32 {
      vec.system {kind = "barrier"}
      %inside = vec.load %device, %n : i32
    }
    %after = vec.load %device, %n : i32
    vec.return %n
  }

  // CHECK-LABEL: @two_barriers_are_crossed_outside_loops
  // CHECK-NEXT: "barrier"
  // CHECK-NEXT: vec.load
  vec.function @two_barriers_are_crossed_outside_loops {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    vec.system {kind = "barrier"}
    vec.system {kind = "barrier"}
    vec.system {kind = "barrier"}
    %0 = vec.load %device, %n : i32
    vec.return %n
  }

  // CHECK-LABEL: @six_are_crossed_in_a_loop
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: "barrier"
  // CHECK-NEXT: vec.load
  vec.function @six_are_crossed_in_a_loop {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    scf.for %i = %n to %n step %n : i32 {
      vec.system {kind = "barrier"}
      vec.system {kind = "barrier"}
      vec.system {kind = "barrier"}
      vec.system {kind = "barrier"}
      vec.system {kind = "barrier"}
      vec.system {kind = "barrier"}
      vec.system {kind = "barrier"}
      %0 = vec.load %device, %n : i32
    }
    vec.return %n
  }
}
