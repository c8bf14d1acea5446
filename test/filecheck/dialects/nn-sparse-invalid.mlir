// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

nn.program @p {inputs = ["x", "w", "w4", "g3", "a", "i"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %w4: !nn.tensor<[4, 8], f32>, %g3: !nn.tensor<[3], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.compressor: offsets must be 3 or 6 wide}}
  %0 = nn.compressor %x, %w, %w, %w4, %g3, %a, %i, %i, %i {eps = 0.5} : !nn.tensor<[2, 1, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "w4", "g", "wide", "i"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %w4: !nn.tensor<[4, 8], f32>, %g: !nn.tensor<[4], f32>, %wide: !nn.tensor<[2, 2, 6], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.compressor: angles rotate 6 values, but a head has 4}}
  %0 = nn.compressor %x, %w, %w, %w4, %g, %wide, %i, %i, %i {eps = 0.5} : !nn.tensor<[2, 1, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "a", "i", "k"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>, %k: !nn.tensor<[2, 1, 4], f32>) {
  // expected-error @+1 {{nn.indexer: context must be positive}}
  %0 = nn.indexer %x, %x, %w, %x, %k, %a, %i, %i, %i {context = 0} : !nn.tensor<[2, 3], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "a", "i", "k"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>, %k: !nn.tensor<[2, 1, 4], f32>) {
  // expected-error @+1 {{nn.indexer: result is f32, expected u32}}
  %0 = nn.indexer %x, %x, %w, %x, %k, %a, %i, %i, %i {context = 9} : !nn.tensor<[2, 3], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "w4", "g", "a", "i", "s", "o3"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %w4: !nn.tensor<[4, 8], f32>, %g: !nn.tensor<[4], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>, %s: !nn.tensor<[2], f32>, %o3: !nn.tensor<[3, 4, 4], f32>) {
  // expected-error @+1 {{nn.window_attention: the heads must form equal groups}}
  %0 = nn.window_attention %x, %x, %w, %w4, %g, %s, %o3, %w, %a, %i, %i, %i {window = 7, scale = 0.5, eps = 0.5} : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "w4", "g", "a", "i", "k", "s", "o"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %w4: !nn.tensor<[4, 8], f32>, %g: !nn.tensor<[4], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>, %k: !nn.tensor<[2, 1, 4], f32>, %s: !nn.tensor<[2], f32>, %o: !nn.tensor<[2, 4, 4], f32>) {
  // expected-error @+1 {{nn.window_attention: compressed, tables, pages go together}}
  %0 = nn.window_attention %x, %x, %w, %w4, %g, %s, %o, %w, %a, %i, %i, %i compressed %k {window = 7, scale = 0.5, eps = 0.5} : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "w4", "g", "a", "i", "s", "o", "c"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %w4: !nn.tensor<[4, 8], f32>, %g: !nn.tensor<[4], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>, %s: !nn.tensor<[2], f32>, %o: !nn.tensor<[2, 4, 4], f32>, %c: !nn.tensor<[2, 3], u32>) {
  // expected-error @+1 {{nn.window_attention: chosen needs compressed}}
  %0 = nn.window_attention %x, %x, %w, %w4, %g, %s, %o, %w, %a, %i, %i, %i chosen %c {window = 7, scale = 0.5, eps = 0.5} : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "w4", "g", "a", "i", "s", "o"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %w4: !nn.tensor<[4, 8], f32>, %g: !nn.tensor<[4], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>, %s: !nn.tensor<[2], f32>, %o: !nn.tensor<[2, 4, 4], f32>) {
  // expected-error @+1 {{nn.window_attention: window must be positive}}
  %0 = nn.window_attention %x, %x, %w, %w4, %g, %s, %o, %w, %a, %i, %i, %i {window = 0, scale = 0.5, eps = 0.5} : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "k", "s", "p"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %k: !nn.tensor<[2, 1, 4], f32>, %s: !nn.tensor<[2], f32>, %p: !nn.tensor<[5, 1, 64, 4], f32>) {
  // expected-error @+1 {{nn.sliding_write: slots is f32, expected u32}}
  %0 = nn.sliding_write %k, %p, %i, %s : !nn.tensor<[5, 1, 64, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "k", "p"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %k: !nn.tensor<[2, 1, 4], f32>, %p: !nn.tensor<[5, 1, 64, 4], f32>) {
  // expected-error @+1 {{nn.sliding_write: the result is the cache}}
  %0 = nn.sliding_write %k, %p, %i, %i : !nn.tensor<[5, 1, 16, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "p", "v3"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %p: !nn.tensor<[5, 1, 64, 4], f32>, %v3: !nn.tensor<[2, 3], f32>) {
  // expected-error @+1 {{nn.pool: offsets must be 4 or 8 wide}}
  %0 = nn.pool %p, %p, %v3, %i, %i, %i : !nn.tensor<[2, 1, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["w4", "i", "p", "p8"], outputs = []}
    (%w4: !nn.tensor<[4, 8], f32>, %i: !nn.tensor<[2], u32>, %p: !nn.tensor<[5, 1, 64, 4], f32>, %p8: !nn.tensor<[5, 1, 64, 8], f32>) {
  // expected-error @+1 {{nn.pool: gates has shape [5, 1, 64, 4], expected [5, 1, 64, 8]}}
  %0 = nn.pool %p8, %p, %w4, %i, %i, %i : !nn.tensor<[2, 1, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "q", "p", "h"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %q: !nn.tensor<[2, 2, 4], f32>, %p: !nn.tensor<[5, 1, 64, 4], f32>, %h: !nn.tensor<[2, 2], f32>) {
  // expected-error @+1 {{nn.indexer_scores: keys has shape [5, 1, 64, 4], expected [any, 1, 16, 4]}}
  %0 = nn.indexer_scores %q, %h, %p, %i, %i, %i {top_k = 3, ratio = 4} : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "q", "p", "h"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %q: !nn.tensor<[2, 2, 4], f32>, %p: !nn.tensor<[5, 1, 64, 4], f32>, %h: !nn.tensor<[2, 2], f32>) {
  // expected-error @+1 {{nn.indexer_scores: top_k must be positive}}
  %0 = nn.indexer_scores %q, %h, %p, %i, %i, %i {top_k = 0} : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "i"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %i: !nn.tensor<[2], u32>) {
  // expected-error @+1 {{nn.top_k_indices: ratio must be positive}}
  %0 = nn.top_k_indices %x, %i {ratio = 0} : !nn.tensor<[2, 3], u32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "q", "p"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %q: !nn.tensor<[2, 2, 4], f32>, %p: !nn.tensor<[5, 1, 64, 4], f32>) {
  // expected-error @+1 {{nn.sparse_attention: recent, places, slots, window go together}}
  %0 = nn.sparse_attention %q, %i recent %p places %i slots %i {scale = 0.5} : !nn.tensor<[2, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "q", "p16"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %q: !nn.tensor<[2, 2, 4], f32>, %p16: !nn.tensor<[5, 1, 16, 4], f32>) {
  // expected-error @+1 {{nn.sparse_attention: every token must see a row}}
  %0 = nn.sparse_attention %q, %i rows %p16 tables %i pages %i {scale = 0.5, ratio = 4} : !nn.tensor<[2, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "q", "c", "p"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %q: !nn.tensor<[2, 2, 4], f32>, %c: !nn.tensor<[2, 3], u32>, %p: !nn.tensor<[5, 1, 64, 4], f32>) {
  // expected-error @+1 {{nn.sparse_attention: chosen needs rows}}
  %0 = nn.sparse_attention %q, %i recent %p places %i slots %i chosen %c {scale = 0.5, window = 7} : !nn.tensor<[2, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["i", "q", "p"], outputs = []}
    (%i: !nn.tensor<[2], u32>, %q: !nn.tensor<[2, 2, 4], f32>, %p: !nn.tensor<[5, 1, 64, 4], f32>) {
  // expected-error @+1 {{nn.sparse_attention: a sliding-window cache has no rope_keys}}
  %0 = nn.sparse_attention %q, %i recent %p places %i slots %i rope_query %q rope_keys %p {scale = 0.5, window = 7} : !nn.tensor<[2, 2, 4], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["v3"], outputs = []}
    (%v3: !nn.tensor<[2, 3], f32>) {
  // expected-error @+1 {{nn.repeat: result must hold whole streams of 3}}
  %0 = nn.repeat %v3 : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "w", "s", "b"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %s: !nn.tensor<[2], f32>, %b: !nn.tensor<[8], f32>) {
  // expected-error @+1 {{nn.stream_logits: scale needs one value or three}}
  %0 = nn.stream_logits %x, %w, %b, %s {eps = 0.5} : !nn.tensor<[2, 8], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "v3"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %v3: !nn.tensor<[2, 3], f32>) {
  // expected-error @+1 {{nn.join_streams: each stream needs a logit}}
  %0 = nn.join_streams %x, %v3 {eps = 0.5} : !nn.tensor<[2, 2], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>) {
  // expected-error @+1 {{nn.sinkhorn: iterations must be positive}}
  %0 = nn.sinkhorn %x {iterations = 0, eps = 0.5} : !nn.tensor<[2, 6], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["v6"], outputs = []}
    (%v6: !nn.tensor<[2, 6], f32>) {
  // expected-error @+1 {{nn.sinkhorn: logits has shape [2, 6], expected [any, 3]}}
  %0 = nn.sinkhorn %v6 {iterations = 1, eps = 0.5} : !nn.tensor<[2, 6], f32>
  nn.output[]
}

// -----
nn.program @p {inputs = ["x", "v"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %v: !nn.tensor<[2, 4], f32>) {
  // expected-error @+1 {{nn.mix_streams: mixing has shape [2, 8], expected [2, 6]}}
  %0 = nn.mix_streams %x, %v, %x : !nn.tensor<[2, 8], f32>
  nn.output[]
}
