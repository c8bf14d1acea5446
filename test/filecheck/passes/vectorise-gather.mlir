// RUN: vyrec-opt %s -p vectorise,dce --split-input-file | filecheck %s
builtin.module attributes {vyrec.target = "avx2"} {
  // A row is looked up once, and then read as plain vectors.
  // CHECK-LABEL: @a_gathered_row_is_not_copied
  // CHECK-COUNT-2: vec.load %picks, {{.*}} : i32
  // CHECK-NOT: {{%picks|vec.local}}
  // CHECK: vec.load %cache, %[[ROW:[0-9]+]] : vector<8xf32>
  // CHECK-NEXT: vec.load %cache, %[[ROW]] {plus = 32} : vector<8xf32>
  exec.kernel @a_gathered_row_is_not_copied (%cache: !exec.buffer<[9, 64, 16], f32>, %picks: !exec.buffer<[2, 8], u32>, %y: !exec.buffer<[16], f32>) {
    %three = alu.constant {value = 3} : index
    loop.grid[] () {
      %rows = loop.gather %cache, %picks : !exec.buffer<[8, 16], f32>
      %columns = loop.range : !loop.block<1x16xindex>
      %0 = loop.load %rows[%three, %columns] : !loop.block<1x16xf32>
      loop.store %0, %y[%columns]
    }
  }

  // CHECK-LABEL: @a_scan_halves_the_lanes_and_carries_between_vectors
  // CHECK: vec.swap_lanes {{.*}} {distance = 1}
  // CHECK: vec.swap_lanes {{.*}} {distance = 2}
  // CHECK: vec.swap_lanes {{.*}} {distance = 4}
  // CHECK: %[[FIRST:.*]] = vec.reduce {{.*}} : i32
  // CHECK-NEXT: %[[TOTAL:.*]] = alu.add %{{.*}}, %[[FIRST]]
  // CHECK-NEXT: vec.splat %[[TOTAL]]
  // CHECK-NOT: vec.local
  exec.kernel @a_scan_halves_the_lanes_and_carries_between_vectors (%x: !exec.buffer<[16], u32>, %y: !exec.buffer<[16], u32>) {
    loop.grid[] () {
      %columns = loop.range : !loop.block<1x16xindex>
      %0 = loop.load %x[%columns] : !loop.block<1x16xindex>
      %1 = loop.scan %0 : !loop.block<1x16xindex>
      loop.store %1, %y[%columns]
    }
  }
}

// -----
builtin.module attributes {vyrec.target = "vulkan"} {
  // The rows of two lanes may lie more than 4 GB apart.
  // CHECK-LABEL: @lanes_spread_over_64_bits
  // CHECK: %[[PAGE:.*]] = alu.convert {{.*}} : vector<32xi64>
  // CHECK: alu.mul %[[PAGE]], {{.*}} : vector<32xi64>
  // CHECK: %[[SPREAD:.*]] = alu.add {{.*}} : vector<32xi64>
  // CHECK-NEXT: vec.load %cache, {{.*}} spread %[[SPREAD]]
  exec.kernel @lanes_spread_over_64_bits (%cache: !exec.buffer<[n, 64, 16], f32>, %picks: !exec.buffer<[2, 32], u32>, %y: !exec.buffer<[32], f32>) {
    %three = alu.constant {value = 3} : index
    loop.grid[] () {
      %rows = loop.gather %cache, %picks : !exec.buffer<[32, 16], f32>
      %each = loop.range : !loop.block<1x32xindex>
      %0 = loop.load %rows[%each, %three] : !loop.block<1x32xf32>
      loop.store %0, %y[%each]
    }
  }

  // CHECK-LABEL: @subgroups_add_the_totals_to_their_left {{.*}} subgroups = 2}
  // CHECK: %[[SHARED:.*]] = vec.local
  // CHECK: vec.swap_lanes {{.*}} {distance = 16}
  // CHECK: vec.store %[[SHARED]]
  // CHECK: vec.load %[[SHARED]]
  exec.kernel @subgroups_add_the_totals_to_their_left (%x: !exec.buffer<[64], u32>, %y: !exec.buffer<[64], u32>) {
    loop.grid[] {ways = [1, 2, 1]} () {
      %columns = loop.range : !loop.block<1x64xindex>
      %0 = loop.load %x[%columns] : !loop.block<1x64xindex>
      %1 = loop.scan %0 : !loop.block<1x64xindex>
      loop.store %1, %y[%columns]
    }
  }
}
