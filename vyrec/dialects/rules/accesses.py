"""Accesses in `loop` and `vec` kernels must stay within their buffers, wherever their indices are known."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.traits import MemoryWriteEffect

from vyrec.dialects import alu, exec, loop, matrix, vec
from vyrec.dialects.arithmetic import width_of
from vyrec.dialects.block import broadcast
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.rules.calls import effects_of, stated_buffers
from vyrec.dialects.rules.sampling import Sample
from vyrec.dialects.rules.sizes import Ranges, dispatches_of, extremes, ranges_of
from vyrec.dialects.violation import Violation, name_of

WIDEST_READ = 16
"""Bytes. A GPU reads narrow fields by aligned words, up to four at once, and buffers are padded for that."""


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


def bytes_behind(pointer: SSAValue, function: vec.FunctionOp) -> int | None:
    if isinstance(pointer.owner, vec.LocalOp):
        return pointer.owner.size.data
    if isinstance(pointer.owner, vec.TableOp):
        return 8 * len(pointer.owner.values.data)
    stated = stated_buffers(function) or ()
    if isinstance(pointer, BlockArgument) and pointer.block is function.body.block and pointer.index < len(stated):
        buffer = stated[pointer.index]
        if isinstance(buffer, Buffer) and all(isinstance(size, int) for size in buffer.data.shape):
            return buffer.data.held({})
    return None


def moved(op: vec.AccessOp) -> tuple[int, int] | None:
    """The lanes of an access, and the bytes in each. None for a hint, which may have any address."""
    match op:
        case vec.LoadOp() | vec.AtomicOp():
            type, count = op.result.type, 1
        case vec.StoreOp():
            type, count = op.value.type, 1
        case vec.LoadWordsOp() | vec.StoreWordsOp():
            type, count = op.words[0].type, len(op.words)
        case matrix.LoadOp() | matrix.StoreOp():
            tile: Any = op.result.type if isinstance(op, matrix.LoadOp) else op.value.type
            role, rows, columns = tile.data
            if isinstance(op, matrix.LoadOp) and op.transposed.data:
                rows, columns = columns, rows
            return 1, (rows - 1) * op.stride.data + columns * (4 if role == "sum" else 2)
        case _:
            return None
    return max(alu.lanes_of(type), 1), count * max(width_of(type) // 8, 1)


def verify_vector_access(op: vec.AccessOp, sample: Sample, function: vec.FunctionOp) -> None:
    if (offset := sample[op.offset]) is None or (size := bytes_behind(op.base, function)) is None:
        return
    if (shape := moved(op)) is None:
        return
    (lanes, length), spread, mask = shape, getattr(op, "spread", None), getattr(op, "mask", None)
    steps, active = sample[spread] if spread else np.arange(lanes) * length, sample[mask] if mask else True
    if steps is not None and active is not None:
        room = size if op.has_trait(MemoryWriteEffect) else -(-size // WIDEST_READ) * WIDEST_READ
        if (position := outside(offset + op.plus.data + steps, active, room, length)) is not None:
            raise Violation(op, f"out of bounds: byte {position} of {name_of(op.base)}, which has {size}")


def verify_sample(kernel: exec.KernelOp | vec.FunctionOp, sample: Sample) -> None:
    for op in sample.run(kernel.body.block):
        match op:
            case vec.AccessOp() if isinstance(kernel, vec.FunctionOp):
                verify_vector_access(op, sample, kernel)
            case loop.LoadOp() | loop.StoreOp():
                verify_block_access(op, sample)
            case loop.DotOp():
                verify_dot(op, sample)
            case loop.UnpackOp() if (uses := sample[op.uses]) is not None and uses > 0:
                verify_rows(op, sample, op.matrix, op.indices, op.limit)
            case loop.FetchOp():
                verify_rows(op, sample, op.stack, [op.matrix], None)


def sizes_to_try(kernel: exec.KernelOp, dispatched: Sequence[Ranges]) -> list[dict[str, int]]:
    """The fewest and the most rows of its result. Other sizes depend on that one in ways that the IR does not state."""
    written = sorted(effects_of(kernel).written)
    name = layout_of(kernel.body.block.args[written[0]]).shape[0] if written else None
    counts = {count for ranges in dispatched if name in ranges for count in extremes(ranges[name])}
    return [{str(name): count} for count in sorted(counts)] or [{}]


def verify_accesses(module: ModuleOp) -> None:
    dispatched = defaultdict[str, list[Ranges]](list)
    for program in (op for op in module.ops if isinstance(op, exec.ProgramOp)):
        for op in {(op.callee.data, op.when.data): op for op in dispatches_of(program)}.values():
            if ranges := ranges_of(op, program.largest):
                dispatched[op.callee.data].append(ranges)
    for kernel in module.ops:
        if isinstance(kernel, vec.FunctionOp):
            cases = [dict[str, int]()]
        elif isinstance(kernel, exec.KernelOp) and isinstance(kernel.body.block.last_op, loop.GridOp):
            cases = sizes_to_try(kernel, dispatched[kernel.sym_name.data])
        else:
            continue
        for sizes in cases:
            for last in (False, True):
                verify_sample(kernel, Sample(sizes, last))
