"""Hyper-connections."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import linear, sigmoid, softmax
from vyrec.reference.ops.rows import rms_norm
from vyrec.reference.ops.table import implements


def apart(x: Array, width: int) -> Array:
    """`[tokens, streams, width]`"""
    return x.reshape(len(x), -1, width)


@implements(nn.RepeatOp)
def repeat(x: Array, op: nn.RepeatOp) -> Array:
    return np.tile(x, nn.shape_of(op.result)[1] // x.shape[1])


@implements(nn.StreamLogitsOp)
def stream_logits(x: Array, weight: Array, base: Array, scale: Array, eps: float, op: nn.StreamLogitsOp) -> Array:
    parts = [op.streams, op.streams, op.streams**2][: len(scale)]
    return scale.repeat(parts) * linear(rms_norm(x, None, eps), weight) + base


@implements(nn.JoinStreamsOp)
def join_streams(x: Array, logits: Array, eps: float, op: nn.JoinStreamsOp) -> Array:
    streams = apart(x, nn.shape_of(op.result)[1])
    return np.einsum("ti,tid->td", sigmoid(logits[:, : streams.shape[1]]) + eps, streams)


@implements(nn.SinkhornOp)
def sinkhorn(logits: Array, iterations: int, eps: float, op: nn.SinkhornOp) -> Array:
    _, b, c = np.split(logits, [op.streams, 2 * op.streams], 1)
    weights = eps + softmax(apart(c, op.streams))
    for axis in (1, *(2, 1) * (iterations - 1)):
        weights /= eps + weights.sum(axis, keepdims=True)
    return np.concatenate([2 * sigmoid(b), weights.reshape(len(logits), -1)], 1)


@implements(nn.MixStreamsOp)
def mix_streams(x: Array, branch: Array, mixing: Array) -> Array:
    streams = apart(x, branch.shape[1])
    post, weights = np.split(mixing, [count := streams.shape[1]], 1)
    mixed = post[..., None] * branch[:, None] + np.einsum("tij,tid->tjd", apart(weights, count), streams)
    return mixed.reshape(x.shape)
