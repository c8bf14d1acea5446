// RUN: vyrec-opt %s -p tile,unpack-once | filecheck %s
// RUN: sed s/avx512-vnni/avx512/ %s | vyrec-opt -p tile,unpack-once | filecheck %s --check-prefix PAIRS
!x = !exec.buffer<[n, 256], a8_32>
!y = !exec.buffer<[n, 40], f32>

builtin.module attributes {vyrec.target = "avx512-vnni"} {
  // CHECK-LABEL: @blocks_of_rows_share_one_copy
  // CHECK: %[[COPY:.*]] = loop.unpack {{.*}}%weight{{.*}} : !exec.buffer<[32, 256], iq2_xxs, panels [32, 4]>
  // CHECK-NOT: loop.unpack
  // CHECK: loop.dot {{.*}}, %[[COPY]][{{.*}}6x32xf32>
  // CHECK: loop.dot {{.*}}, %[[COPY]][{{.*}}2x32xf32>
  // CHECK: loop.dot {{.*}}, %weight[{{.*}}1x32xf32>
  exec.kernel @blocks_of_rows_share_one_copy {schedule = #exec.schedule<columns = 32, rows = [6, 2, 1], task_rows = 48>} (%x: !x, %w: !exec.buffer<[40, 256], iq2_xxs, panels [32, 4, 1]>, %y: !y) {
    %0 = exec.read %x : !nn.tensor<[n, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[40, 256], iq2_xxs>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 40], f32>
    exec.write %2, %y
  }

  // CHECK-LABEL: @nibbles_are_quick_to_unpack
  // CHECK-NOT: loop.unpack
  // PAIRS-LABEL: @nibbles_are_quick_to_unpack
  // PAIRS: %[[COPY:.*]] = loop.unpack {{.*}}mxfp4
  // PAIRS: loop.dot {{.*}}, %[[COPY]][{{.*}}6x32xf32>
  // PAIRS: loop.dot {{.*}}, %weight[{{.*}}2x32xf32>
  exec.kernel @nibbles_are_quick_to_unpack {schedule = #exec.schedule<columns = 32, rows = [6, 2, 1], task_rows = 48>} (%x: !x, %w: !exec.buffer<[40, 256], mxfp4, panels [32, 4]>, %y: !y) {
    %0 = exec.read %x : !nn.tensor<[n, 256], a8_32>
    %1 = exec.read %w : !nn.tensor<[40, 256], mxfp4>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 40], f32>
    exec.write %2, %y
  }

  // CHECK-LABEL: @a_long_copy_would_leave_the_cache
  // CHECK-NOT: loop.unpack
  exec.kernel @a_long_copy_would_leave_the_cache {schedule = #exec.schedule<columns = 32, rows = [6, 1], task_rows = 48>} (%x: !exec.buffer<[n, 16384], a8_32>, %w: !exec.buffer<[40, 16384], iq2_xxs, panels [32, 4, 1]>, %y: !y) {
    %0 = exec.read %x : !nn.tensor<[n, 16384], a8_32>
    %1 = exec.read %w : !nn.tensor<[40, 16384], iq2_xxs>
    %2 = nn.matmul %0, %1 : !nn.tensor<[n, 40], f32>
    exec.write %2, %y
  }
}
