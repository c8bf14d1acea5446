// RUN: vyrec-opt %s -p tile,pace-prefetch | filecheck %s
// RUN: vyrec-opt %s -p tile,pace-prefetch,choose-dots,vectorise | filecheck %s --check-prefix VEC
!x = !exec.buffer<[n, 256], a8_32>
!w = !exec.buffer<[64, 256], q8_0, panels [32, 4]>
!y = !exec.buffer<[n, 64], f32>

builtin.module attributes {vyrec.target = "avx512-vnni"} {
  // A row's share of a panel is worked out once, and each block takes as many shares as it is high.
  // CHECK-LABEL: @blocks_share_the_prefetches
  // CHECK: %[[WHOLE:.*]] = alu.constant {value = 1048576}
  // CHECK-NEXT: %[[SHARE:.*]] = alu.div %[[WHOLE]]
  // CHECK: %[[SIX:[0-9]*]] = alu.mul %[[SHARE]],
  // CHECK-NEXT: loop.dot {{.*}} pace %[[SIX]] {{.*}}6x32xf32>
  // CHECK: %[[ONE:[0-9]*]] = alu.mul %[[SHARE]],
  // CHECK-NEXT: loop.dot {{.*}} pace %[[ONE]] {{.*}}1x32xf32>

  // A worker's first and last tasks differ.
  // VEC-LABEL: @blocks_share_the_prefetches
  // VEC: alu.compare %{{.*}}, %begin {predicate = "eq"}
  // VEC: alu.compare %{{.*}}, %end {predicate = "eq"}
  // VEC: vec.prefetch
  exec.kernel @blocks_share_the_prefetches {schedule = #exec.schedule<columns = 32, rows = [6, 1], task_rows = 48, prefetch = 6144>} (%x: !x, %w: !w, %y: !y) {
    %0 = exec.read %x : !nn.tensor<[n, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[64, 256], q8_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 64], f32>
    exec.write %2, %y
  }

  // CHECK-LABEL: @without_prefetches
  // CHECK-NOT: pace %
  exec.kernel @without_prefetches {schedule = #exec.schedule<columns = 32, rows = [6, 1], task_rows = 48>} (%x: !x, %w: !w, %y: !y) {
    %0 = exec.read %x : !nn.tensor<[n, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[64, 256], q8_0>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 64], f32>
    exec.write %2, %y
  }
}
