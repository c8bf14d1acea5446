// RUN: vyrec-opt %s -p prefetch-inputs | filecheck %s
// RUN: vyrec-opt %s -p prefetch-inputs,prefetch-inputs | filecheck %s
!row = !exec.buffer<[256], f32>

builtin.module attributes {vyrec.target = "cuda"} {
  exec.program @p {inputs = ["given"], outputs = ["y"]} (%given: !row, %y: !row) {
    %h = exec.alloc {offset = 0} : !row
    exec.dispatch @few[%given][%h]
    exec.barrier
    exec.dispatch @many[%h, %given][%y]
  }

  // CHECK-LABEL: vec.function @few
  // CHECK-NOT: simt.prefetch
  vec.function @few {role = "kernel"} (%fixed: !vec.ptr, %result: !vec.ptr) {
    %one = alu.constant {value = 1} : i32
    %zero = alu.constant {value = 0} : i64
    simt.await_inputs
    %x = vec.load %result, %zero : i32
    vec.store %result, %zero, %x {plus = 4}
    vec.return %one
  }

  // Neighbours share a prefetch. Weights get none, nor does a load whose address comes from an input.
  // CHECK-LABEL: vec.function @many
  // CHECK: %at = alu.add
  // CHECK-NEXT: simt.await_inputs
  // CHECK-NEXT: simt.prefetch %input, %at {size = 136, level = 1}
  // CHECK-NEXT: simt.prefetch %input, %at {plus = 512, size = 4, level = 1}
  // CHECK-NOT: simt.prefetch
  vec.function @many {role = "kernel"} (%input: !vec.ptr, %fixed: !vec.ptr, %result: !vec.ptr) {
    %one = alu.constant {value = 1} : i32
    %eight = alu.constant {value = 8} : i64
    simt.await_inputs
    %at = alu.add %eight, %eight : i64
    %row = vec.load %input, %at : vector<32xf32>
    %next = vec.load %input, %at {plus = 132} : i32
    %far = vec.load %input, %at {plus = 512} : i32
    %weight = vec.load %fixed, %at : i32
    %chosen = vec.load %input, %next : i32
    vec.return %one
  }
}
