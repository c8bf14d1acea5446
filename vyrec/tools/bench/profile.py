"""Sets each kernel's time against the work that it did, and against the device's roofline peaks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vyrec.runtime.manifest import Cost, Dispatch, KvRead
from vyrec.runtime.timeline import Timeline
from vyrec.tools.roofline import Peaks


@dataclass(frozen=True)
class KernelProfile:
    """A kernel's totals in one feed."""

    microseconds: float
    bytes: int
    operations: int
    bound: Literal["memory", "arithmetic"]
    """The limit at which its work would take longer."""
    limit: float
    """In bytes or operations a second."""
    share_of_limit: float


class Recording(NamedTuple):
    busy: np.ndarray
    """Each dispatch's ticks, summed over the workers."""
    timeline: Timeline
    segments: list[range]
    """The positions that each sequence took in each feed, in order."""


def rows_read(read: KvRead, segment: range) -> tuple[int, int]:
    """By all the tokens of a segment together, and how many of them are distinct."""
    each = read.rows_at(np.arange(segment.start + 1, segment.stop + 1))
    total, readers = int(each.sum()), np.flatnonzero(each)
    if read.slides and total:
        return total, int(each[readers[0]] + readers[-1] - readers[0])
    return total, min(segment.stop // read.ratio, total)


def work_of(cost: Cost, sizes: dict[str, int], segments: list[range]) -> tuple[float, float]:
    """The bytes and operations of a dispatch in one step. Each byte counts once, however often it is read."""
    if not cost.condition.holds(sizes):
        return 0, 0
    rows = sizes.get(cost.rows, 1)
    size, operations = cost.weight_bytes(rows) + rows * cost.row_bytes, rows * cost.row_operations
    size += len(segments) * cost.state_bytes
    for read in cost.kv_reads:
        for total, distinct in (rows_read(read, segment) for segment in segments):
            size, operations = size + distinct * read.row_bytes, operations + total * read.operations
    return size, operations


def steps_of(recording: Recording) -> Iterator[tuple[dict[str, int], list[range]]]:
    """Each step's sizes and segments. A long segment is cut among steps."""
    waiting = recording.segments[::-1]
    for call in recording.timeline.calls:
        segments, room = [], call.sizes["tokens"]
        while room:
            segment = waiting.pop()
            segments.append(segment[:room])
            waiting += filter(None, [segment[room:]])
            room -= len(segments[-1])
        yield call.sizes, segments


def profile_kernels(
    recording: Recording,
    dispatches: tuple[Dispatch, ...],
    peaks: Peaks,
    feeds: int,
    workers: int,
    host: Peaks | None = None,
) -> dict[str, KernelProfile]:
    """Longest first. A kernel's time is the mean of its workers', without their waits."""
    # A GPU's host has peaks of its own.
    offloaded = {dispatch.kernel for dispatch in dispatches if dispatch.on_host}
    seconds, costs = defaultdict[str, float](float), defaultdict[str, Counter[Cost]](Counter)
    tick, steps = recording.timeline.tick / 1e9, list(steps_of(recording))
    for dispatch, busy in zip(dispatches, recording.busy.tolist(), strict=True):
        if busy and dispatch.cost:
            seconds[dispatch.kernel] += busy * tick / workers / feeds
            costs[dispatch.kernel][dispatch.cost] += 1
    profiles = {}
    for kernel, time in sorted(seconds.items(), key=lambda item: -item[1]):
        works = [np.multiply(work_of(cost, *step), count) for cost, count in costs[kernel].items() for step in steps]
        size, operations = (math.ceil(total / feeds) for total in np.sum(works, axis=0))
        own = host if host and kernel in offloaded else peaks
        cost = next(iter(costs[kernel]))
        bandwidth, peak = own.bandwidth, own.peak(cost.arithmetic, cost.weight_bits)
        reading, computing = size / bandwidth, operations / peak
        profiles[kernel] = KernelProfile(
            microseconds=time * 1e6,
            bytes=size,
            operations=operations,
            bound="memory" if reading >= computing else "arithmetic",
            limit=bandwidth if reading >= computing else peak,
            share_of_limit=max(reading, computing) / time,
        )
    return profiles
