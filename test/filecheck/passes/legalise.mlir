// RUN: vyrec-opt %s -p legalise --split-input-file | filecheck %s

builtin.module attributes {vyrec.target = "avx2"} {
  // CHECK-LABEL: @functions_become_polynomials
  // CHECK-NOT: {{alu.(exp|sin|cos)}}
  // CHECK: alu.fma
  // CHECK-NOT: {{alu.(exp|sin|cos)}}
  // CHECK: alu.sqrt
  vec.function @functions_become_polynomials (%x: vector<8xf32>, %n: i64) {
    %0 = alu.exp %x : vector<8xf32>
    %1 = alu.sin %0 : vector<8xf32>
    %2 = alu.cos %1 : vector<8xf32>
    %3 = alu.sqrt %2 : vector<8xf32>
    vec.return %n
  }

  // CHECK-LABEL: @a_reduction_becomes_a_butterfly
  // CHECK-NEXT: vec.swap_lanes {{.*}} {distance = 4}
  // CHECK-NEXT: alu.max
  // CHECK-NEXT: vec.swap_lanes {{.*}} {distance = 2}
  // CHECK-NEXT: alu.max
  // CHECK-NEXT: vec.swap_lanes {{.*}} {distance = 1}
  // CHECK-NEXT: alu.max
  // CHECK-NEXT: vec.first_lane
  vec.function @a_reduction_becomes_a_butterfly (%x: vector<8xf32>, %n: i64) {
    %0 = vec.reduce %x {kind = "max"} : f32
    vec.return %n
  }

  // CHECK-LABEL: @a_cpu_divides_exactly
  // CHECK-NEXT: alu.exact_div %x, %y
  vec.function @a_cpu_divides_exactly (%x: f32, %y: f32, %n: i64) {
    %0 = alu.exact_div %x, %y : f32
    vec.return %n
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan"} {
  // CHECK-LABEL: @a_gpu_keeps_its_exp_and_div_but_not_its_sine
  // CHECK: alu.exp
  // CHECK-NEXT: alu.div
  // CHECK-NOT: alu.sin
  vec.function @a_gpu_keeps_its_exp_and_div_but_not_its_sine (%x: f32, %n: i64) {
    %0 = alu.exp %x : f32
    %1 = alu.div %0, %x : f32
    %2 = alu.sin %1 : f32
    vec.return %n
  }

  // CHECK-LABEL: @a_gpu_reduces_by_shuffles
  // CHECK: vec.swap_lanes %x {distance = 16}
  // CHECK: vec.swap_lanes {{.*}} {distance = 1}
  // CHECK-NEXT: alu.add
  // CHECK-NEXT: vec.first_lane
  vec.function @a_gpu_reduces_by_shuffles (%x: vector<32xf32>, %n: i64) {
    %0 = vec.reduce %x {kind = "add"} : f32
    vec.return %n
  }

  // CHECK-LABEL: @a_gpu_corrects_its_quotient_by_the_remainder
  // CHECK: %[[ROUGH:.*]] = alu.div %x, %y
  // CHECK-COUNT-4: alu.fma
  // CHECK: %[[ERROR:.*]] = alu.div %{{.*}}, %y
  // CHECK-NEXT: %[[BETTER:.*]] = alu.add %[[ROUGH]], %[[ERROR]]
  // CHECK-NEXT: alu.select %{{.*}}, %[[BETTER]], %[[ROUGH]]
  vec.function @a_gpu_corrects_its_quotient_by_the_remainder (%x: f32, %y: f32, %n: i64) {
    %0 = alu.exact_div %x, %y : f32
    vec.return %n
  }
}

// -----

builtin.module attributes {vyrec.target = "vulkan shared=16384"} {
  // CHECK-LABEL: @a_gpu_looks_up_in_shared_memory
  // CHECK: %[[TABLE:.*]] = vec.local {size = 128}
  // CHECK: vec.store %[[TABLE]],
  // CHECK: vec.system {kind = "barrier"}
  // CHECK: vec.load %[[TABLE]],
  // CHECK-NOT: vec.lookup
  vec.function @a_gpu_looks_up_in_shared_memory (%x: vector<32xi32>, %n: i64) {
    %0 = vec.lookup %x {table = [3, 1, 4, 1, 5]} : vector<32xi32>
    vec.return %n
  }

  // CHECK-LABEL: @a_table_without_room_is_selected_from
  // CHECK-NOT: vec.store
  // CHECK-COUNT-4: alu.select
  // CHECK-NOT: {{vec.lo(ad|okup)}}
  vec.function @a_table_without_room_is_selected_from (%x: vector<32xi32>, %n: i64) {
    %full = vec.local {size = 16384} : !vec.ptr
    %0 = vec.lookup %x {table = [3, 1, 4, 1, 5]} : vector<32xi32>
    vec.return %n
  }
}
