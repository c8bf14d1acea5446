"""Rotary position embedding."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.rows import rms_norm
from vyrec.reference.ops.table import implements


def pair_members(width: int, pairs: str) -> tuple[slice, slice]:
    if pairs == "adjacent":
        return slice(0, width, 2), slice(1, width, 2)
    return slice(0, width // 2), slice(width // 2, width)


@implements(nn.RopeAnglesOp)
def rope_angles(
    positions: Array, frequencies: Array, divisors: Array | None, pairs: str, magnitude: float, lag: int = 0
) -> Array:
    rates = frequencies.astype(np.float32) / np.float32(1 if divisors is None else divisors)
    phases = np.outer((positions.astype(np.int64) - lag).astype(np.float32), rates).astype(np.float64)
    angles = np.empty((len(positions), 2, 2 * len(frequencies)))
    for members, sign in zip(pair_members(angles.shape[2], pairs), (-1, 1), strict=True):
        angles[:, 0, members], angles[:, 1, members] = np.cos(phases), sign * np.sin(phases)
    return magnitude * angles


@implements(nn.RopeOp)
def rope(
    x: Array,
    angles: Array | None,
    pairs: str,
    gain: Array | None = None,
    eps: float | None = None,
    leading: bool = False,
    back: bool = False,
    hadamard: int = 1,
) -> Array:
    result = np.array(x if eps is None else rms_norm(x, gain, eps))
    if angles is not None:
        width = angles.shape[-1]
        rotated = result[..., :width] if leading else result[..., -width:]
        first, second = pair_members(width, pairs)
        partner = np.empty_like(rotated)
        partner[..., first], partner[..., second] = rotated[..., second], rotated[..., first]
        rotated[...] = rotated * angles[:, None, 0] + (-partner if back else partner) * angles[:, None, 1]
    if hadamard == 1:
        return result
    signs = (-1.0) ** np.bitwise_count(np.arange(hadamard)[:, None] & np.arange(hadamard))
    return (result.reshape(-1, hadamard) @ signs).reshape(result.shape) / np.sqrt(hadamard)
