"""Accesses in `loop` and `vec` kernels must stay within their buffers, wherever their indices are known."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import MemoryWriteEffect

from vyrec.dialects import alu, exec, loop, matrix, simt, vec
from vyrec.dialects.arithmetic import width_of
from vyrec.dialects.block import broadcast
from vyrec.dialects.buffer import Buffer, Layout, layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED, Ranges, dispatches_of, extremes, ranges_of
from vyrec.dialects.rules.calls import Kernel, effects_of, stated_buffers
from vyrec.dialects.rules.sampling import Sample
from vyrec.dialects.traversal import children
from vyrec.dialects.violation import Violation, name_of

WIDEST_READ = 16
"""Bytes. A GPU reads narrow fields by aligned words, up to four at once, and buffers are padded for that."""
LONE_SIZES = (1, 8, 64)
"""A kernel that nothing dispatches may be meant for only some sizes, so it is refused if it fails at all of these."""

Buffers = dict[SSAValue, Layout | None]
"""Behind the pointers of a `vec` kernel. Each points at the start of its buffer, even if the layout is unknown."""


class Dispatched(NamedTuple):
    op: exec.DispatchOp
    ranges: Ranges


def outside(values: Any, mask: Any, size: int | None, length: int = 1) -> int | None:
    """A position outside `size`, if one of the runs of `length` from `values` on, where `mask` holds, has one."""
    values, mask = np.broadcast_arrays(values, mask)
    if not (values := values[mask != 0]).size:
        return None
    if (first := int(values.min())) < 0:
        return first
    return last if size is not None and (last := int(values.max()) + length - 1) >= size else None


def verify_index(
    op: Operation, sample: Sample, buffer: SSAValue, axis: int, values: Any, mask: Any, length: int
) -> None:
    layout = layout_of(buffer)
    size = room = sample.size(layout.shape[axis])
    if size and layout.panels and axis == len(layout.shape) - 2:
        room = -(-size // layout.panels.rows) * layout.panels.rows
    if (position := outside(values, mask, room, length)) is not None:
        named = layout.shape[axis]
        has = f"{named} = {size}" if isinstance(named, str) and size else named
        raise Violation(op, f"out of bounds: index {position} on axis {axis} of {name_of(buffer)}, whose size is {has}")


def is_flat(op: loop.LoadOp | loop.StoreOp, sample: Sample) -> bool:
    """A contiguous table of indices may be read as one row, from its first."""
    layout, outer = layout_of(op.buffer), op.indices[:-1]
    is_table = layout.format.is_integer and not (layout.strides or layout.panels)
    return is_table and bool(outer) and all(sample.is_constant(index) and not sample[index].any() for index in outer)


def verify_block_access(op: loop.LoadOp | loop.StoreOp, sample: Sample) -> None:
    mask = sample[op.mask] if op.mask else True
    if is_flat(op, sample):
        sizes = list(map(sample.size, layout_of(op.buffer).shape))
        values, size = sample[op.indices[-1]], None if None in sizes else math.prod(filter(None, sizes))
        if values is not None and mask is not None and (position := outside(values, mask, size)) is not None:
            raise Violation(op, f"out of bounds: index {position} of {name_of(op.buffer)}, read as one row")
        return
    for axis, index in enumerate(op.indices):
        if (values := sample[index]) is None:
            continue
        if mask is not None:
            verify_index(op, sample, op.buffer, axis, values, mask, 1)
        elif sample.is_constant(index) and broadcast([index.type])[1] == 1:  # A mask can only leave out columns.
            verify_index(op, sample, op.buffer, axis, values, True, 1)


def verify_rows(
    op: Operation,
    sample: Sample,
    buffer: SSAValue,
    indices: Sequence[SSAValue],
    limit: SSAValue | None,
    depth: tuple[int, int] = (-1, 1),
) -> None:
    """Of one side of a product. `depth` is an axis, and how far it is read."""
    for axis, index in enumerate(indices):
        values, mask = sample[index], True
        if values is not None and limit is not None and broadcast([index.type])[1] > 1:
            mask = False if sample[limit] is None else values < sample[limit]
        if values is not None:
            verify_index(op, sample, buffer, axis, values, mask, depth[1] if axis == depth[0] else 1)


def verify_dot(op: loop.DotOp, sample: Sample) -> None:
    if (depth := sample[op.depth]) is not None and depth > 0:
        verify_rows(op, sample, op.a, op.a_indices, None, (len(op.a_indices) - 1, int(depth)))
        verify_rows(op, sample, op.b, op.b_indices, op.limit, (op.b_axis.data, int(depth)))


def bytes_behind(pointer: SSAValue, buffers: Buffers, sample: Sample) -> int | None:
    if isinstance(pointer.owner, vec.LocalOp):
        return pointer.owner.size.data
    if isinstance(pointer.owner, vec.TableOp):
        return 8 * len(pointer.owner.values.data)
    if (layout := buffers.get(pointer)) and all(map(sample.size, layout.shape)):
        return layout.held(sample.bounds)
    return None


def buffers_of(function: vec.FunctionOp, dispatches: Sequence[Dispatched]) -> Buffers:
    """Those that it states, or else those on which all of its dispatches agree."""
    given = {tuple(each.op.operand_types) for each in dispatches}
    types = stated_buffers(function) or (given.pop() if len(given) == 1 else ())
    pairs = zip(function.body.block.args, types, strict=False)
    unknown: Buffers = dict.fromkeys(function.body.block.args if function.role.data == "kernel" else ())
    return unknown | {pointer: type.data for pointer, type in pairs if isinstance(type, Buffer)}


def moved(op: vec.AccessOp) -> tuple[int, int] | None:
    """The lanes of an access, and the bytes in each. None for a hint, which may have any address."""
    match op:
        case vec.LoadOp() | vec.AtomicOp():
            type, count = op.result.type, 1
        case vec.StoreOp():
            type, count = op.value.type, 1
        case vec.LoadWordsOp() | vec.StoreWordsOp():
            type, count = op.words[0].type, len(op.words)
        case simt.CopyOp():
            type, count = op.spread.type, 4
        case matrix.LoadOp() | matrix.StoreOp():
            tile: Any = op.result.type if isinstance(op, matrix.LoadOp) else op.value.type
            role, rows, columns = tile.data
            if isinstance(op, matrix.LoadOp) and op.transposed.data:
                rows, columns = columns, rows
            return 1, (rows - 1) * op.stride.data + columns * (4 if role == "sum" else 2)
        case _:
            return None
    return max(alu.lanes_of(type), 1), count * max(width_of(type) // 8, 1)


def verify_vector_access(op: vec.AccessOp, sample: Sample, buffers: Buffers) -> None:
    if (offset := sample[op.offset]) is None or (shape := moved(op)) is None:
        return
    if (size := bytes_behind(op.base, buffers, sample)) is None and op.base not in buffers:
        return
    (lanes, length), spread, mask = shape, getattr(op, "spread", None), getattr(op, "mask", None)
    steps, active = sample[spread] if spread else np.arange(lanes) * length, sample[mask] if mask else True
    if steps is not None and active is not None:
        room = size if size is None or op.has_trait(MemoryWriteEffect) else -(-size // WIDEST_READ) * WIDEST_READ
        if (position := outside(offset + op.plus.data + steps, active, room, length)) is not None:
            has = "" if size is None else f", which has {size}"
            raise Violation(op, f"out of bounds: byte {position} of {name_of(op.base)}{has}")


def verify_sample(kernel: Kernel, sample: Sample, buffers: Buffers) -> None:
    for op in sample.run(kernel.body.block):
        match op:
            case vec.AccessOp():
                verify_vector_access(op, sample, buffers)
            case loop.LoadOp() | loop.StoreOp():
                verify_block_access(op, sample)
            case loop.DotOp():
                verify_dot(op, sample)
            case loop.CopyOp():
                width = int(layout_of(op.destination).shape[1])
                verify_rows(op, sample, op.source, op.indices, None, (len(op.indices) - 1, width))
            case loop.UnpackOp() if (uses := sample[op.uses]) is not None and uses > 0:
                verify_rows(op, sample, op.matrix, op.indices, op.limit)
            case loop.FetchOp():
                verify_rows(op, sample, op.stack, [op.matrix], None)


def bounds_of(dispatches: Sequence[Dispatched]) -> dict[str, int]:
    """The largest value of each size that has a bound in all of them."""
    names = {name for each in dispatches for name in each.ranges}
    most = {name: max(each.ranges.get(name, [UNBOUNDED])[-1] for each in dispatches) for name in names}
    return {name: bound for name, bound in most.items() if bound < UNBOUNDED}


def verify_at(kernel: Kernel, sizes: Mapping[str, int], dispatches: Sequence[Dispatched]) -> None:
    buffers = buffers_of(kernel, dispatches) if isinstance(kernel, vec.FunctionOp) else {}
    for last in (False, True):
        verify_sample(kernel, Sample(sizes, bounds_of(dispatches), last), buffers)


def verify_lone_kernel(kernel: exec.KernelOp, rows: str) -> None:
    *others, last = LONE_SIZES
    for count in others:
        with suppress(Violation):
            return verify_at(kernel, {rows: count}, ())
    verify_at(kernel, {rows: last}, ())


def verify_tiled_kernel(kernel: exec.KernelOp, dispatches: Sequence[Dispatched]) -> None:
    """At the fewest and the most rows of its result. The IR does not state how other sizes depend on that one."""
    written = sorted(effects_of(kernel, {}).written)
    rows = layout_of(kernel.body.block.args[written[0]]).shape[0] if written else None
    if isinstance(rows, str) and not dispatches:
        verify_lone_kernel(kernel, rows)
    counts = {count for each in dispatches if rows in each.ranges for count in extremes(each.ranges[rows])}
    for sizes in [{str(rows): count} for count in sorted(counts)] or [{}]:
        verify_at(kernel, sizes, dispatches)


def verify_accesses(module: ModuleOp) -> None:
    dispatched = defaultdict[str, list[Dispatched]](list)
    for program in children(module, exec.ProgramOp):
        for op in {(op.callee.data, op.when.data, *op.operand_types): op for op in dispatches_of(program)}.values():
            if not op.host_rows.data and (ranges := ranges_of(op, program.largest)) is not None:
                dispatched[op.callee.data].append(Dispatched(op, ranges))
    for kernel in module.ops:
        if isinstance(kernel, vec.FunctionOp):
            verify_at(kernel, {}, dispatched[kernel.sym_name.data])
        elif isinstance(kernel, exec.KernelOp) and kernel.grid:
            verify_tiled_kernel(kernel, dispatched[kernel.sym_name.data])
