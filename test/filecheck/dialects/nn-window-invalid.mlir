// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

!q = !nn.tensor<[2, 4, 8], f32>
nn.program @p {inputs = ["q", "c", "i"], outputs = []} (%q: !q, %c: !nn.tensor<[3, 2, 64, 8], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.attention: the window is too short for so many parts}}
  %0 = nn.attention %q, %c, %c positions %i tables %i pages %i places %i slots %i {scale = 0.5, window = 64, parts = 2} : !q
  nn.output[]
}

// -----
!q = !nn.tensor<[2, 4, 8], f32>
nn.program @p {inputs = ["q", "i"], outputs = []} (%q: !q, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.attention: a window needs pages}}
  %0 = nn.attention %q, %q, %q places %i slots %i {scale = 0.5, window = 64} : !q
  nn.output[]
}

// -----
!q = !nn.tensor<[2, 4, 8], f32>
nn.program @p {inputs = ["q", "a", "i"], outputs = []} (%q: !q, %a: !nn.tensor<[2, 2, 4], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.rotary_attention: places, slots, window go together}}
  %0 = nn.rotary_attention %q, %a, %i, %i, %i, %q, %q {scale = 0.5, pairs = "halves", window = 64} : !q
  nn.output[]
}

// -----
!q = !nn.tensor<[2, 1, 8], f32>
nn.program @p {inputs = ["q", "c", "i"], outputs = []} (%q: !q, %c: !nn.tensor<[3, 1, 64, 8], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.sparse_attention: a block of tokens sees only a window}}
  %0 = nn.sparse_attention %q, %i rows %c tables %i pages %i {scale = 0.5, block = 2} : !q
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.cache: only a sliding-window cache takes `shared`}}
  %0 = nn.cache {shared = true} : !nn.tensor<[cache_pages, 1, 64, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["q", "c", "i"], outputs = []} (%q: !nn.tensor<[2, 4, 8], f32>, %c: !nn.tensor<[3, 2, 64, 8], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.attention_splits: the window is too short for so many splits}}
  %0, %1 = nn.attention_splits %q, %c, %c positions %i tables %i pages %i places %i slots %i {scale = 0.5, window = 64} : !nn.tensor<[2, 4, 2, 8], f32>, !nn.tensor<[2, 4, 2, 2], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["q", "k", "a", "i"], outputs = []} (%q: !nn.tensor<[2, 4, 8], f32>, %k: !nn.tensor<[2, 3, 8], f32>, %a: !nn.tensor<[2, 2, 8], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.rotary_attention: query heads must share key heads evenly}}
  %0 = nn.rotary_attention %q, %a, %i, %i, %i, %k, %k {scale = 0.5, pairs = "halves"} : !nn.tensor<[2, 4, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = [], outputs = []} () {
  // expected-error @+1 {{nn.cache: a sliding-window cache must be [block, look_back]}}
  %0 = nn.cache {sliding = [0, 3]} : !nn.tensor<[cache_pages, 1, 64, 8], f32>
  nn.output[]
}

// -----
// expected-error @+1 {{nn.program: a sliding-window cache must look like}}
nn.program @p {inputs = [], outputs = [], sliding_caches = [["absent", 1, 127, 10]]} () {
  nn.output[]
}
