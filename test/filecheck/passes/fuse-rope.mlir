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
