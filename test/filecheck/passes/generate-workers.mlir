// RUN: vyrec-opt %s -p generate-workers,generate-workers --split-input-file --verify-diagnostics | filecheck %s
!b = !exec.buffer<[4], f32>

// CHECK-LABEL: vec.function @vyrec_call_kernel
// CHECK: vec.call @first
// CHECK: vec.call @second
// CHECK-LABEL: vec.function @vyrec_run {role = "entry"}
// Each row is a kernel, its waits, its length in bytes, where its conditions start, a slot and an offset for each buffer
// and size, and its streams. All wait for the oldest row of the window, which is bit 31.
// CHECK: vec.table {values = [1, 2147483648, 96, 96, 3, 0, 4, 0, 0, 0, 0, 0, 0, 2147483648, 80, 80, 0, 128, 2, 64, 2, 1, -1]}
// CHECK-LABEL: vec.function @vyrec_help {role = "entry"}
// A second run of the pass adds nothing.
// CHECK-NOT: vec.function
// CHECK: -----
builtin.module attributes {vyrec.target = "avx2"} {
  vec.function @first {role = "kernel"} attributes {streams = #setting.items<[2, 64, 2, [0]]>} (%x: !vec.ptr, %begin: i64, %end: i64) {
    vec.return %end
  }
  vec.function @second {role = "kernel", sizes = ["n"]} (%x: !vec.ptr, %n: i64, %begin: i64, %end: i64) {
    vec.return %n
  }
  exec.program @p {inputs = ["x"], outputs = [], bounds = [["n", 9]]} (%x: !b) {
    %scratch = exec.alloc {offset = 128} : !b
    exec.dispatch @second[%x][]
    exec.barrier
    exec.dispatch @first[][%scratch]
  }
}

// -----
// A row waits for the earlier ones whose memory it shares, and passes the barrier of the others.
// CHECK: vec.table {values = [
// CHECK-SAME: 0, 2147483648, 96, 96, 3, 0, 0, 0, 0, 0, 0, 0,
// CHECK-SAME: 0, 2147483648, 96, 96, 3, 0, 0, 64, 0, 0, 0, 0,
// It reads what the first wrote.
// CHECK-SAME: 0, 2147483650, 96, 96, 0, 0, 4, 0, 0, 0, 0, 0,
// It overwrites half of what the first wrote and the third read.
// CHECK-SAME: 0, 2147483653, 96, 96, 3, 0, 0, 8, 0, 0, 0, 0, -1]}
// CHECK: -----
!b = !exec.buffer<[4], f32>
vec.function @k {role = "kernel"} (%x: !vec.ptr, %y: !vec.ptr, %begin: i64, %end: i64) {
  vec.return %end
}
exec.program @p {inputs = ["x"], outputs = ["y"]} (%x: !b, %y: !b) {
  %a = exec.alloc {offset = 0} : !b
  %b = exec.alloc {offset = 64} : !b
  %c = exec.alloc {offset = 8} : !b
  exec.dispatch @k[%x][%a]
  exec.barrier
  exec.dispatch @k[%x][%b]
  exec.barrier
  exec.dispatch @k[%a][%y]
  exec.barrier
  exec.dispatch @k[%x][%c]
}

// -----
vec.function @k {role = "kernel"} (%x: !vec.ptr, %begin: i64, %end: i64) {
  vec.return %end
}
exec.program @p {inputs = [], outputs = []} () {
  %scratch = exec.alloc : !exec.buffer<[4], f32>
  // expected-error @+1 {{@p: a buffer has no offset; run plan-memory first}}
  exec.dispatch @k[][%scratch]
}

// -----
vec.function @k {role = "kernel"} (%x: !vec.ptr, %begin: i64, %end: i64) {
  vec.return %end
}
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{exec.dispatch: @k takes 1 buffers, not 0}}
  exec.dispatch @k[][]
}

// -----
vec.function @k {role = "kernel", sizes = ["n"]} (%n: i64, %begin: i64, %end: i64) {
  vec.return %n
}
exec.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{@p: @k needs the size 'n', which is not in `bounds`}}
  exec.dispatch @k[][]
}

// -----
// CHECK: vyrec.target = "vulkan"
// CHECK-NOT: vec.function
builtin.module attributes {vyrec.target = "vulkan"} {
  exec.program @p {inputs = [], outputs = []} () {}
}
