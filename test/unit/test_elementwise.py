"""`nn.map`, and the functions that its region can use."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.small_programs import Suite

from vyrec.dialects import nn
from vyrec.dialects.functions import erf, log, tanh

WIDTH = 45
FUNCTIONS = {"tanh": (tanh, np.tanh), "log": (log, np.log), "erf": (erf, np.vectorize(math.erf))}


def mapped(g, function, *shapes, result=None):
    inputs = [g.input(f"x{place}", shape) for place, shape in enumerate(shapes)]
    return g.map(function, result or shapes[0], *inputs)


MAPS = Suite(
    {
        **{name: lambda g, ours=ours: mapped(g, ours, ["n", WIDTH]) for name, (ours, _) in FUNCTIONS.items()},
        "bias": lambda g: mapped(g, lambda x, bias: x + bias, ["n", 3, WIDTH], [WIDTH]),
        "outer": lambda g: mapped(g, lambda x, y: x * y - 1.0, ["n", 1], [1, WIDTH], result=["n", WIDTH]),
        "scalar": lambda g: mapped(g, lambda x, y: x.fma(y, y), ["n", WIDTH], [1]),
        "conditions": lambda g: mapped(
            g, lambda x, y: ((x < y) & x.differs(0.0)).select(abs(x).max(0.5), y / 3.0), ["n", WIDTH], ["n", WIDTH]
        ),
        "constant": lambda g: mapped(g, lambda x: 2.0, ["n", WIDTH]),
    }
)


@pytest.mark.parametrize("name", [name for name in MAPS.builders if name not in FUNCTIONS])
def test_inputs_broadcast(target, name):
    with MAPS.load(name, target) as program:
        for n in (1, 7):
            program.check(n=n)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_exact_over_their_ranges(target, name):
    sizes = np.concatenate([np.geomspace(1e-36, 1e37, 10 * WIDTH), np.linspace(0, 6, 10 * WIDTH)])
    x = np.float32([sizes, -sizes]).reshape(-1, WIDTH)
    x[0, :2] = np.inf, np.nan
    with MAPS.load(name, target) as program, np.errstate(all="ignore"):
        assert_allclose(program.run(x0=x)["y"], FUNCTIONS[name][1](x.astype(np.float64)), rtol=1e-6)


def test_a_map_is_copied_with_its_region():
    (program,) = (op for op in MAPS.built[0].ops if op.sym_name.data == "conditions")
    (op,) = (op for op in program.body.block.ops if isinstance(op, nn.MapOp))
    swapped = op.but(x0=op.inputs[1], x1=op.inputs[0])
    assert (swapped.formula, list(swapped.inputs)) == (op.formula, list(op.inputs)[::-1])
    swapped.drop_all_references()
