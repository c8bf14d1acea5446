// RUN: vyrec-opt %s -p choose-dots | filecheck %s
// RUN: vyrec-opt %s -p choose-dots,vectorise | filecheck %s --check-prefix USUAL
// RUN: vyrec-opt %s -p vectorise | filecheck %s --check-prefix USUAL
// RUN: vyrec-opt %s -p choose-dots | sed 's/1, 2, 2/1, 1, 1/' | vyrec-opt -p vectorise | filecheck %s --check-prefix EDITED
// RUN: vyrec-opt %s -p choose-dots | sed 's/1, 2, 2/2, 1, 1/' | not vyrec-opt -p vectorise 2>&1 | filecheck %s --check-prefix UNEVEN
// RUN: vyrec-opt %s -p choose-dots | sed 's/1, 2, 2/1, 1, 4/' | not vyrec-opt -p vectorise 2>&1 | filecheck %s --check-prefix SHALLOW
// RUN: vyrec-opt %s -p choose-dots | sed 's/1, 2, 2/1, 2/' | not vyrec-opt 2>&1 | filecheck %s --check-prefix TWO

// CHECK: loop.zero_tiles {warps = [1, 2, 2]}
// CHECK: loop.dot {{.*}} {b_axis = 1, staged = 32} : !loop.tiles
// CHECK: loop.dot {{.*}} {b_axis = 1, staged = 32, warps = [1, 2, 2]} : !loop.block

// Each subgroup has one fragment and half of the depth, or else both fragments and all of it.
// USUAL-COUNT-2: matrix.fma
// USUAL-NOT: matrix.fma
// EDITED-COUNT-8: matrix.fma
// EDITED-NOT: matrix.fma

// UNEVEN: warps = [2, 1, 1] cannot divide 1 by 2 fragments among 4 subgroups
// SHALLOW: warps = [1, 1, 4] need `staged` to be a multiple of 64, not 32
// TWO: warps are three counts
builtin.module attributes {vyrec.target = "vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16"} {
  exec.kernel @k (%a: !exec.buffer<[16, 32], f16>, %b: !exec.buffer<[32, 32], f16>) {
    loop.grid[] {ways = [4, 1, 1]} () {
      %zero = alu.constant {value = 0} : index
      %depth = alu.constant {value = 32} : index
      %rows = loop.range : !loop.block<16x1xindex>
      %columns = loop.range : !loop.block<1x32xindex>
      %0 = loop.zero_tiles : !loop.tiles<16, 32>
      %1 = loop.dot %0, %depth, %a[%rows, %zero], %b[%columns, %zero] {b_axis = 1, staged = 32} : !loop.tiles<16, 32>
      %2 = loop.untile %1 : !loop.block<16x32xf32>
      %3 = loop.dot %2, %depth, %a[%rows, %zero], %b[%columns, %zero] {b_axis = 1, staged = 32} : !loop.block<16x32xf32>
    }
  }
}
