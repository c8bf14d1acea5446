"""Values and offsets that a narrower type would not hold."""

import json
import shutil

import numpy as np
from support import write_hub
from support.logits import TOKENS, assert_close, reference_logits
from support.small_programs import Suite

import vyrec
from vyrec.dialects import nn


def test_a_residual_beyond_float16_stays_finite_and_close(tmp_path):
    def magnified(tensors):
        tensors["model.layers.0.mlp.up_proj.weight"] *= 2.0**10
        tensors["model.layers.0.mlp.down_proj.weight"] *= 2.0**14

    source = write_hub(tmp_path, "llama", num_hidden_layers=1, edit=magnified)
    with vyrec.load(source) as model:
        assert_close(model.sequence().feed(TOKENS[:9], all_logits=True), reference_logits(source, TOKENS[:9]), 0.003)


def test_weights_beyond_4_gib_of_their_file_are_read(tiny, tiny_logits, tmp_path):
    file, far = shutil.copytree(tiny, tmp_path / "far") / "model.safetensors", 5 << 30
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    del header["__metadata__"]
    for entry in header.values():
        entry["data_offsets"] = [offset + far for offset in entry["data_offsets"]]
    text = json.dumps(header).encode()
    with file.open("wb") as sparse:
        sparse.write(len(text).to_bytes(8, "little") + text)
        sparse.seek(far, 1)
        sparse.write(data[end:])
    with vyrec.load(file.parent) as model:
        np.testing.assert_array_equal(model.sequence().feed([1, 2, 3]), tiny_logits)


def test_a_row_of_a_buffer_of_over_2_to_the_32_values_is_read(tmp_path):
    count, width = 2**26 + 3, 64

    def take_rows(g):
        return g.op(nn.TakeRowsOp, [2, width], g.input("x", [count, width]), g.input("rows", [2], "u32"))

    x, rows = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(count, width)), np.uint32([count - 1, count // 2])
    x[rows] = expected = np.arange(1, 2 * width + 1, dtype=np.float32).reshape(2, width)
    with Suite({"far": take_rows}).load("far", "cpu") as program:
        program.executable.run([x, rows, found := np.zeros_like(expected)], [])
    np.testing.assert_array_equal(found, expected)
