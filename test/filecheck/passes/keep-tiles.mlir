// RUN: vyrec-opt %s -p keep-tiles | filecheck %s

builtin.module attributes {vyrec.target = "amx"} {
  // Equal shapes have one number, and a call that has configured none releases none.
  // CHECK-LABEL: @tiles_are_configured_only_when_the_shapes_change
  // CHECK-DAG: %[[NONE:.*]] = alu.constant {value = 0}
  // CHECK-DAG: %[[FIRST:.*]] = alu.constant {value = 1}
  // CHECK-DAG: %[[SECOND:.*]] = alu.constant {value = 2}
  // CHECK: %[[CURRENT:.*]] = vec.local
  // CHECK: scf.for
  // CHECK: alu.compare %{{.*}}, %[[FIRST]] {predicate = "ne"}
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: amx.configure
  // CHECK-NEXT: vec.store %[[CURRENT]], %[[NONE]], %[[FIRST]]
  // CHECK-NOT: amx.release
  // CHECK: alu.compare %{{.*}}, %[[SECOND]] {predicate = "ne"}
  // CHECK-NOT: amx.release
  // CHECK: alu.compare %{{.*}}, %[[FIRST]] {predicate = "ne"}
  // CHECK-NOT: amx.release
  // CHECK: alu.compare %{{.*}}, %[[NONE]] {predicate = "ne"}
  // CHECK-NEXT: scf.if
  // CHECK-NEXT: amx.release
  vec.function @tiles_are_configured_only_when_the_shapes_change (%n: i64) {
    scf.for %i = %n to %n step %n : i64 {
      amx.configure {shapes = [[16, 64]]}
      amx.release
      amx.configure {shapes = [[4, 64]]}
      amx.release
    }
    amx.configure {shapes = [[16, 64]]}
    amx.release
    vec.return %n
  }

  // CHECK-LABEL: @without_tiles
  // CHECK-NEXT: vec.return
  vec.function @without_tiles (%n: i64) {
    vec.return %n
  }
}
