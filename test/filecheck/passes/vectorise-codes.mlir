// RUN: vyrec-opt %s -p tile,vectorise,dce | filecheck %s
!t = !nn.tensor<[n, 32], f32>
!b = !exec.buffer<[n, 32], f32>

builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  // Codes become f16 under the exponent of 1024 (0x6400). One fma centres two of them, and another scales them.
  // CHECK-LABEL: @staged_codes_are_decoded_in_pairs
  // CHECK: %[[EXPONENT:.*]] = alu.constant {value = 1677747200}
  // CHECK: %[[COUNTS:.*]] = alu.xor %{{.*}}, %[[EXPONENT]]
  // CHECK: %[[CENTRED:.*]] = vec.fma_f16 %[[COUNTS]],
  // CHECK: %[[VALUES:.*]] = vec.fma_f16 %[[CENTRED]],
  // CHECK: vec.store_words {{.*}}%[[VALUES]],
  exec.kernel @staged_codes_are_decoded_in_pairs {schedule = #exec.schedule<columns = 32, rows = [16], task_rows = 16, ways = [2, 1, 1], staged = 32>} (%x: !b, %w: !exec.buffer<[32, 32], q4_0, panels [32, 4]>, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[32, 32], q4_0>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }

  // CHECK-LABEL: @halves_need_no_decoding
  // CHECK-NOT: vec.fma_f16
  // CHECK: matrix.fma
  // CHECK-NOT: vec.fma_f16
  exec.kernel @halves_need_no_decoding {schedule = #exec.schedule<columns = 32, rows = [16], task_rows = 16, ways = [2, 1, 1], staged = 32>} (%x: !b, %w: !exec.buffer<[32, 32], f16, panels [32, 16]>, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[32, 32], f16>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }

  // CHECK-LABEL: @unstaged_codes_become_float32
  // CHECK-NOT: vec.fma_f16
  exec.kernel @unstaged_codes_become_float32 {schedule = #exec.schedule<columns = 32, unroll = 8>} (%x: !b, %w: !exec.buffer<[32, 32], q4_0, panels [32, 4]>, %y: !b) {
    %0 = exec.read %x : !t
    %1 = exec.read %w : !nn.tensor<[32, 32], q4_0>
    %2 = nn.matmul %0, %1 : !t
    exec.write %2, %y
  }
}
