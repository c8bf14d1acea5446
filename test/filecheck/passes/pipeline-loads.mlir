// RUN: vyrec-opt %s -p pipeline-loads | filecheck %s
// RUN: sed s/vulkan/avx2/ %s | vyrec-opt -p pipeline-loads | filecheck %s --check-prefix CPU

// CPU: @an_iteration_loads_for_the_next
// CPU-NOT: iter_args
builtin.module attributes {vyrec.target = "vulkan"} {
  // The last iteration loads its own data again, so nothing is read past the end.
  // CHECK-LABEL: @an_iteration_loads_for_the_next
  // CHECK: %[[FIRST:.*]] = vec.load %device, %zero
  // CHECK-NEXT: scf.for {{.*}} iter_args(%[[NOW:.*]] = %[[FIRST]])
  // CHECK-NEXT: %[[NEXT:.*]] = alu.add %i, %one
  // CHECK-NEXT: %[[LAST:.*]] = alu.sub %four, %one
  // CHECK-NEXT: %[[AHEAD:.*]] = alu.min %[[NEXT]], %[[LAST]]
  // CHECK-NEXT: vec.store %shared, %n, %[[NOW]]
  // CHECK-NEXT: %[[LATER:.*]] = vec.load %device, %[[AHEAD]]
  // CHECK-NEXT: "barrier"
  // CHECK-NEXT: scf.yield %[[LATER]]
  vec.function @an_iteration_loads_for_the_next {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    %zero = alu.constant {value = 0} : i32
    %one = alu.constant {value = 1} : i32
    %four = alu.constant {value = 4} : i32
    scf.for %i = %zero to %four step %one : i32 {
      %x = vec.load %device, %i : i32
      vec.store %shared, %n, %x
      vec.system {kind = "barrier"}
    }
    vec.return %n
  }

  // CHECK-LABEL: @a_loop_without_barriers_stays
  // CHECK-NOT: vec.load
  // CHECK: scf.for
  vec.function @a_loop_without_barriers_stays {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    %zero = alu.constant {value = 0} : i32
    %one = alu.constant {value = 1} : i32
    %four = alu.constant {value = 4} : i32
    scf.for %i = %zero to %four step %one : i32 {
      %x = vec.load %device, %i : i32
      vec.store %shared, %n, %x
    }
    vec.return %n
  }

  // CHECK-LABEL: @a_loop_that_may_not_run_stays
  // CHECK-NOT: vec.load
  // CHECK: scf.for
  vec.function @a_loop_that_may_not_run_stays {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    %zero = alu.constant {value = 0} : i32
    %one = alu.constant {value = 1} : i32
    scf.for %i = %zero to %n step %one : i32 {
      %x = vec.load %device, %i : i32
      vec.store %shared, %n, %x
      vec.system {kind = "barrier"}
    }
    vec.return %n
  }

  // CHECK-LABEL: @a_loop_that_writes_the_device_stays
  // CHECK-NOT: vec.load
  // CHECK: scf.for
  vec.function @a_loop_that_writes_the_device_stays {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    %zero = alu.constant {value = 0} : i32
    %one = alu.constant {value = 1} : i32
    %four = alu.constant {value = 4} : i32
    scf.for %i = %zero to %four step %one : i32 {
      %x = vec.load %device, %i : i32
      vec.store %device, %n, %x
      vec.system {kind = "barrier"}
    }
    vec.return %n
  }

  // CHECK-LABEL: @an_address_from_shared_memory_must_wait
  // CHECK-NOT: vec.load
  // CHECK: scf.for
  vec.function @an_address_from_shared_memory_must_wait {role = "kernel"} (%device: !vec.ptr, %n: i32) {
    %shared = vec.local {size = 64} : !vec.ptr
    %zero = alu.constant {value = 0} : i32
    %one = alu.constant {value = 1} : i32
    %four = alu.constant {value = 4} : i32
    scf.for %i = %zero to %four step %one : i32 {
      %at = vec.load %shared, %i : i32
      %x = vec.load %device, %at : i32
      vec.store %shared, %n, %x
      vec.system {kind = "barrier"}
    }
    vec.return %n
  }
}
