"""Ops on weights alone, which run in the weights' loaders."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.small_programs import Suite, tensor

from vyrec.dialects import nn
from vyrec.formats.checkpoint import Checkpoint
from vyrec.passes.exec import computing_loaders
from vyrec.reference.weights import TensorsOnDisk, read_weight

ROWS, WIDTH = 70, 64


def times_x(g, matrix):
    *heads, outputs, inputs = nn.shape_of(matrix)
    return g.op(nn.MatmulOp, ["n", *heads, outputs], g.input("x", ["n", *heads, inputs]), matrix)


def scaled(g):
    """By row, by column and by a constant."""
    factors = g.op(nn.ConstantOp, [1], values=(0.5,))
    inputs = g.weight([ROWS, WIDTH], "q4_0"), g.weight([WIDTH], "f16"), g.weight([ROWS, 1]), factors
    return times_x(g, g.map(lambda w, a, b, c: w * a + b * c, [ROWS, WIDTH], *inputs))


def square(g):
    """The norm's weight is as long as the matrix is high, and a row of the transpose is in every stored row."""
    w = g.op(nn.RmsNormOp, [WIDTH, WIDTH], g.weight([WIDTH, WIDTH]), g.weight([WIDTH]), eps=1e-5)
    return times_x(g, g.op(nn.AddOp, [WIDTH, WIDTH], w, g.op(nn.TransposeOp, [WIDTH, WIDTH], w, axes=(1, 0))))


def across_a_stack(g):
    stack = g.weight([3, 5, 6], "bf16", stored_shape=[3, 6, 5], row_step=6, transposed=True)
    swapped = g.op(nn.TransposeOp, [5, 3, 6], g.map(lambda w: w * w, [3, 5, 6], stack), axes=(1, 0, 2))
    return times_x(g, g.map(lambda w, shift: w + shift, [5, 3, 6], swapped, g.weight([1, 3, 6])))


def layer_and_vector(g):
    matrix = g.op(nn.LmHeadOp, [ROWS, 9], g.weight([ROWS, 5]), g.weight([9, 5]))
    return g.map(lambda y, bias: y + bias, ["n", ROWS], times_x(g, matrix), g.map(abs, [ROWS], g.weight([ROWS])))


PROGRAMS = Suite(
    {build.__name__: build for build in (scaled, square, across_a_stack, layer_and_vector)}, precision="exact"
)


@pytest.mark.parametrize("name", PROGRAMS.builders)
def test_only_the_work_on_inputs_is_left_in_the_program(target, name, monkeypatch):
    monkeypatch.setattr(computing_loaders, "PIECE_VALUES", 1)
    with PROGRAMS.load(name, target) as program:
        program.check(n=3)
        assert {dispatch.kernel.split("_")[0] for dispatch in program.entry.dispatches} <= {"matmul", "map"}
        assert all(weight.inputs for weight in program.entry.weights)
        assert name != "scaled" or program.entry.weights[0].piece_rows < ROWS


def test_a_weight_may_name_a_file_of_its_own(tmp_path):
    save_file({"w": (values := np.float32([[1, 2], [3, 4]]))}, tmp_path / "other.safetensors")
    weight = nn.WeightOp.of(tensor([2, 2]), source="w", stored=tensor([2, 2]), file="other.safetensors")
    tensors = TensorsOnDisk(Checkpoint("gguf", tmp_path / "model.gguf", {}, {}))
    np.testing.assert_array_equal(read_weight(weight, tensors), values)
