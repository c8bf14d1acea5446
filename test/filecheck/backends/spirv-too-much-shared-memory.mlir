// RUN: not vyrec compile %s --emit spirv 2>&1 | filecheck %s

// CHECK: @f: the schedule needs 20,000 bytes of shared memory, but the device has 16,384
builtin.module attributes {vyrec.target = "vulkan shared=16384", vyrec.stage = "vec"} {
  vec.function @f {role = "kernel"} (%n: i32) {
    %0 = vec.local {size = 10000} : !vec.ptr
    %1 = vec.local {size = 10000} : !vec.ptr
    vec.return %n
  }
}
