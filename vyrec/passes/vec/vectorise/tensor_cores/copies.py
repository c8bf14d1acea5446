"""Copies runs of float16 to shared memory: asynchronously if they are stored so, and otherwise through registers."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vyrec.dialects import simt, vec
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import moved
from vyrec.passes.vec.vectorise.memory import Memory, Position, Reader
from vyrec.passes.vec.vectorise.tensor_cores.f16_operands import RUN, F16Operand
from vyrec.passes.vec.vectorise.tensor_cores.staging import chosen
from vyrec.passes.vec.vectorise.tensor_cores.tiles import in_shared
from vyrec.passes.vec.vectorise.workgroup import Workgroup
from vyrec.targets import Target

LINE_RUNS = 8
"""In a cache line, and across shared memory's banks. An asynchronous copy is slow if it parts a line."""


class RowRun(NamedTuple):
    """For each lane: run `number` of the block's row `row`, which starts at `position`."""

    row: Index
    number: Index
    position: Position


def row_runs(workgroup: Workgroup, rows: Sequence[Position], width: int) -> Iterator[RowRun]:
    """Those of a subgroup's own rows. Neighbouring lanes get neighbouring runs, and spare lanes repeat some."""
    lanes, lane = workgroup.e.lanes, Index(workgroup.e, {}, stride=1)
    sharing = math.gcd(width // RUN, lanes)
    together = math.gcd(lanes // sharing, len(rows))
    which = lane // sharing % together
    for top in range(0, len(rows), together):
        start = [chosen(which, indices) for indices in zip(*rows[top : top + together], strict=True)]
        for number in (lane % sharing + first for first in range(0, width // RUN, sharing)):
            yield RowRun((which + top) * workgroup.ways.rows + workgroup.row, number, moved(start, -1, number * RUN))


def start_copy(source: Memory, start: Index, shared: Value, address: Index, filled: Value | None = None) -> None:
    """Of a run in each lane."""
    e, offsets = source.e, {"source_offset": start.uniform.wide(), "source_spread": source.spread(start)}
    place = in_shared(shared, address) | {"spread": e.splat(address.varying.narrow())}
    e.emit(
        simt.CopyOp, None, **place, source=source.base, **offsets, filled=None if filled is None else e.splat(filled)
    )


def copy_runs(
    source: F16Operand, shared: Value, runs: Sequence[tuple[Position, Index, Value | None]], target: Target
) -> None:
    """Each run has its position, its address in `shared`, and whether it is filled, if it may be zeros instead."""
    e, reader = source.memory.e, Reader(source.memory, in_words=True)
    is_ready = target.copies_asynchronously and all(source.is_ready_run(position) for position, _, _ in runs)
    loaded = [[] if is_ready else source.run(reader, position) for position, _, _ in runs]
    for (position, address, filled), words in zip(runs, loaded, strict=True):
        if is_ready:
            start_copy(source.memory, source.memory.cells("value", position)[0].address, shared, address, filled)
        else:
            place = in_shared(shared, address) | {"spread": e.splat(address.varying.narrow())}
            words = words if filled is None else [e.splat(filled).select(word, 0) for word in words]
            e.emit(vec.StoreWordsOp, None, **place, words=words)


def await_copies(shared: Value, target: Target) -> None:
    if target.copies_asynchronously:
        shared.emitter.emit(simt.AwaitCopiesOp, None, shared, shared.emitter.scalar(0))


def publish(shared: Value, target: Target) -> None:
    if target.has_warpgroup_mma:
        shared.emitter.emit(simt.ProxyFenceOp, None, shared, shared.emitter.scalar(0))


def prefetch_rows(source: Memory, rows: Sequence[Position], target: Target) -> None:
    size = min((format := source.layout.format).row_bytes(source.layout.shape[-1]), simt.MOST_PREFETCHED)
    for row in rows if target.copies_asynchronously else ():
        start = source.cells(next(iter(format.fields)), row)[0].address.uniform
        source.e.emit(simt.PrefetchOp, None, source.base, start.wide(), size=size)


def copy_bytes(workgroup: Workgroup, source: Memory, rows: Sequence[Position], local: Memory, target: Target) -> None:
    """Rows that adjoin are one stretch, though a single one need not start at a whole run. Spare lanes repeat some."""
    e, (stride, _), size = workgroup.e, local.layout.byte_strides({}), local.layout.size({})
    starts = [source.cells("codes", row)[0].address - workgroup.row * stride for row in rows]
    adjoin = all((start - starts[0]).known == n * workgroup.size * stride for n, start in enumerate(starts))
    if not (
        target.copies_asynchronously and adjoin and source.is_aligned(starts[0], 2 * RUN) and size % (2 * RUN) == 0
    ):
        raise CompileError("a loop.copy of quantised rows needs asynchronous copies, and aligned rows that adjoin")
    own, runs = workgroup.number * e.lanes + Index(e, {}, stride=1), size // (2 * RUN)
    for first in range(0, runs, workgroup.size * e.lanes):
        address = (own + first) % runs * (2 * RUN)
        start_copy(source, starts[0] + address, local.base, address)


def copy_rows(
    workgroup: Workgroup, source: Memory, rows: Sequence[Position], local: Memory, count: Index | None, target: Target
) -> None:
    if local.layout.format.is_quantised:
        return copy_bytes(workgroup, source, rows, local, target)
    (stride, _), width = local.layout.byte_strides({}), int(local.layout.shape[1])
    if not local.is_shared or workgroup.ways.rows != workgroup.size or width % RUN or stride % (2 * RUN):
        raise CompileError(f"a loop.copy needs a GPU, ways that divide only rows, and whole runs of {RUN} columns")
    runs = []
    for row, number, position in row_runs(workgroup, rows, width):
        address = local.cells("value", [row, number * RUN])[0].address
        runs.append((position, address, None if count is None else row.narrow() < count.narrow()))
    copy_runs(F16Operand(source, -1), local.base, runs, target)
