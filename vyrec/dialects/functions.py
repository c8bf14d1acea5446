"""Functions of `Value`s, for kernels and for the regions of `nn.map`."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, cast

from xdsl.dialects.builtin import f32

from vyrec.dialects import alu
from vyrec.dialects.emitter import Value
from vyrec.dialects.syntax import Real

SMALLEST_NORMAL = 2.0**-126


def total(values: Iterable[Value]) -> Value:
    """The sum of the values, from left to right. Python's `sum` would add a zero first."""
    return reduce(operator.add, values)


def exp(x: Value) -> Value:
    """`e` to the power of `x`."""
    return x.apply(alu.ExpOp)


def log(x: Value) -> Value:
    """The natural logarithm."""
    return x.apply(alu.LogOp)


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return x.apply(alu.TanhOp)


def erf(x: Value) -> Value:
    """The error function. GELU is `0.5 * x * (1 + erf(x * 0.5**0.5))`."""
    return x.apply(alu.ErfOp)


def exactly_over(x: Value | float, divisor: Value | float) -> Value:
    """A quotient that is rounded correctly, which a GPU's `/` need not be."""
    return (x if isinstance(x, Value) else cast(Value, divisor)).emitter.binary(alu.ExactDivOp, x, divisor)


def inverse(scale: Value, divide: Callable[[float, Value], Value] = operator.truediv) -> Value:
    """`1 / scale`, or 0 for a scale so small that this could be infinite."""
    return (abs(scale) < SMALLEST_NORMAL).select(0.0, divide(1.0, scale))


def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`"""
    return 1.0 / (1.0 + exp(-x))


def silu(x: Value) -> Value:
    """`x * sigmoid(x)`"""
    return x / (1.0 + exp(-x))


def gelu_tanh(x: Value) -> Value:
    """GELU by its approximation, `0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`."""
    return x * sigmoid(math.sqrt(8 / math.pi) * x * (1.0 + 0.044715 * x * x))


def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`"""
    # log(1 + e) is 2 atanh(e / (2 + e)), whose series keeps its precision however small e is.
    small = exp(-abs(x))
    ratio = small / (small + 2.0)
    series: Any = 1 / 15
    for odd in range(13, 0, -2):
        series = (ratio * ratio).fma(series, 1 / odd)
    return ratio.fma(series * 2.0, x.max(0.0)) + (x - x)  # The last term keeps a NaN.


ACTIVATIONS = {"silu": silu, "gelu_tanh": gelu_tanh}
"""By the names that the attribute `activation` of `nn.mlp` and `nn.moe` takes."""


def gated(gate: Value, up: Value, limit: Real | None, activation: str = "silu") -> Value:
    """`activation(gate) * up`. `limit` clamps `gate` from above and `up` on both sides; a NaN passes it."""
    if limit is not None:
        most = gate.emitter.scalar(limit.data, f32)
        gate, up = most.min(gate), (-most).max(most.min(up))
    return ACTIVATIONS[activation](gate) * up
