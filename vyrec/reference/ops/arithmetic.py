"""What many ops share."""

import numpy as np

from vyrec.reference.matrix import Matrix
from vyrec.reference.numbers import Array


def sigmoid(z: Array) -> Array:
    return np.exp(-np.logaddexp(0, -z))


def softmax(z: Array) -> Array:
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax_with(sinks: Array | None, z: Array) -> Array:
    """Each row's attention sink takes part of the probability, which is left out."""
    return softmax(z) if sinks is None else softmax(np.column_stack([z, sinks]))[:, :-1]


def plus(x: Array, addend: Array | None) -> Array:
    return x if addend is None else x + addend


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    if isinstance(weight, Matrix):
        return plus(np.concatenate([x @ chunk.T for chunk in weight.chunks()], -1), bias)
    return plus(x @ weight.T, bias)


def best_first(scores: Array) -> Array:
    """Indices along the last axis by falling score, ties to the lower index."""
    return np.argsort(-scores, -1, kind="stable")
