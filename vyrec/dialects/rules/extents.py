"""A view must lie within its buffer, a layer's KV cache within a page, and a constant's values fill it."""

import math
from collections.abc import Iterator
from itertools import islice, product

from vyrec.dialects import exec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import Ranges, extremes, ranges_of
from vyrec.dialects.nn.tensor import show_shape
from vyrec.dialects.rules.hazards import Footprint
from vyrec.dialects.shortcuts import ops_of
from vyrec.dialects.violation import Violation, name_of

MOST_CORNERS = 64


def corners(ranges: Ranges, program: exec.ProgramOp) -> Iterator[dict[str, int]]:
    """A buffer's extent is linear in each size, so the extremes decide."""
    for values in islice(product(*map(extremes, ranges.values())), MOST_CORNERS):
        sizes = dict(zip(ranges, values, strict=True))
        if all(sizes[one] <= sizes[other] for one, other in program.at_most.data if {one, other} <= sizes.keys()):
            yield sizes


def verify_view(op: exec.ViewOp, program: exec.ProgramOp) -> None:
    root, offset = exec.root_of(op.result)
    view, whole, bounds = layout_of(op.result), layout_of(root), program.largest
    if min(view.strides, default=0) < 0:
        raise Violation(op, "a stride cannot be negative")
    names = [size for size in view.shape + whole.shape if isinstance(size, str)]
    users = {user.when.data: user for user in exec.dispatches_on(op.result)}.values()
    # Only a predicate keeps the view of a named size within a fixed buffer, so an unused one may be of any size.
    cases = [ranges_of(user, bounds) for user in users] or [None if names else {}]
    for ranges in (ranges for ranges in cases if ranges is not None):
        for sizes in corners({name: ranges.get(name, range(1, 3)) for name in names}, program):
            if (end := offset + view.held(sizes)) > (size := whole.held(sizes)):
                when = "".join(f", with {name} = {value}" for name, value in sizes.items())
                raise Violation(
                    op, f"out of bounds: it ends at byte {end}, but {name_of(root, 'its buffer')} has {size}{when}"
                )


def verify_cache(op: exec.CacheOp) -> None:
    layout = layout_of(op.result)
    if op.offset is not None and layout.strides:
        sizes = {size: 1 for size in layout.shape if isinstance(size, str)}
        if (end := Footprint.of(op.result, op.offset.data, sizes).end) > layout.strides[0] and sizes:
            raise Violation(op, f"out of bounds: it ends at byte {end}, but a page has {layout.strides[0]}")


def verify_constant(op: exec.ConstantOp) -> None:
    shape = layout_of(op.result).shape
    if any(isinstance(size, str) for size in shape) or len(op.values.data) != math.prod(shape):
        raise Violation(op, f"its {len(op.values.data)} values do not fit the shape {show_shape(shape)}")


def verify_extents(program: exec.ProgramOp) -> None:
    for op in ops_of(program.body.block):
        if isinstance(op, exec.ViewOp):
            verify_view(op, program)
        elif isinstance(op, exec.CacheOp):
            verify_cache(op)
        elif isinstance(op, exec.ConstantOp):
            verify_constant(op)
