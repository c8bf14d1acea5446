// RUN: vyrec-opt %s -p overlap-dispatches | filecheck %s
!b = !exec.buffer<[4], f32>
exec.kernel @k (%in: !b, %out: !b) {}

// CHECK-LABEL: @readers_share_a_phase
// CHECK-NEXT: %h = exec.alloc
// CHECK-NEXT: exec.dispatch @k[%x][%h]
// CHECK-NEXT: exec.dispatch @k[%x][%z]
// CHECK-NEXT: exec.barrier
// CHECK-NEXT: exec.dispatch @k[%h][%y]
// CHECK-NEXT: exec.barrier
// CHECK-NEXT: }
exec.program @readers_share_a_phase {inputs = ["x"], outputs = ["y", "z"]} (%x: !b, %y: !b, %z: !b) {
  %h = exec.alloc : !b
  exec.dispatch @k[%x][%h]
  exec.barrier
  exec.dispatch @k[%h][%y]
  exec.barrier
  exec.dispatch @k[%x][%z]
  exec.barrier
}

// CHECK-LABEL: @writes_wait_even_through_a_view
// CHECK-NEXT: exec.dispatch @k[%y][%z]
// CHECK-NEXT: exec.barrier
// CHECK-NEXT: %view = exec.view %y
// CHECK-NEXT: exec.dispatch @k[%x][%view]
// CHECK-NEXT: exec.barrier
// CHECK-NEXT: exec.dispatch @k[%x][%y]
exec.program @writes_wait_even_through_a_view {inputs = ["x"], outputs = ["y", "z"]} (%x: !b, %y: !b, %z: !b) {
  %view = exec.view %y : !b
  exec.dispatch @k[%y][%z]
  exec.barrier
  exec.dispatch @k[%x][%view]
  exec.barrier
  exec.dispatch @k[%x][%y]
  exec.barrier
}

// CHECK-LABEL: @planned_buffers_may_be_one
// CHECK: exec.dispatch @k[%x][%first]
// CHECK-NEXT: exec.barrier
exec.program @planned_buffers_may_be_one {inputs = ["x"], outputs = []} (%x: !b) {
  %first = exec.alloc {offset = 0} : !b
  %second = exec.alloc {offset = 0} : !b
  exec.dispatch @k[%x][%first]
  exec.barrier
  exec.dispatch @k[%x][%second]
  exec.barrier
}

// CHECK-LABEL: @the_longer_chain_starts_first
// CHECK: exec.dispatch @k[%x][%h]
// CHECK-NEXT: exec.dispatch @k[%x][%z]
// CHECK-NEXT: exec.barrier
exec.program @the_longer_chain_starts_first {inputs = ["x"], outputs = ["y", "z"]} (%x: !b, %y: !b, %z: !b) {
  %h = exec.alloc : !b
  exec.dispatch @k[%x][%z]
  exec.barrier
  exec.dispatch @k[%x][%h]
  exec.barrier
  exec.dispatch @k[%h][%y]
}
