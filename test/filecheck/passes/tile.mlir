// RUN: vyrec-opt %s -p tile --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: @tails_are_masked
// CHECK: loop.grid
// CHECK: %[[INSIDE:.*]] = alu.compare {{.*}} : !loop.block<1x16xi1>
// CHECK: loop.load %x[{{.*}}] mask %[[INSIDE]] : !loop.block<1x16xf32>
// CHECK: loop.store {{.*}} mask %[[INSIDE]]
exec.kernel @tails_are_masked {schedule = #exec.schedule<columns = 16>} (%x: !exec.buffer<[n, 20], f32>, %y: !exec.buffer<[n, 20], f16>) {
  %0 = exec.read %x : !nn.tensor<[n, 20], f32>
  %1 = nn.convert %0 : !nn.tensor<[n, 20], f16>
  exec.write %1, %y
}

// CHECK-LABEL: @a_dot_for_each_height
// CHECK-NOT: mask
// CHECK: loop.dot {{.*}} unroll = 2} : !loop.block<5x8xf32>
// CHECK-NOT: mask
// CHECK: loop.dot {{.*}} : !loop.block<1x8xf32>
exec.kernel @a_dot_for_each_height {schedule = #exec.schedule<columns = 8, rows = [5, 1], task_rows = 10, unroll = 2>} (%x: !exec.buffer<[n, 20], f32>, %w: !exec.buffer<[16, 20], f32>, %y: !exec.buffer<[n, 16], f32>) {
  %0 = exec.read %x : !nn.tensor<[n, 20], f32>
  %1 = exec.read %w : !nn.tensor<[16, 20], f32>
  %2 = nn.matmul %0, %1 : !nn.tensor<[n, 16], f32>
  exec.write %2, %y
}

// CHECK-LABEL: @one_row_reads_streams
// CHECK: loop.dot {{.*}}columns = 8, prefetch = 512} : !loop.block<2x16xf32>
// CHECK: loop.dot {{.*}}columns = 16} : !loop.block<1x16xf32>
exec.kernel @one_row_reads_streams {schedule = #exec.schedule<columns = 16, rows = [2, 1], task_rows = 4, dot_columns = 8, prefetch = 512, row_columns = 16>} (%x: !exec.buffer<[n, 20], f32>, %w: !exec.buffer<[16, 20], f32>, %y: !exec.buffer<[n, 16], f32>) {
  %0 = exec.read %x : !nn.tensor<[n, 20], f32>
  %1 = exec.read %w : !nn.tensor<[16, 20], f32>
  %2 = nn.matmul %0, %1 : !nn.tensor<[n, 16], f32>
  exec.write %2, %y
}

// -----
// expected-error @+1 {{@unscheduled: the kernel has no schedule}}
exec.kernel @unscheduled (%x: !exec.buffer<[2, 8], f32>, %y: !exec.buffer<[2, 8], f16>) {
  exec.pack %x, %y
}

// -----
exec.kernel @splits_a_group {schedule = #exec.schedule<columns = 16>} (%x: !exec.buffer<[n, 64], f32>, %y: !exec.buffer<[n, 64], a8_32>) {
  %0 = exec.read %x : !nn.tensor<[n, 64], f32>
  // expected-error @+1 {{@splits_a_group: a8_32 cannot be stored in blocks of 16 columns}}
  %1 = nn.convert %0 : !nn.tensor<[n, 64], a8_32>
  exec.write %1, %y
}
