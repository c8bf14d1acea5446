"""Ops that treat each token's row alike."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import linear, sigmoid
from vyrec.reference.ops.table import implements


@implements(nn.EmbedOp)
def embed(table: Array, tokens: Array, scale: float) -> Array:
    return scale * table[tokens]


@implements(nn.TakeRowsOp)
def take_rows(x: Array, rows: Array, back: int = 0) -> Array:
    return x[np.maximum(rows, back) - back]


@implements(nn.ConcatOp)
def concat(op: nn.ConcatOp, **named: Array) -> Array:
    return np.concatenate([named[name] for name in op.named_operands()], 1)


@implements(nn.TakeColumnsOp)
def take_columns(x: Array, columns: Array, experts: Array | None) -> Array:
    if experts is None:
        return x[..., columns]
    return np.take_along_axis(x[:, None] if x.ndim == 2 else x, columns[experts, 0].astype(np.intp), -1)


@implements(nn.AddOp)
def add(residual: Array, branch: Array, scale: float) -> Array:
    return residual + scale * branch


@implements(nn.RmsNormOp)
def rms_norm(x: Array, gain: Array | None, eps: float) -> Array:
    unit = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)
    return unit if gain is None else gain * unit


@implements(nn.LayerNormOp)
def layer_norm(x: Array, gain: Array, bias: Array, eps: float) -> Array:
    return bias + gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def swiglu(gate: Array, up: Array, limit: float | None = None, activation: str = "silu") -> Array:
    """With "gelu_tanh", a GeGLU."""
    if limit is not None:
        gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
    if activation == "gelu_tanh":
        return 0.5 * gate * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) * up
    return gate * sigmoid(gate) * up


@implements(nn.MlpOp)
def mlp(
    x: Array,
    gate: Array,
    up: Array,
    down: Array,
    gate_bias: Array | None = None,
    up_bias: Array | None = None,
    down_bias: Array | None = None,
    limit: float | None = None,
    activation: str = "silu",
) -> Array:
    return linear(swiglu(linear(x, gate, gate_bias), linear(x, up, up_bias), limit, activation), down, down_bias)


@implements(nn.LmHeadOp)
def lm_head(x: Array, weight: Array, bias: Array | None, scale: float) -> Array:
    return scale * linear(x, weight, bias)
