// RUN: vyrec compile %s --emit ptx | filecheck %s --check-prefixes CHECK,AMPERE
// RUN: sed s/sm=86/sm=90/ %s | vyrec-opt -o %t.mlir
// RUN: vyrec compile %t.mlir --emit ptx | filecheck %s --check-prefixes CHECK,HOPPER

builtin.module attributes {vyrec.target = "cuda sm=86", vyrec.stage = "vec"} {
  // Only from Hopper on may a kernel start before its inputs are ready.
  // AMPERE: .target sm_80
  // HOPPER: .target sm_90
  // CHECK: .visible .entry vyrec_frame(
  // CHECK: .maxntid 96
  // CHECK: %ctaid.x
  // AMPERE-NOT: griddepcontrol
  // HOPPER: griddepcontrol.wait
  // CHECK: st.global
  vec.function @frame {role = "kernel", sizes = ["n"], subgroups = 3} (%x: !vec.ptr, %n: i32) {
    %task = vec.system {kind = "task"} : i32
    simt.await_inputs
    vec.store %x, %n, %task
    vec.return %n
  }

  // CHECK: .visible .entry vyrec_copy_and_multiply(
  // CHECK: cp.async.cg.shared.global
  // CHECK: cp.async.wait_all
  // CHECK: bar.sync
  // CHECK-DAG: ldmatrix.sync.aligned.m8n8.x4.shared.b16
  // CHECK-DAG: prmt.b32
  // CHECK-COUNT-2: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
  // CHECK-NOT: mma.sync
  vec.function @copy_and_multiply {role = "kernel"} (%x: !vec.ptr, %n: i32, %far: i64) {
    %shared = vec.local {size = 1024, unit = 16} : !vec.ptr
    %zero = alu.constant {value = 0} : i32
    %spread = vec.load %x, %n : vector<32xi32>
    simt.copy %shared, %zero, %spread, %x, %far, %spread
    simt.await_copies %shared, %zero
    vec.system {kind = "barrier"}
    %a = matrix.load %shared, %zero {stride = 32} : !matrix.tile<a, 16, 16>
    %other = vec.load %x, %far : vector<32xi32>
    %word = simt.permute %spread, %other, %spread : vector<32xi32>
    %b = matrix.pack[%word, %word, %word, %word] : !matrix.tile<b, 16, 16>
    %none = matrix.zero : !matrix.tile<sum, 16, 16>
    %sum = matrix.fma %a, %b, %none : !matrix.tile<sum, 16, 16>
    matrix.store %shared, %zero, %sum {stride = 64}
    vec.return %n
  }

  // CHECK: .visible .entry vyrec_counter(
  // CHECK: ld.acquire.gpu.global.u32
  // CHECK: bar.sync {{.*}}, 64;
  // CHECK: red.release.gpu.global.add.u32
  vec.function @counter {role = "kernel", subgroups = 2} (%x: !vec.ptr, %n: i32) {
    %spread = vec.load %x, %n : vector<32xi32>
    %counts = simt.acquire %x, %n, %spread : vector<32xi32>
    %count = vec.reduce %counts {kind = "max"} : i32
    simt.barrier %count {subgroups = 2}
    simt.release %x, %n
    vec.return %n
  }
}
