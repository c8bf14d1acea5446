// RUN: vyrec-opt %s -p tile | filecheck %s
!x = !exec.buffer<[n, 32], f32>
!w = !exec.buffer<[32, 32], f32, panels [32, 4]>

builtin.module attributes {vyrec.target = "avx512"} {
  // Three to five rows take one block of six, which repeats its last. A block of two is always full.
  // CHECK: %[[SPARE:.*]] = alu.constant {value = 3}
  // CHECK: %[[PADDED:.*]] = alu.add %{{.*}}, %[[SPARE]]
  // CHECK-NEXT: alu.div %[[PADDED]]
  // CHECK: alu.min {{.*}}6x1xindex>
  // CHECK: loop.dot {{.*}}6x32xf32>
  // CHECK-NOT: alu.min {{.*}}2x1xindex>
  // CHECK: loop.dot {{.*}}2x32xf32>
  exec.kernel @product {schedule = #exec.schedule<columns = 32, rows = [6, 2, 1], task_rows = 48>} (%x: !x, %w: !w, %y: !x) {
    %0 = exec.read %x : !nn.tensor<[n, 32], f32>
    %1 = exec.read %w : !nn.tensor<[32, 32], f32>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 32], f32>
    exec.write %2, %y
  }
}
