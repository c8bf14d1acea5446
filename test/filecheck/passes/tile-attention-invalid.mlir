// RUN: vyrec-opt %s -p tile --split-input-file --verify-diagnostics | filecheck %s

// CHECK: @tokens_without_pages: only whole, paged attention takes task_rows, with `keys` and no more of them than `rows`
exec.kernel @tokens_without_pages {schedule = #exec.schedule<columns = 32, rows = [4], task_rows = 2, keys = 64>} (%q: !exec.buffer<[4, 2, 32], f32>, %y: !exec.buffer<[4, 2, 32], f32>) {
  %0 = exec.read %q : !nn.tensor<[4, 2, 32], f32>
  %1 = nn.attention %0, %0, %0 {scale = 0.5} : !nn.tensor<[4, 2, 32], f32>
  exec.write %1, %y
}

// -----
// CHECK: @more_tokens_than_rows: only whole, paged attention takes task_rows
exec.kernel @more_tokens_than_rows {schedule = #exec.schedule<columns = 32, rows = [2], task_rows = 4, keys = 64>} (%q: !exec.buffer<[4, 2, 32], f32>, %cache: !exec.buffer<[cache_pages, 1, 64, 32], f16>, %each: !exec.buffer<[4], u32>, %y: !exec.buffer<[4, 2, 32], f32>) {
  %0 = exec.read %q : !nn.tensor<[4, 2, 32], f32>
  %1 = exec.read %cache : !nn.tensor<[cache_pages, 1, 64, 32], f16>
  %2 = exec.read %each : !nn.tensor<[4], u32>
  %3 = nn.attention %0, %1, %1 positions %2 tables %2 pages %2 {scale = 0.5} : !nn.tensor<[4, 2, 32], f32>
  exec.write %3, %y
}

// -----
// CHECK: @tokens_without_keys: only whole, paged attention takes task_rows
exec.kernel @tokens_without_keys {schedule = #exec.schedule<columns = 32, rows = [4], task_rows = 2>} (%q: !exec.buffer<[4, 2, 32], f32>, %cache: !exec.buffer<[cache_pages, 1, 64, 32], f16>, %each: !exec.buffer<[4], u32>, %y: !exec.buffer<[4, 2, 32], f32>) {
  %0 = exec.read %q : !nn.tensor<[4, 2, 32], f32>
  %1 = exec.read %cache : !nn.tensor<[cache_pages, 1, 64, 32], f16>
  %2 = exec.read %each : !nn.tensor<[4], u32>
  %3 = nn.attention %0, %1, %1 positions %2 tables %2 pages %2 {scale = 0.5} : !nn.tensor<[4, 2, 32], f32>
  exec.write %3, %y
}

// -----
// CHECK: @staged_without_pages: only paged attention can be staged, with keys = 64
exec.kernel @staged_without_pages {schedule = #exec.schedule<columns = 32, rows = [16], keys = 64, staged = 32>} (%q: !exec.buffer<[4, 2, 32], f32>, %y: !exec.buffer<[4, 2, 32], f32>) {
  %0 = exec.read %q : !nn.tensor<[4, 2, 32], f32>
  %1 = nn.attention %0, %0, %0 {scale = 0.5} : !nn.tensor<[4, 2, 32], f32>
  exec.write %1, %y
}

// -----
// CHECK: @staged_by_half_pages: only paged attention can be staged
exec.kernel @staged_by_half_pages {schedule = #exec.schedule<columns = 32, rows = [16], keys = 32, staged = 32>} (%q: !exec.buffer<[4, 2, 32], f32>, %cache: !exec.buffer<[cache_pages, 1, 64, 32], f16>, %each: !exec.buffer<[4], u32>, %y: !exec.buffer<[4, 2, 32], f32>) {
  %0 = exec.read %q : !nn.tensor<[4, 2, 32], f32>
  %1 = exec.read %cache : !nn.tensor<[cache_pages, 1, 64, 32], f16>
  %2 = exec.read %each : !nn.tensor<[4], u32>
  %3 = nn.attention %0, %1, %1 positions %2 tables %2 pages %2 {scale = 0.5} : !nn.tensor<[4, 2, 32], f32>
  exec.write %3, %y
}
