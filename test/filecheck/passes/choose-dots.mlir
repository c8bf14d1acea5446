// RUN: vyrec-opt %s -p choose-dots | filecheck %s
// RUN: sed s/avx512-vnni/aarch64/ %s | vyrec-opt -p choose-dots | filecheck %s --check-prefix ARM
// RUN: vyrec-opt %s -p choose-dots,vectorise | filecheck %s --check-prefix CODE
// RUN: vyrec-opt %s -p vectorise | filecheck %s --check-prefix CODE
// RUN: vyrec-opt %s -p choose-dots | sed s/int8/bf16/ | not vyrec-opt -p vectorise 2>&1 | filecheck %s --check-prefix UNSUITED

// UNSUITED: a loop.dot of a8_32 and q4_0 in these layouts has no method 'bf16' on this target. Use one of int8, fma
builtin.module attributes {vyrec.target = "avx512-vnni"} {
  // CHECK-LABEL: @codes_meet_as_integers
  // CHECK: loop.dot {{.*}} method = "int8"
  // ARM: loop.dot {{.*}} method = "int8_mmla"
  // CODE-LABEL: @codes_meet_as_integers
  // CODE: vec.dot
  exec.kernel @codes_meet_as_integers (%a: !exec.buffer<[2, 32], a8_32>, %b: !exec.buffer<[16, 32], q4_0, panels [16, 4]>) {
    loop.grid[] () {
      %zero = alu.constant {value = 0} : index
      %depth = alu.constant {value = 32} : index
      %none = alu.constant {value = 0.0} : f32
      %rows = loop.range : !loop.block<2x1xindex>
      %columns = loop.range : !loop.block<1x16xindex>
      %0 = loop.broadcast %none : !loop.block<2x16xf32>
      %1 = loop.dot %0, %depth, %a[%rows, %zero], %b[%columns, %zero] {b_axis = 1} : !loop.block<2x16xf32>
    }
  }

  // CHECK-LABEL: @cached_values_meet_in_pairs
  // CHECK: loop.dot {{.*}} method = "int16_values"
  // ARM-LABEL: @cached_values_meet_in_pairs
  // ARM: loop.dot {{.*}} method = "fma_values"
  // CODE-LABEL: @cached_values_meet_in_pairs
  // CODE: kind = "scale_pairs"
  // CODE: kind = "widen_pairs"
  exec.kernel @cached_values_meet_in_pairs (%a: !exec.buffer<[2, 64], fixed16>, %b: !exec.buffer<[64, 64], kv_q8_0_64>) {
    loop.grid[] () {
      %zero = alu.constant {value = 0} : index
      %depth = alu.constant {value = 63} : index
      %none = alu.constant {value = 0.0} : f32
      %rows = loop.range : !loop.block<2x1xindex>
      %columns = loop.range : !loop.block<1x16xindex>
      %0 = loop.broadcast %none : !loop.block<2x16xf32>
      %1 = loop.dot %0, %depth, %a[%rows, %zero], %b[%zero, %columns] {b_axis = 0} : !loop.block<2x16xf32>
    }
  }

  // CHECK-LABEL: @a_given_method_stays
  // CHECK: loop.dot {{.*}} method = "fma"
  // CODE-LABEL: @a_given_method_stays
  // CODE-NOT: vec.dot
  exec.kernel @a_given_method_stays (%a: !exec.buffer<[2, 32], a8_32>, %b: !exec.buffer<[16, 32], q4_0, panels [16, 4]>) {
    loop.grid[] () {
      %zero = alu.constant {value = 0} : index
      %depth = alu.constant {value = 32} : index
      %none = alu.constant {value = 0.0} : f32
      %rows = loop.range : !loop.block<2x1xindex>
      %columns = loop.range : !loop.block<1x16xindex>
      %0 = loop.broadcast %none : !loop.block<2x16xf32>
      %1 = loop.dot %0, %depth, %a[%rows, %zero], %b[%columns, %zero] {b_axis = 1, method = "fma"} : !loop.block<2x16xf32>
    }
  }
}
