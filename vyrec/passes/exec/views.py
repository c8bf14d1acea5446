"""The strides and the offset that make a buffer show what an `nn` view means."""

import math

from vyrec.dialects import nn
from vyrec.dialects.buffer import Buffer, Layout
from vyrec.errors import CompileError


def view_of(op: nn.ViewOp, layout: Layout) -> tuple[Buffer, int] | None:
    """The view's type and byte offset in a buffer of that layout, or `None` if only a contiguous copy can be viewed."""
    tensor = nn.tensor_of(op.result)
    if layout.panels:
        raise CompileError(f"{op.name} cannot view a weight that lies in panels. Remove its `panels`.")
    if any(isinstance(size, str) for size in layout.shape[1:] + tensor.shape[1:]):
        raise CompileError(f"{op.name} gives {tensor}, but only the first size of a view and its source may be named.")
    strides = layout.byte_strides({})
    match op:
        case nn.SliceOp():
            return Buffer.of(tensor, strides), op.start.data // layout.format.weights * strides[-1]
        case nn.TransposeOp():
            return Buffer.of(tensor, [strides[axis] for axis in op.axes.data]), 0
    reshaped = reshaped_strides(layout, tensor.shape)
    return None if reshaped is None else (Buffer.of(tensor, reshaped), 0)


def reshaped_strides(layout: Layout, shape: nn.Shape) -> list[int] | None:
    """Axes can be regrouped if one step leads from each of their blocks to the next."""

    def evenly_spaced(shape: nn.Shape) -> list[int]:
        blocks = [*shape[1:-1], shape[-1] // layout.format.weights] if len(shape) > 1 else []
        return [strides[-1] * math.prod(blocks[axis + 1 :]) for axis in range(len(blocks))]

    strides = layout.byte_strides({})
    if shape[0] != layout.shape[0]:
        is_contiguous = list(strides) == evenly_spaced((1, *layout.shape))
        return evenly_spaced((1, *shape)) if is_contiguous else None
    return [strides[0], *evenly_spaced(shape)] if strides[1:] == evenly_spaced(layout.shape) else None
