// RUN: vyrec-opt %s -p form-kernels --split-input-file --verify-diagnostics | filecheck %s
!t = !nn.tensor<[1, 4], f32>

// CHECK-LABEL: exec.kernel @rms_norm_f32_1x4 (%x: !exec.buffer<[1, 4], f32>, %result: !exec.buffer<[1, 4], f32>)
// CHECK-NEXT: %[[X:.*]] = exec.read %x
// CHECK-NEXT: %[[Y:.*]] = nn.rms_norm %[[X]] {eps = 0.5}
// CHECK-NEXT: exec.write %[[Y]], %result
// CHECK-NEXT: }
// CHECK-NEXT: exec.program @equal_kernels_merge
// CHECK-NEXT: %h = exec.alloc : !exec.buffer<[1, 4], f32>
// CHECK-NEXT: exec.dispatch @rms_norm_f32_1x4[%x][%h]
// CHECK-NEXT: exec.barrier
// CHECK-NEXT: exec.dispatch @rms_norm_f32_1x4[%h][%y]
// CHECK-NEXT: exec.barrier
// CHECK-NEXT: }
nn.program @equal_kernels_merge {inputs = ["x"], outputs = ["y"]} (%x: !t) {
  %h = nn.rms_norm %x {eps = 0.5} : !t
  %dead = nn.add %x, %h : !t
  %y = nn.rms_norm %h {eps = 0.5} : !t
  nn.output[%y]
}

// CHECK-LABEL: exec.program @only_equal_ones_and_across_programs
// CHECK-NEXT: exec.dispatch @rms_norm_f32_1x4[%x][%same]
// CHECK: exec.dispatch @rms_norm_f32_1x4_2[%x][%other_setting]
// CHECK: exec.dispatch @rms_norm_f16_1x4[%x][%other_type]
nn.program @only_equal_ones_and_across_programs {inputs = ["x"], outputs = ["same", "other_setting", "other_type"]} (%x: !t) {
  %0 = nn.rms_norm %x {eps = 0.5} : !t
  %1 = nn.rms_norm %x {eps = 0.25} : !t
  %2 = nn.rms_norm %x {eps = 0.5} : !nn.tensor<[1, 4], f16>
  nn.output[%0, %1, %2]
}

// -----
// CHECK-LABEL: exec.program @views_are_strides
// CHECK-NEXT: %part = exec.view %x {offset = 8} : !exec.buffer<[tokens, 6], f32, strides [32, 4]>
// CHECK-NEXT: %heads = exec.view %part : !exec.buffer<[tokens, 2, 3], f32, strides [32, 12, 4]>
// CHECK-NEXT: %turned = exec.view %heads : !exec.buffer<[tokens, 3, 2], f32, strides [32, 4, 12]>
// No strides describe the next reshape, and an output cannot be a view.
// CHECK-NEXT: %[[COPY:.*]] = exec.alloc : !exec.buffer<[tokens, 3, 2], f32>
// CHECK-NEXT: exec.dispatch @convert_f32_3x2[%turned][%[[COPY]]]
// CHECK-NEXT: exec.barrier
// CHECK-NEXT: %flat = exec.view %[[COPY]] : !exec.buffer<[tokens, 6], f32>
// CHECK-NEXT: exec.dispatch @convert_f32_6[%flat][%y]
nn.program @views_are_strides {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !nn.tensor<[tokens, 8], f32>) {
  %part = nn.slice %x {start = 2} : !nn.tensor<[tokens, 6], f32>
  %heads = nn.reshape %part : !nn.tensor<[tokens, 2, 3], f32>
  %turned = nn.transpose %heads {axes = [0, 2, 1]} : !nn.tensor<[tokens, 3, 2], f32>
  %flat = nn.reshape %turned : !nn.tensor<[tokens, 6], f32>
  nn.output[%flat]
}

// -----
!x = !nn.tensor<[tokens, 1, 4], f32>
!i = !nn.tensor<[tokens], u32>
!keys = !nn.tensor<[cache_pages, 1, 64, 4], f16>
!values = !nn.tensor<[cache_pages, 1, 64, 4], f32>

// CHECK-LABEL: exec.program @caches_share_each_page
// CHECK-NOT: at_most
// CHECK: %k = exec.cache {offset = 0} : !exec.buffer<[cache_pages, 1, 64, 4], f16, strides [1536, 512, 8, 2]>
// CHECK-NEXT: %v = exec.cache {offset = 512} : !exec.buffer<[cache_pages, 1, 64, 4], f32, strides [1536, 1024, 16, 4]>
// CHECK-NEXT: exec.dispatch @{{.*}}[%x, %k, %i, %i, %i][%k]
// CHECK: exec.dispatch @attention_f32_1x4[%x, %k, %v, %i, %i, %i][%y]
nn.program @caches_share_each_page {inputs = ["x", "i"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !x, %i: !i) {
  %k = nn.cache : !keys
  %v = nn.cache : !values
  %0 = nn.cache_write %x, %k, %i, %i, %i : !keys
  %1 = nn.cache_write %x, %v, %i, %i, %i : !values
  %y = nn.attention %x, %0, %1 positions %i tables %i pages %i {scale = 0.5} : !x
  nn.output[%y]
}

// CHECK-LABEL: exec.program @promises
// CHECK-SAME: index_limits = {{.}}["ids", 100]], at_most = {{.}}["tokens", "cache_rows"]]
// CHECK-NEXT: %table = exec.weight {source = "e", {{.*}}} : !exec.buffer<[100, 4], f32, panels [16, 4]>
nn.program @promises {inputs = ["ids", "rows"], outputs = ["y"], bounds = [["tokens", 8], ["cache_rows", 8]]} (%ids: !i, %rows: !nn.tensor<[cache_rows, 1, 4], f32>) {
  %table = nn.weight {source = "e", stored = !nn.tensor<[100, 4], f32>, panels = [16, 4]} : !nn.tensor<[100, 4], f32>
  %0 = nn.embed %table, %ids : !nn.tensor<[tokens, 4], f32>
  %1 = nn.reshape %0 : !x
  %y = nn.attention %1, %rows, %rows {scale = 0.5} : !x
  nn.output[%y]
}

// -----
nn.program @layer {inputs = ["x"], outputs = ["y"]} (%x: !nn.tensor<[4, 4], f32>) {
  // expected-error @+1 {{@layer: nn.lm_head has no kernel}}
  %y = nn.lm_head %x, %x : !nn.tensor<[4, 4], f32>
  nn.output[%y]
}

// -----
nn.program @named_stride {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !nn.tensor<[tokens, 4], f32>) {
  // expected-error @+1 {{only the first size of a view and its source may be named}}
  %y = nn.transpose %x {axes = [1, 0]} : !nn.tensor<[4, tokens], f32>
  nn.output[%y]
}

// -----
nn.program @view_of_panels {inputs = [], outputs = ["y"]} () {
  %w = nn.weight {source = "w", stored = !nn.tensor<[4, 4], f32>, panels = [16, 4]} : !nn.tensor<[4, 4], f32>
  // expected-error @+1 {{nn.slice cannot view a weight that lies in panels}}
  %y = nn.slice %w : !nn.tensor<[4, 2], f32>
  nn.output[%y]
}
