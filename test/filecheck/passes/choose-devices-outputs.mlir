// RUN: vyrec-opt %s -p choose-devices | filecheck %s
!x = !exec.buffer<[tokens, 32], f32>
exec.kernel @route (%x: !x, %weights: !x, %choices: !x) {}
exec.kernel @experts (%weights: !x, %y: !x) {}

// A router whose choices are an output runs on the GPU for all rows.
// CHECK: exec.dispatch @route[%x][%weights, %choices]{{$}}
// CHECK: exec.dispatch @experts[%weights][%y] {when = {{.}}["tokens", 9,
exec.program @step {inputs = ["x"], outputs = ["choices"], bounds = [["tokens", 64]]} (%x: !x, %choices: !x) {
  %weights = exec.alloc : !x
  %y = exec.alloc : !x
  exec.dispatch @route[%x][%weights, %choices]
  exec.barrier
  exec.dispatch @experts[%weights][%y]
  exec.barrier
  exec.dispatch @hosted[%x][%y] {host_rows = 8}
  exec.barrier
}
builtin.module @host {
  exec.program @hosted {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !x, %y: !x) {}
}
