// RUN: mkdir -p %t
// RUN: echo '{"peft_type": "LORA", "r": 2, "lora_alpha": 3}' > %t/adapter_config.json
// RUN: python -c "import numpy, safetensors.numpy as s; s.save_file({f'base_model.model.model.layers.0.mlp.up_proj.lora_{x}.weight': numpy.ones(shape, 'f2') for x, shape in [('A', (2, 32)), ('B', (8, 2))]}, '%t/adapter_model.safetensors')"
// RUN: vyrec-opt %s -p 'merge-lora{path="%t"}' | filecheck %s
!x = !nn.tensor<[n, 32], f32>
!y = !nn.tensor<[n, 8], f32>
!matrix = !nn.tensor<[8, 32], q8_0>

// CHECK:      [[B:%.*]] = nn.weight {source = "{{.*}}up_proj.lora_B.weight", {{.*}} file = "{{.*}}adapter_model.safetensors"
// CHECK-NEXT: [[A:%.*]] = nn.weight {source = "{{.*}}up_proj.lora_A.weight", {{.*}} transposed = true
// CHECK-NEXT: [[CHANGE:%.*]] = nn.matmul [[B]], [[A]]
// CHECK-NEXT: [[SUM:%.*]] = nn.map[%up, [[CHANGE]]]
// CHECK:      1.5
// CHECK:      nn.matmul %x, [[SUM]]
// CHECK-NEXT: nn.matmul %x, %gate
nn.program @step {inputs = ["x"], outputs = ["y", "z"], bounds = [["n", 4]]} (%x: !x) {
  %up = nn.weight {source = "blk.0.ffn_up.weight", stored = !matrix} : !matrix
  %gate = nn.weight {source = "blk.0.ffn_gate.weight", stored = !matrix} : !matrix
  %y = nn.matmul %x, %up : !y
  %z = nn.matmul %x, %gate : !y
  nn.output[%y, %z]
}
