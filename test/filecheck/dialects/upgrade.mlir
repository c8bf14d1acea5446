// RUN: vyrec-opt %s | filecheck %s
// RUN: vyrec-opt %s --print-op-generic | vyrec-opt | filecheck %s
// Text of earlier releases, whose ops had fused operands, is read as several of today's ops.
!t = !nn.tensor<[2, 4], f32>
!w = !nn.tensor<[4, 4], f32>
!heads = !nn.tensor<[2, 1, 4], f32>
!cache = !nn.tensor<[5, 1, 64, 4], f32>

// CHECK-LABEL: @product
// CHECK-NEXT: %[[UP:.*]] = nn.matmul %x, %up :
// CHECK-NEXT: %[[BIASED:.*]] = nn.map[%[[UP]], %b]
// CHECK: %[[GATE:.*]] = nn.matmul %x, %gate :
// CHECK-NEXT: %[[GATED:.*]] = nn.map[%[[BIASED]], %[[GATE]]]
// CHECK: alu.exp
// CHECK: %[[SCALED:.*]] = nn.map[%[[GATED]]]
// CHECK: %y = nn.map[%[[SCALED]], %x] attributes {note = "kept"}
nn.program @product {inputs = ["x", "up", "gate", "b"], outputs = ["y"]} (%x: !t, %up: !w, %gate: !w, %b: !nn.tensor<[4], f32>) {
  %y = nn.matmul %x, %up bias %b gate %gate residual %x {scale = 0.5} attributes {note = "kept"} : !t
  nn.output[%y]
}

// CHECK-LABEL: @write
// CHECK-NEXT: %[[TURNED:.*]] = nn.rope %k, %a gain %g {{.*}}eps = 0.5
// CHECK-NEXT: nn.sliding_write %[[TURNED]], %p, %i, %i :
// CHECK-NEXT: %[[MIXED:.*]] = nn.sparse_attention %k, %i rows %p tables %i pages %i {scale = 0.5}
// CHECK-NEXT: %y = nn.rope %[[MIXED]], %a {{.*}}back = true
nn.program @write {inputs = ["k", "p", "i", "a", "g"], outputs = ["y"]} (%k: !heads, %p: !cache, %i: !nn.tensor<[2], u32>, %a: !nn.tensor<[2, 2, 2], f32>, %g: !nn.tensor<[4], f32>) {
  %0 = nn.trail_write %k, %p, %i, %i angles %a gain %g {eps = 0.5} : !cache
  %y = nn.sparse_attention %k, %i rows %p tables %i pages %i angles %a {scale = 0.5} : !heads
  nn.output[%y]
}

// The product stays the root of its kernel.
// CHECK-LABEL: exec.kernel @prepared {root_at = 1}
// CHECK: %[[NORMED:.*]] = nn.rms_norm %0 {eps = 0.5}
// CHECK-NEXT: nn.matmul %[[NORMED]], %1 :
exec.kernel @prepared (%x: !exec.buffer<[2, 4], f32>, %w: !exec.buffer<[4, 4], f32>, %y: !exec.buffer<[2, 4], f32>) {
  %0 = exec.read %x : !t
  %1 = exec.read %w : !w
  %2 = nn.matmul %0, %1 {prepare = "f32", eps = 0.5} : !t
  exec.write %2, %y
}

// CHECK-LABEL: nn.program @renamed
// CHECK-SAME: sliding_caches = {{.}}["slots", 1, 6, 16]]
// CHECK-NEXT: nn.cache {sliding = [1, 6]}
// CHECK-NEXT: nn.top_k_indices %x, %slots {ratio = 4}
nn.program @renamed {inputs = ["x", "slots"], outputs = [], trails = [["slots", 1, 6, 16]]} (%x: !t, %slots: !nn.tensor<[2], u32>) {
  %0 = nn.cache {trail = [1, 6]} : !nn.tensor<[cache_pages, 1, 64, 4], f32>
  %1 = nn.choose_rows %x, %slots {ratio = 4} : !nn.tensor<[2, 3], u32>
  nn.output[]
}

