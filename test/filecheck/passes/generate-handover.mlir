// RUN: vyrec-opt %s -p generate-handover,generate-handover,generate-persistent-kernel | filecheck %s
// RUN: sed 's/1, 8]]/9, 64]]/' %s | vyrec-opt -p generate-handover | filecheck %s --check-prefix LARGE
!rows = !exec.buffer<[n, 64], f32>

// The flag follows the data, and the wait for the answer has a deadline.
// CHECK: vec.function @host_send
// CHECK: vec.store_words
// CHECK: vec.system {kind = "barrier"}
// CHECK: simt.signal
// CHECK: vec.function @host_receive
// CHECK: simt.acquire {{.*}}from_host = true
// CHECK: vec.system {kind = "clock"}
// CHECK: simt.signal
// CHECK: vec.system {kind = "barrier"}
// CHECK: vec.load_words
// CHECK: vec.function @persistent {{.*}}"host_send"{{.*}}"host_receive"

// LARGE-NOT: host_send
builtin.module attributes {vyrec.target = "cuda"} {
  exec.program @p {inputs = ["x"], outputs = ["y"], bounds = [["n", 64]]} (%x: !rows, %y: !rows) {
    exec.dispatch @q[%x][%y] {when = [["n", 1, 8]], host_rows = 64}
  }
  builtin.module @host attributes {vyrec.target = "avx2"} {
    exec.program @q {inputs = ["x"], outputs = ["y"], bounds = [["n", 64]]} (%x: !rows, %y: !rows) {}
  }
}
