// RUN: vyrec-opt %s --split-input-file -p generate-workers,generate-serving,generate-serving | filecheck %s

// It runs a call once it is sent, and only then counts it as answered.
// CHECK: builtin.module @host
// CHECK: vec.function @vyrec_serve {role = "entry"}
// CHECK: scf.while
// CHECK: vec.atomic {{.*}}"load"
// CHECK: vec.call @vyrec_run
// CHECK: vec.atomic {{.*}}"swap"
// CHECK-NOT: vyrec_serve
builtin.module attributes {vyrec.target = "cuda"} {
  builtin.module @host attributes {vyrec.target = "avx2"} {}
}

// -----
// A CPU alone serves nobody.
builtin.module attributes {vyrec.target = "avx2"} {}
