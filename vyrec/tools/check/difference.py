"""How far a result is from the reference, and the report of one that is too far."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import nn
from vyrec.dialects.module import is_exact
from vyrec.formats.catalogue import BF16, FIXED16
from vyrec.formats.encoding import Format
from vyrec.passes.target import target_of
from vyrec.reference.numbers import Array, rounding_error

SUM_ERROR = 2**-20
"""What a few float32 additions can lose of their result."""
VERIFICATION = "verification"
"""Stands for the call of a difference that the verifier found."""


@dataclass(frozen=True)
class Difference:
    program: str
    call: str
    kernel: str | None
    layer: str | None
    problem: str
    error: float | None = None


class Accepted(NamedTuple):
    """An error, with the tolerance that held for its value. Some values have a wider one than others."""

    error: float
    tolerance: float


def tolerance_of(module: ModuleOp) -> float:
    """For the work of one kernel. A GPU's `fast` kernels round inside, where the reference cannot follow."""
    if is_exact(module):
        return 1e-4
    if not (target := target_of(module)).is_host:
        return 1e-2 if target.has_mma else 5e-3
    return 1e-3


def slack_of(op: object) -> int:
    """Times the tolerance. Against BF16 or fixed point, attention rounds its weights, which the reference cannot."""
    return 4 if isinstance(op, nn.HeadsAttendOp) and nn.format_of(op.values) in (BF16, FIXED16) else 1


def error_of(found: Array, expected: Array, format: Format, baseline: Array | None = None) -> float:
    """The largest error that rounding to `format` does not explain, as a fraction of its row's largest value.

    A small branch is lost in a large residual, so a sum is measured against that branch, the `baseline`.
    Where `expected` is NaN, as in a cache's unwritten rows, anything is right.
    """
    if format.is_integer:
        return 0.0 if np.array_equal(found, expected) else np.inf
    with np.errstate(all="ignore"):
        excess, sizes = np.abs(found - expected), np.abs(expected)
        scale = np.fmax.reduce((sizes if baseline is None else np.abs(baseline)).reshape(len(expected), -1), 1)
        excess -= rounding_error(format, expected)
        excess -= SUM_ERROR * sizes
        if np.isnan(worst := excess.reshape(len(expected), -1).max(1)).any():
            worst = np.where(np.isnan(expected) | (found == expected), 0, excess).reshape(len(expected), -1).max(1)
        worst = np.max(worst / np.fmax(scale, 1e-30))
    return np.inf if np.isnan(worst) else max(float(worst), 0.0)
