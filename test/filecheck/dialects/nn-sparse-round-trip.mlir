// RUN: vyrec-opt %s | vyrec-opt --print-op-generic | vyrec-opt | filecheck %s

nn.program @p {inputs = ["x", "w", "w4", "g", "g3", "a", "i", "k", "q", "s", "o", "c", "p", "p16", "p8", "h", "v", "v6", "b"], outputs = []}
    (%x: !nn.tensor<[2, 8], f32>, %w: !nn.tensor<[8, 8], f32>, %w4: !nn.tensor<[4, 8], f32>, %g: !nn.tensor<[4], f32>, %g3: !nn.tensor<[3], f32>, %a: !nn.tensor<[2, 2, 2], f32>, %i: !nn.tensor<[2], u32>, %k: !nn.tensor<[2, 1, 4], f32>, %q: !nn.tensor<[2, 2, 4], f32>, %s: !nn.tensor<[2], f32>, %o: !nn.tensor<[2, 4, 4], f32>, %c: !nn.tensor<[2, 3], u32>, %p: !nn.tensor<[5, 1, 64, 4], f32>, %p16: !nn.tensor<[5, 1, 16, 4], f32>, %p8: !nn.tensor<[5, 1, 64, 8], f32>, %h: !nn.tensor<[2, 2], f32>, %v: !nn.tensor<[2, 4], f32>, %v6: !nn.tensor<[2, 6], f32>, %b: !nn.tensor<[8], f32>) {
  // CHECK: nn.compressor %x, %w, %w, %w4, %g, %a, %i, %i, %i {eps = 0.5, pairs = "halves"} :
  %0 = nn.compressor %x, %w, %w, %w4, %g, %a, %i, %i, %i {eps = 0.5, pairs = "halves"} : !nn.tensor<[2, 1, 4], f32>
  // CHECK: nn.indexer %x, %x, %w, %x, %k, %a, %i, %i, %i {context = 9, ratio = 4, leading = true} :
  %1 = nn.indexer %x, %x, %w, %x, %k, %a, %i, %i, %i {context = 9, ratio = 4, leading = true} : !nn.tensor<[2, 3], u32>
  // CHECK: nn.window_attention %x, %x, %w, %w4, %g, %s, %o, %w, %a, %i, %i, %i compressed %k tables %i pages %i chosen %c {window = 7, scale = 0.5, eps = 0.5} :
  %2 = nn.window_attention %x, %x, %w, %w4, %g, %s, %o, %w, %a, %i, %i, %i compressed %k tables %i pages %i chosen %c {window = 7, scale = 0.5, eps = 0.5} : !nn.tensor<[2, 8], f32>
  // CHECK: nn.sliding_write %k, %p, %i, %i :
  %3 = nn.sliding_write %k, %p, %i, %i : !nn.tensor<[5, 1, 64, 4], f32>
  // CHECK: nn.pool %p8, %p8, %w4, %i, %i, %i :
  %4 = nn.pool %p8, %p8, %w4, %i, %i, %i : !nn.tensor<[2, 1, 4], f32>
  // CHECK: nn.indexer_scores %q, %h, %p16, %i, %i, %i {top_k = 3, ratio = 4} :
  %5 = nn.indexer_scores %q, %h, %p16, %i, %i, %i {top_k = 3, ratio = 4} : !nn.tensor<[2, 8], f32>
  // CHECK: nn.top_k_indices %x, %i {ratio = 4} :
  %6 = nn.top_k_indices %x, %i {ratio = 4} : !nn.tensor<[2, 3], u32>
  // CHECK: nn.sparse_attention %q, %i recent %p places %i slots %i rows %p tables %i pages %i chosen %c sinks %s {scale = 0.5, window = 7} :
  %7 = nn.sparse_attention %q, %i recent %p places %i slots %i rows %p tables %i pages %i chosen %c sinks %s {scale = 0.5, window = 7} : !nn.tensor<[2, 2, 4], f32>
  // CHECK: nn.repeat %v :
  %8 = nn.repeat %v : !nn.tensor<[2, 8], f32>
  // CHECK: nn.stream_logits %x, %w, %b, %g3 {eps = 0.5} :
  %9 = nn.stream_logits %x, %w, %b, %g3 {eps = 0.5} : !nn.tensor<[2, 8], f32>
  // CHECK: nn.join_streams %x, %x {eps = 0.5} :
  %10 = nn.join_streams %x, %x {eps = 0.5} : !nn.tensor<[2, 4], f32>
  // CHECK: nn.sinkhorn %x {iterations = 20, eps = 0.5} :
  %11 = nn.sinkhorn %x {iterations = 20, eps = 0.5} : !nn.tensor<[2, 6], f32>
  // CHECK: nn.mix_streams %x, %v, %v6 :
  %12 = nn.mix_streams %x, %v, %v6 : !nn.tensor<[2, 8], f32>
  nn.output[]
}
