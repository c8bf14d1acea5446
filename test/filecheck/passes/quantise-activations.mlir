// RUN: vyrec-opt %s -p quantise-activations --split-input-file --verify-diagnostics | filecheck %s
!x = !nn.tensor<[1, 256], f32>
!y = !nn.tensor<[1, 1], f32>

// CHECK-LABEL: @one_convert_for_each_format
// CHECK-NEXT: %[[BY32:.*]] = nn.convert %x : !nn.tensor<[1, 256], a8_32>
// CHECK-NEXT: nn.matmul %[[BY32]], %q4 :
// CHECK-NEXT: %[[BY16:.*]] = nn.convert %x : !nn.tensor<[1, 256], a8_16>
// CHECK-NEXT: nn.matmul %[[BY16]], %q6 :
// CHECK-NEXT: nn.matmul %[[BY32]], %q4 :
// CHECK-NEXT: nn.matmul %x, %q4 {precise = true}
// CHECK-NEXT: nn.matmul %x, %bf :
// CHECK-NEXT: %[[PAIRS:.*]] = nn.convert %x : !nn.tensor<[1, 256], a8_pairs>
// CHECK-NEXT: nn.matmul %[[PAIRS]], %q8 :
builtin.module attributes {vyrec.target = "avx2"} {
  nn.program @one_convert_for_each_format {inputs = ["x", "q4", "q6", "bf", "q8"], outputs = []}
      (%x: !x, %q4: !nn.tensor<[1, 256], q4_k>, %q6: !nn.tensor<[1, 256], q6_k>, %bf: !nn.tensor<[1, 256], bf16>,
       %q8: !nn.tensor<[1, 256], q8_0>) {
    %0 = nn.matmul %x, %q4 : !y
    %1 = nn.matmul %x, %q6 : !y
    %2 = nn.matmul %x, %q4 : !y
    %3 = nn.matmul %x, %q4 {precise = true} : !y
    %4 = nn.matmul %x, %bf : !y
    %5 = nn.matmul %x, %q8 : !y
    nn.output[]
  }
}

// -----
// CHECK-LABEL: @bf16_dots_take_pairs
// CHECK-NEXT: %[[X:.*]] = nn.convert %even : !nn.tensor<[1, 4], bf16>
// CHECK-NEXT: nn.matmul %[[X]], %w :
// CHECK-NEXT: nn.matmul %odd, %v :
builtin.module attributes {vyrec.target = "avx512-vnni"} {
  nn.program @bf16_dots_take_pairs {inputs = ["even", "w", "odd", "v"], outputs = []}
      (%even: !nn.tensor<[1, 4], f32>, %w: !nn.tensor<[1, 4], bf16>, %odd: !nn.tensor<[1, 3], f32>, %v: !nn.tensor<[1, 3], bf16>) {
    %0 = nn.matmul %even, %w : !nn.tensor<[1, 1], f32>
    %1 = nn.matmul %odd, %v : !nn.tensor<[1, 1], f32>
    nn.output[]
  }
}

// -----
// CHECK-LABEL: @exact_rounds_nothing
// CHECK-NEXT: nn.matmul %x, %w :
builtin.module attributes {vyrec.precision = "exact"} {
  nn.program @exact_rounds_nothing {inputs = ["x", "w"], outputs = []} (%x: !nn.tensor<[1, 32], f32>, %w: !nn.tensor<[1, 32], q8_0>) {
    %0 = nn.matmul %x, %w : !nn.tensor<[1, 1], f32>
    nn.output[]
  }
}

// -----
// expected-error @unknown {{unknown precision 'sloppy'. Use one of fast, exact.}}
builtin.module attributes {vyrec.precision = "sloppy"} {}
