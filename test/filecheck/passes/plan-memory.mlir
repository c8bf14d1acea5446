// RUN: vyrec-opt %s -p plan-memory --split-input-file --verify-diagnostics | filecheck %s
!b = !exec.buffer<[tokens, 5], f32>
exec.kernel @k (%in: !b, %out: !b) {}

// Five rows take 100 bytes, which round up to 128.
// CHECK-LABEL: @memory_is_reused_after_a_barrier
// CHECK-NEXT: %a = exec.alloc {offset = 0}
// CHECK-NEXT: %b = exec.alloc {offset = 128}
// CHECK-NEXT: %c = exec.alloc {offset = 0}
exec.program @memory_is_reused_after_a_barrier {inputs = ["x"], outputs = [], bounds = [["tokens", 5]]} (%x: !b) {
  %a = exec.alloc : !b
  %b = exec.alloc : !b
  %c = exec.alloc : !b
  exec.dispatch @k[%x][%a]
  exec.barrier
  exec.dispatch @k[%a][%b]
  exec.barrier
  exec.dispatch @k[%b][%c]
}

// CHECK-LABEL: @not_in_the_phase_of_a_last_read_through_a_view
// CHECK-NEXT: %a = exec.alloc {offset = 0}
// CHECK-NEXT: %b = exec.alloc {offset = 128}
exec.program @not_in_the_phase_of_a_last_read_through_a_view {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 5]]} (%x: !b, %y: !b) {
  %a = exec.alloc : !b
  %b = exec.alloc : !b
  %view = exec.view %a : !b
  exec.dispatch @k[%x][%a]
  exec.barrier
  exec.dispatch @k[%view][%y]
  exec.dispatch @k[%x][%b]
}

// A panel's spare rows count: 16 rows of 34 bytes round up to 576.
// CHECK-LABEL: @weights_follow_one_another
// CHECK-NEXT: exec.constant {offset = 0,
// CHECK-NEXT: exec.weight {{.*}}offset = 64}
// CHECK-NEXT: exec.constant {offset = 640,
exec.program @weights_follow_one_another {inputs = [], outputs = []} () {
  %0 = exec.constant {values = [1.0]} : !exec.buffer<[1], f32>
  %1 = exec.weight {source = "w", stored = !nn.tensor<[3, 32], q8_0>} : !exec.buffer<[3, 32], q8_0, panels [16, 4]>
  %2 = exec.constant {values = [2.0]} : !exec.buffer<[1], f32>
}

// -----
exec.program @unbounded {inputs = [], outputs = []} () {
  // expected-error @+1 {{@unbounded: exec.alloc needs a limit for 'tokens'. Add it to `bounds`.}}
  %0 = exec.alloc : !exec.buffer<[tokens], f32>
}

// -----
!w = !exec.buffer<[4, 16], f32>
!stored = !nn.tensor<[4, 16], f32>

// The step's weights come first, and another program finds those that it shares there.
// CHECK-LABEL: @draft
// CHECK-NEXT: %own = exec.weight {{.*}}offset = 512
// CHECK-NEXT: %head = exec.weight {{.*}}offset = 256
exec.program @draft {inputs = [], outputs = []} () {
  %own = exec.weight {source = "own", stored = !stored} : !w
  %head = exec.weight {source = "head", stored = !stored} : !w
}
// CHECK-LABEL: @step
// CHECK-NEXT: %first = exec.weight {{.*}}offset = 0
// CHECK-NEXT: %head = exec.weight {{.*}}offset = 256
exec.program @step {inputs = [], outputs = []} () {
  %first = exec.weight {source = "first", stored = !stored} : !w
  %head = exec.weight {source = "head", stored = !stored} : !w
}

// -----
!b = !exec.buffer<[tokens, 5], f32>

// In a persistent kernel, the writer of %c would have to wait for the readers of %a.
// CHECK-LABEL: @a_small_batch_on_cuda_leaves_slack
// CHECK-NEXT: %a = exec.alloc {offset = 0}
// CHECK-NEXT: %b = exec.alloc {offset = 128}
// CHECK-NEXT: %c = exec.alloc {offset = 256}
builtin.module attributes {vyrec.target = "cuda"} {
  exec.kernel @k (%in: !b, %out: !b) {}
  exec.program @a_small_batch_on_cuda_leaves_slack {inputs = ["x"], outputs = [], bounds = [["tokens", 5]]} (%x: !b) {
    %a = exec.alloc : !b
    %b = exec.alloc : !b
    %c = exec.alloc : !b
    exec.dispatch @k[%x][%a] {when = [["tokens", 1, 5]]}
    exec.barrier
    exec.dispatch @k[%a][%b] {when = [["tokens", 1, 5]]}
    exec.barrier
    exec.dispatch @k[%b][%c] {when = [["tokens", 1, 5]]}
  }
}
