"""Ops that index a tensor in another way, and move no data."""

import math

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
)

from vyrec.dialects.nn.base import NnOp
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of
from vyrec.dialects.syntax import Int, Items


class ViewOp(NnOp):
    """Another way to index the memory of `x`."""

    x = operand_def(Tensor)

    def verify_(self) -> None:
        self.require(format_of(self.x) is format_of(self.result), "a view keeps its format")
        self.require(
            self.fits(shape_of(self.x), shape_of(self.result)), f"{self.result.type} is no view of {self.x.type}"
        )

    def fits(self, before: Shape, after: Shape) -> bool:
        raise NotImplementedError


@irdl_op_definition
class ReshapeOp(ViewOp):
    """Splits or joins axes. A first axis of a named size stays as it is."""

    name = "nn.reshape"

    def fits(self, before: Shape, after: Shape) -> bool:
        fixed = all(isinstance(size, int) for size in before[1:] + after[1:])
        if fixed and isinstance(before[0], int) and isinstance(after[0], int):
            return math.prod(before) == math.prod(after)
        return fixed and before[0] == after[0] and math.prod(before[1:]) == math.prod(after[1:])


@irdl_op_definition
class SliceOp(ViewOp):
    """`x[..., start : start + width]`, where `width` is the result's last size."""

    name = "nn.slice"
    start = prop_def(Int, default_value=Int(0))

    def fits(self, before: Shape, after: Shape) -> bool:
        if before[:-1] != after[:-1] or not isinstance(before[-1], int) or not isinstance(after[-1], int):
            return False
        return 0 <= self.start.data <= before[-1] - after[-1] and self.start.data % format_of(self.x).weights == 0


@irdl_op_definition
class TransposeOp(ViewOp):
    """Axis `i` of the result is axis `axes[i]` of `x`, which must not be quantised."""

    name = "nn.transpose"
    axes = prop_def(Items)

    def fits(self, before: Shape, after: Shape) -> bool:
        axes = self.axes.data
        permutes = len(axes) == len(before) and set(axes) == set(range(len(before)))
        return permutes and after == tuple(before[axis] for axis in axes) and not format_of(self.x).is_quantised
