// RUN: vyrec-opt %s -p fuse-rope | filecheck %s
!t = !nn.tensor<[1, 2, 4], f32>
!i = !nn.tensor<[1], u32>
!cache = !nn.tensor<[cache_pages, 2, 64, 4], f16>

// CHECK-LABEL: @rope_joins_the_write
// CHECK-NEXT: %cache = nn.cache
// CHECK-NEXT: nn.cache_write %x, %cache, %i, %i, %i angles %angles {pairs = "halves"}
// CHECK-NEXT: %read_twice = nn.rope
// CHECK-NEXT: nn.cache_write %read_twice, %cache, %i, %i, %i :
// CHECK-NEXT: %turned_again = nn.rope
// CHECK-NEXT: nn.cache_write %turned_again, %cache, %i, %i, %i angles %angles :
nn.program @rope_joins_the_write {inputs = ["x", "angles", "i"], outputs = ["y"]} (%x: !t, %angles: !t, %i: !i) {
  %cache = nn.cache : !cache
  %keys = nn.rope %x, %angles {pairs = "halves"} : !t
  %0 = nn.cache_write %keys, %cache, %i, %i, %i : !cache
  %read_twice = nn.rope %x, %angles {pairs = "halves"} : !t
  %1 = nn.cache_write %read_twice, %cache, %i, %i, %i : !cache
  %turned_again = nn.rope %x, %angles {pairs = "halves"} : !t
  %2 = nn.cache_write %turned_again, %cache, %i, %i, %i angles %angles : !cache
  nn.output[%read_twice]
}

// CHECK-LABEL: @its_norm_comes_along
// CHECK-NOT: nn.rope
// CHECK: nn.trail_write %x, %trail, %i, %i angles %angles gain %gain {eps = 0.5}
// CHECK-NEXT: nn.cache_write %x, %cache, %i, %i, %i angles %angles {{.*}}eps = 0.25, leading = true
// CHECK-NEXT: %turned_back = nn.rope
// CHECK-NEXT: nn.trail_write %turned_back, %trail, %i, %i :
nn.program @its_norm_comes_along {inputs = ["x", "angles", "gain", "i"], outputs = []} (%x: !t, %angles: !t, %gain: !nn.tensor<[4], f32>, %i: !i) {
  %trail = nn.cache {trail = [1, 6]} : !cache
  %cache = nn.cache : !cache
  %kv = nn.rope %x, %angles gain %gain {pairs = "adjacent", eps = 0.5} : !t
  %0 = nn.trail_write %kv, %trail, %i, %i : !cache
  %keys = nn.rope %x, %angles {pairs = "adjacent", eps = 0.25, leading = true} : !t
  %1 = nn.cache_write %keys, %cache, %i, %i, %i : !cache
  %turned_back = nn.rope %x, %angles {pairs = "adjacent", back = true} : !t
  %2 = nn.trail_write %turned_back, %trail, %i, %i : !cache
  nn.output[]
}

// CHECK-LABEL: @attention_turns_its_result_back
// CHECK-NEXT: %y = nn.sparse_attention %x, %i rows %c tables %i pages %i angles %angles {scale = 0.5}
// CHECK: %forward = nn.rope
// CHECK: %in_halves = nn.rope
// CHECK: %with_a_norm = nn.rope
// CHECK: %read_twice = nn.rope
// CHECK: %after_a_write = nn.rope
nn.program @attention_turns_its_result_back {inputs = ["x", "angles", "c", "row", "i"], outputs = ["y", "a"]}
    (%x: !t, %angles: !t, %c: !nn.tensor<[3, 1, 64, 4], f16>, %row: !nn.tensor<[1, 1, 4], f32>, %i: !i) {
  %0 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !t
  %y = nn.rope %0, %angles {pairs = "adjacent", back = true} : !t
  %1 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !t
  %forward = nn.rope %1, %angles {pairs = "adjacent"} : !t
  %2 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !t
  %in_halves = nn.rope %2, %angles {back = true, pairs = "halves"} : !t
  %3 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !t
  %with_a_norm = nn.rope %3, %angles {pairs = "adjacent", back = true, eps = 0.5} : !t
  %4 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !t
  %read_twice = nn.rope %4, %angles {pairs = "adjacent", back = true} : !t
  %5 = nn.sparse_attention %x, %i rows %c tables %i pages %i {scale = 0.5} : !t
  %6 = nn.cache_write %row, %c, %i, %i, %i : !nn.tensor<[3, 1, 64, 4], f16>
  %after_a_write = nn.rope %5, %angles {pairs = "adjacent", back = true} : !t
  nn.output[%y, %4]
}
