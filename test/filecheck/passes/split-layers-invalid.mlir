// RUN: vyrec-opt %s -p 'split-layers{starts=1}' --split-input-file --verify-diagnostics

// expected-error @unknown {{only a whole model can be placed}}
nn.program @other {inputs = ["x"], outputs = ["y"]} (%x: !nn.tensor<[1, 4], f32>) {
  %y = nn.add %x, %x : !nn.tensor<[1, 4], f32>
  nn.output[%y]
}

// -----
!x = !nn.tensor<[tokens, 1, 32], f32>
!i = !nn.tensor<[tokens], u32>
!rows = !nn.tensor<[cache_pages, 1, 64, 32], f16>

// expected-error @+1 {{layers before and after 1 share a cache}}
nn.program @step {inputs = ["x", "i"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !x, %i: !i) {
  %rows = nn.cache : !rows
  %first = nn.cache_write %x, %rows, %i, %i, %i attributes {layer = "layers.0.attention"} : !rows
  %y = nn.cache_write %x, %first, %i, %i, %i attributes {layer = "layers.1.attention"} : !rows
  nn.output[%y]
}

// -----
!x = !nn.tensor<[tokens, 1, 32], f32>
!i = !nn.tensor<[tokens], u32>
!rows = !nn.tensor<[cache_pages, 1, 64, 32], f16>

// expected-error @+1 {{@step goes back to a layer before 1}}
nn.program @step {inputs = ["x", "i"], outputs = ["y"], bounds = [["tokens", 8]]} (%x: !x, %i: !i) {
  %rows = nn.cache : !rows
  %late = nn.cache_write %x, %rows, %i, %i, %i attributes {layer = "layers.1.attention"} : !rows
  %a = nn.attention %x, %late, %late positions %i tables %i pages %i {scale = 1.0} attributes {layer = "layers.0.attention"} : !x
  %y = nn.rms_norm %a {eps = 0.5} attributes {layer = "layers.1.mlp"} : !x
  nn.output[%y]
}
