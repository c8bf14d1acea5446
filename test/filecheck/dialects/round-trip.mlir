// RUN: vyrec-opt %s | vyrec-opt --print-op-generic | vyrec-opt | filecheck %s
!t = !nn.tensor<[tokens, 4], f32>
!b = !exec.buffer<[tokens, 4], f32, strides [32, 4]>

// CHECK: nn.program @graph {inputs = ["x"], outputs = ["y"], bounds = {{.}}["tokens", 8]]} (%x: !nn.tensor<[tokens, 4], f32>) {
// CHECK-NEXT: %w = nn.weight {source = "w", stored = !nn.tensor<[4, 4], bf16>, transposed = true, panels = [16, 4]} : !nn.tensor<[4, 4], f32>
// CHECK-NEXT: %c = nn.constant {values = [1.0e-06, -2.5, -inf, 3]} : !nn.tensor<[4], f32>
// CHECK-NEXT: %y = nn.matmul %x, %w attributes {note = "kept"} : !nn.tensor<[tokens, 4], f32>
// CHECK-NEXT: nn.output[%y]
nn.program @graph {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !t) {
  %w = nn.weight {source = "w", stored = !nn.tensor<[4, 4], bf16>, transposed = true, panels = [16, 4]} : !nn.tensor<[4, 4], f32>
  %c = nn.constant {values = [1.0e-06, -2.5, -inf, 3]} : !nn.tensor<[4], f32>
  %y = nn.matmul %x, %w {precise = false} attributes {note = "kept"} : !t
  nn.output[%y]
}

// CHECK: exec.kernel @kernel {schedule = #exec.schedule<columns = 32, rows = [6, 2, 1]>} (%x: !exec.buffer<[tokens, 4], f32, strides [32, 4]>) {
// CHECK-NEXT: %rows = exec.read %x : !nn.tensor<[tokens, 4], f32>
// CHECK-NEXT: exec.write %rows, %x
exec.kernel @kernel {schedule = #exec.schedule<columns = 32, rows = [6, 2, 1], unroll = 1>} (%x: !b) {
  %rows = exec.read %x : !t
  exec.write %rows, %x
}

// CHECK: exec.program @program {inputs = [], outputs = [], at_most = {{.}}["tokens", "rows"]]} () {
// CHECK-NEXT: %w = exec.weight {source = "w", stored = !nn.tensor<[4, 32], q4_0>, offset = 8589934592} : !exec.buffer<[4, 32], q4_0, panels [32, 4]>
// CHECK-NEXT: %all = exec.alloc {offset = 0} : !exec.buffer<[tokens, 8], f32>
// CHECK-NEXT: %half = exec.view %all {offset = 16} : !exec.buffer<[tokens, 4], f32, strides [32, 4]>
// CHECK-NEXT: exec.dispatch @kernel[][%half]
// CHECK-NEXT: exec.barrier
exec.program @program {inputs = [], outputs = [], at_most = [["tokens", "rows"]]} () {
  %w = exec.weight {source = "w", stored = !nn.tensor<[4, 32], q4_0>, offset = 8589934592} : !exec.buffer<[4, 32], q4_0, panels [32, 4]>
  %all = exec.alloc {offset = 0} : !exec.buffer<[tokens, 8], f32>
  %half = exec.view %all {offset = 16} : !b
  exec.dispatch @kernel[][%half]
  exec.barrier
}
