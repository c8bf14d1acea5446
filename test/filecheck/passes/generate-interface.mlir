// RUN: vyrec-opt %s -p 'generate-workers,generate-interface{prefix=tiny}' --split-input-file --verify-diagnostics | filecheck %s
// RUN: sed s/avx2/amx/ %s | vyrec-opt -p 'generate-workers,generate-interface{prefix=tiny}' --split-input-file --verify-diagnostics | filecheck %s --check-prefix AMX
!t = !exec.buffer<[tokens], u32>
!p = !exec.buffer<[page_entries], u32>
!r = !exec.buffer<[outputs], u32>
!l = !exec.buffer<[outputs, 77], f32>

// The runtime's entries are no longer exported.
// CHECK: vec.function @vyrec_run (
// CHECK: vec.function @vyrec_join (

// The check runs on any CPU, and reads XCR0 only where CPUID says that it can.
// CHECK-LABEL: vec.function @tiny_check_cpu {role = "entry", baseline = true}
// CHECK: vec.probe {kind = "cpuid", at = [1, 0, 2]}
// CHECK: scf.if
// CHECK: vec.probe {kind = "cpuid", at = [7, 0, 1]}
// CHECK: scf.if
// CHECK: vec.probe {kind = "xcr0"}
// CHECK-NOT: request_tiles
// AMX: vec.probe {kind = "cpuid", at = [7, 0, 3]}
// AMX: vec.probe {kind = "xcr0"}
// AMX: scf.if
// AMX: vec.probe {kind = "request_tiles"}

// CHECK-LABEL: vec.function @tiny_init {role = "entry", baseline = true}
// CHECK: vec.call @tiny_check_cpu

// Tokens are held to the program's limit, and a prompt is cut into steps.
// CHECK-LABEL: vec.function @tiny_feed_outputs {role = "entry", baseline = true}
// CHECK: %[[LIMIT:.*]] = alu.constant {value = 70}
// CHECK: alu.compare %{{.*}}, %[[LIMIT]] {predicate = "lt"}
// CHECK: scf.while
// CHECK: vec.call @vyrec_one_step
// CHECK-LABEL: vec.function @tiny_feed {role = "entry", baseline = true}
// CHECK: vec.call @tiny_feed_outputs
// CHECK-LABEL: vec.function @tiny_help {role = "entry"}
builtin.module attributes {vyrec.target = "avx2", vyrec.context = "100"} {
  exec.program @step {inputs = ["tokens", "positions", "tables", "pages", "rows"], outputs = ["logits"],
      bounds = [["tokens", 8], ["outputs", 8], ["page_entries", 99]], index_limits = [["tokens", 70]]}
      (%tokens: !t, %positions: !t, %tables: !t, %pages: !p, %rows: !r, %logits: !l) {}
}

// -----
// expected-error @below {{a C interface needs a whole model}}
builtin.module attributes {vyrec.target = "avx2"} {
  exec.program @p {inputs = [], outputs = []} () {}
}
