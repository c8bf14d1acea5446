"""Fusion keeps the results of graphs that no built-in model makes."""

from pathlib import Path

import pytest
from support.fuzzing.graphs import RandomGraph
from support.small_programs import Suite

from vyrec.dialects import nn
from vyrec.dialects.functions import tanh

ROWS = (1, 3, 40)
GPU = "vulkan lanes=32 subgroups=32 shared=49152"


def norm_in_two_roles(g):
    """One kernel is the root of a fusion, and is also repeated in a product while it stays for another reader."""
    first, second = (g.op(nn.RmsNormOp, ["n", 64], g.input(name, ["n", 64]), None, eps=0.1) for name in "ab")
    product = g.op(nn.MatmulOp, ["n", 32], second, g.weight([32, 64]))
    return {"mapped": g.map(tanh, ["n", 64], first), "product": product, "other": g.map(tanh, ["n", 64], second)}


def experts_of_one_matrix(g):
    return RandomGraph(g, 0).experts(g.input("x", ["n", 64]), ["n", 64])


def rotated_by_itself(g):
    y = g.op(nn.MatmulOp, ["n", 2, 8], g.input("x", ["n", 2, 16]), g.weight([2, 8, 16]))
    return g.op(nn.RopeOp, ["n", 2, 8], y, y, pairs="adjacent")


CASES = {build.__name__: Suite({"p": build}) for build in (norm_in_two_roles, experts_of_one_matrix, rotated_by_itself)}


@pytest.mark.parametrize("name", CASES)
def test_unusual_graphs(target, name):
    with CASES[name].load("p", target) as program:
        for n in ROWS:
            program.check(n=n)


@pytest.mark.parametrize("name", CASES)
def test_unusual_graphs_compile_for_a_gpu(cli, name):
    Path("graph.mlir").write_text(str(CASES[name].built[0]))
    assert "loop.grid" in cli("compile", "graph.mlir", "--target", GPU, "--emit", "loop").stdout


PLUGIN = """
import vyrec
from xdsl.irdl import irdl_op_definition, operand_def
from vyrec.dialects import nn
from vyrec.kernels.language import DEPTH
from vyrec.kernels.matmul import dense_tiles
from vyrec.kernels.rows import each_block

@vyrec.register_op(block=lambda k, op, at, a, b: a[at[0], at[1]] * b[at[0], at[1]], meaning=lambda a, b: a * b)
@irdl_op_definition
class RespeltOp(nn.NnOp):
    name = "my.respelt"
    a = operand_def(nn.Tensor)
    b = operand_def(nn.Tensor)

def read_back(k, op, x, result):
    for at in each_block(k, result):
        result[at] = x[at]
        result[at] = result[at] * 2.0

@vyrec.register_op(kernel=read_back, meaning=lambda x: 2 * x)
@irdl_op_definition
class ReadBackOp(nn.NnOp):
    name = "my.read_back"
    x = operand_def(nn.Tensor)

def store_twice(k, op, x, result):
    for at in each_block(k, result):
        result[at] = x[at]
        result[at] = x[at] * 2.0

@vyrec.register_op(kernel=store_twice, meaning=lambda x: 2 * x)
@irdl_op_definition
class StoreTwiceOp(nn.NnOp):
    name = "my.store_twice"
    x = operand_def(nn.Tensor)

def skip(k, op, x, weight, result):
    for rows, columns in dense_tiles(k, result):
        result[rows, columns] = k.dot(x.at(rows, DEPTH), weight.at(columns, DEPTH), x.shape[-1]) + x[rows, columns]

@vyrec.register_op(kernel=skip, meaning=lambda x, weight: x @ weight.T + x)
@irdl_op_definition
class SkipOp(nn.ProductOp):
    name = "my.skip"
"""
PROGRAM = """
!x = !nn.tensor<[tokens, 64], f32>
!w = !nn.tensor<[64, 64], f32>
nn.program @demo {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
  %up = nn.weight {source = "up", stored = !w} : !w
  %gate = nn.weight {source = "gate", stored = !w} : !w
  BODY
  nn.output[%y]
}
"""
BODIES = {
    "a block that spells its indices again": """
        %0 = nn.matmul %x, %up : !x
        %1 = nn.matmul %x, %gate : !x
        %2 = my.respelt %0, %x : !x
        %y = my.respelt %2, %1 : !x""",
    "kernels that come back to their results": """
        %0 = my.read_back %x : !x
        %1 = nn.add %x, %0 : !x
        %2 = my.store_twice %1 : !x
        %y = nn.add %1, %2 : !x""",
    "a product that also reads its input by blocks": """
        %0 = nn.rms_norm %x {eps = 0.1} : !x
        %y = my.skip %0, %up : !x""",
}


@pytest.mark.parametrize("name", BODIES)
def test_ops_of_a_plugin(cli, name):
    Path("ops.py").write_text(PLUGIN)
    Path("ops.mlir").write_text(PROGRAM.replace("BODY", BODIES[name]))
    assert "ok:" in cli("check", "ops.mlir", "--plugin", "ops.py").stdout
    assert "loop.grid" in cli("compile", "ops.mlir", "--plugin", "ops.py", "--target", GPU, "--emit", "loop").stdout
