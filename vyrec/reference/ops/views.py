"""Data and views."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.table import implements


@implements(nn.ConstantOp)
def constant(values: tuple[float, ...]) -> Array:
    return np.array(values, np.float32).astype(np.float64)


@implements(nn.ReshapeOp)
def reshape(x: Array, op: nn.ReshapeOp) -> Array:
    return np.asarray(x).reshape(-1, *nn.shape_of(op.result)[1:])


@implements(nn.SliceOp)
def slice_(x: Array, start: int, op: nn.SliceOp) -> Array:
    return np.asarray(x)[..., start : start + nn.shape_of(op.result)[-1]]


@implements(nn.TransposeOp)
def transpose(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x).transpose(axes)


@implements(nn.OffloadOp)
def offload(
    y: Array, x: Array, callee: str, rows: int, tokens: Array | None = None, experts: Array | None = None
) -> Array:
    return np.asarray(y)


@implements(nn.ConvertOp)
def convert(x: Array) -> Array:
    return np.asarray(x)  # The interpreter rounds every result to its format.
