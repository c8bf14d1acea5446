// RUN: vyrec-opt %s -p choose-layouts | filecheck %s
!x = !nn.tensor<[3, 32], f32>
!w = !nn.tensor<[32, 32], f32>
!q = !nn.tensor<[32, 32], q4_0>

builtin.module attributes {vyrec.target = "avx2"} {
  // CHECK-LABEL: @matrices_get_panels
  // CHECK-NEXT: %plain = {{.*}} panels = [
  // CHECK-NEXT: %up = {{.*}} panels = [
  // CHECK-NEXT: %gate = {{.*}} panels = [
  nn.program @matrices_get_panels {inputs = ["x"], outputs = ["y"]} (%x: !x) {
    %plain = nn.weight {source = "plain", stored = !w} : !w
    %up = nn.weight {source = "up", stored = !q} : !q
    %gate = nn.weight {source = "gate", stored = !q} : !q
    %h = nn.matmul %x, %plain : !x
    %y = nn.matmul %h, %up gate %gate : !x
    nn.output[%y]
  }

  // CHECK-LABEL: @narrow_scales_stay_narrow
  // CHECK-NEXT: %w = {{.*}} panels = [16, 4, 1]
  nn.program @narrow_scales_stay_narrow {inputs = ["x"], outputs = ["y"]} (%x: !nn.tensor<[3, 256], f32>) {
    %w = nn.weight {source = "w", stored = !nn.tensor<[32, 256], q4_k>} : !nn.tensor<[32, 256], q4_k>
    %y = nn.matmul %x, %w : !x
    nn.output[%y]
  }

  // CHECK-LABEL: @layouts_that_stay
  // CHECK-NEXT: %given = {{.*}} panels = [3, 8]}
  // CHECK-NOT: panels
  nn.program @layouts_that_stay {inputs = ["tokens"], outputs = ["y", "part"]} (%tokens: !nn.tensor<[3], u32>) {
    %given = nn.weight {source = "given", stored = !w, panels = [3, 8]} : !w
    %table = nn.weight {source = "table", stored = !q} : !q
    %viewed = nn.weight {source = "viewed", stored = !w} : !w
    %part = nn.slice %viewed : !nn.tensor<[32, 8], f32>
    %x = nn.embed %table, %tokens : !x
    %h = nn.matmul %x, %given : !x
    %y = nn.matmul %h, %viewed : !x
    nn.output[%y, %part]
  }
}