// CHECK-LABEL: vec.function @renamed_instructions
// CHECK: vec.dot[%x, %x, %x] {kind = "dot4"}
// CHECK: vec.dot[%x, %x] {kind = "maddubs"}
// CHECK: vec.fma_f16
vec.function @renamed_instructions (%x: vector<8xi32>, %n: i64) {
  %0 = vec.dot[%x, %x, %x] {kind = "quads"} : vector<8xi32>
  %1 = vec.dot[%x, %x] {kind = "pairs"} : vector<8xi32>
  %2 = vec.fma_halves %0, %1, %x : vector<8xi32>
  vec.return %n
}

// CHECK-LABEL: nn.program @fewer_operand_counts
// CHECK-NEXT: nn.route %x {top_k = 2} :
// CHECK-NEXT: nn.moe %x, %router, %w, %w, %w {top_k = 2} :
nn.program @fewer_operand_counts {inputs = ["x", "router", "w"], outputs = []} (%x: !t, %router: !w, %w: !nn.tensor<[4, 4, 4], f32>) {
  %0, %1 = "nn.route"(%x) <{top_k = #setting.int<2>, operandSegmentSizes = array<i32: 1, 0, 0, 0>}> : (!t) -> (!nn.tensor<[2, 2], f32>, !nn.tensor<[2, 2], u32>)
  %2 = "nn.moe"(%x, %router, %w, %w, %w) <{top_k = #setting.int<2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0, 0, 0>}> : (!t, !w, !nn.tensor<[4, 4, 4], f32>, !nn.tensor<[4, 4, 4], f32>, !nn.tensor<[4, 4, 4], f32>) -> !t
  nn.output[]
}

// CHECK-LABEL: nn.program @fewer_counts_in_attention
// CHECK-NEXT: nn.attention %q, %q, %q {scale = 0.5} :
// CHECK-NEXT: nn.rotary_attention %x, %a, %i, %i, %i, %x, %x {scale = 0.5, pairs = "halves"} :
nn.program @fewer_counts_in_attention {inputs = ["q", "x", "a", "i"], outputs = []}
    (%q: !nn.tensor<[2, 1, 4], f32>, %x: !t, %a: !nn.tensor<[2, 2, 4], f32>, %i: !nn.tensor<[2], u32>) {
  %0 = "nn.attention"(%q, %q, %q) <{scale = #setting.real<0.5>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>}> : (!nn.tensor<[2, 1, 4], f32>, !nn.tensor<[2, 1, 4], f32>, !nn.tensor<[2, 1, 4], f32>) -> !nn.tensor<[2, 1, 4], f32>
  %1 = "nn.rotary_attention"(%x, %a, %i, %i, %i, %x, %x) <{scale = #setting.real<0.5>, pairs = "halves"}> : (!t, !nn.tensor<[2, 2, 4], f32>, !nn.tensor<[2], u32>, !nn.tensor<[2], u32>, !nn.tensor<[2], u32>, !t, !t) -> !t
  nn.output[]
}

// CHECK-LABEL: exec.kernel @fewer_counts_in_a_dot
// CHECK: loop.dot %{{.*}}, %x[%{{.*}}], %x[%{{.*}}] {b_axis = 1} :
exec.kernel @fewer_counts_in_a_dot (%x: !exec.buffer<[4, 4], f32>) {
  %0 = alu.constant {value = 0} : index
  %1 = alu.constant {value = 4} : index
  %2 = alu.constant {value = 0.0} : !loop.block<4x4xf32>
  %m = loop.range : !loop.block<4x1xindex>
  %n = loop.range : !loop.block<1x4xindex>
  %3 = "loop.dot"(%2, %1, %x, %m, %0, %x, %n, %0) <{b_axis = #setting.int<1>, operandSegmentSizes = array<i32: 1, 1, 1, 2, 1, 2, 0>}> : (!loop.block<4x4xf32>, index, !exec.buffer<[4, 4], f32>, !loop.block<4x1xindex>, index, !exec.buffer<[4, 4], f32>, !loop.block<1x4xindex>, index) -> !loop.block<4x4xf32>
}
