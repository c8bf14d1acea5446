"""Gives each dispatch of a persistent kernel its workgroups, by list scheduling on a rough model of time.

The critical path goes first, on the workgroups that are free earliest, so that they have loaded their weights by the
time that their inputs are ready. Time is in units of a handover between workgroups, about a microsecond.
"""

from collections.abc import Sequence
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np

from vyrec.runtime.cuda.dependencies import Waits

PRELOADED_BYTES = 1 << 17
"""About what a workgroup's registers can hold."""
FAIR_RATE, PEAK_RATE = 32e3, 64e3
"""The bytes that a workgroup reads in a unit of time, if all read at once, and at best."""


class Work(NamedTuple):
    phase: int
    tasks: int
    slots: int
    """How many of them a workgroup runs at once."""
    weight_bytes: int


class Assignment(NamedTuple):
    number: int
    workgroups: np.ndarray
    waits: Waits


@cache
def widths(tasks: int, slots: int, weight_bytes: int, workgroups: int) -> list[int]:
    """The first runs all tasks at once, or is wider if they have much to read. The others take more waves."""
    wanted = max(ceil(tasks / slots), min(weight_bytes // PRELOADED_BYTES, tasks))
    fewest = ceil(tasks / min(wanted, workgroups))
    return sorted({ceil(tasks / (fewest + more * slots)) for more in range(4)}, reverse=True)


def end_of(work: Work, width: int, workgroups: int, start: float, ready: float) -> float:
    """If it can load weights from `start` on, and its inputs are written at `ready`."""
    own = ceil(work.tasks / width)
    size, waves = work.weight_bytes * own / work.tasks, ceil(own / work.slots)
    rate, preloaded = min(FAIR_RATE * workgroups / width, PEAK_RATE), min(size / waves, PRELOADED_BYTES)
    return max(start + 1 + preloaded / rate, ready + 1) + (size - preloaded) / rate + 2 * waves - 1


def in_order(works: Sequence[Work], waits: Sequence[Waits], workgroups: int) -> list[int]:
    """In a phase, those that have the longest way to the end go first."""
    remaining = [0.0] * len(works)
    for number, work in reversed(list(enumerate(works))):
        remaining[number] += end_of(work, widths(*work[1:], workgroups)[0], workgroups, -np.inf, 0)
        for earlier in (*waits[number].late, *waits[number].early):
            remaining[earlier] = max(remaining[earlier], remaining[number])
    return sorted(range(len(works)), key=lambda number: (works[number].phase, -remaining[number]))


def assign(works: Sequence[Work], waits: Sequence[Waits], workgroups: int, most_waits: int) -> list[Assignment]:
    """Every workgroup takes its dispatches in the order of the result, so none waits for one that waits for it."""
    free, ends, found = np.zeros(workgroups), [0.0] * len(works), list[Assignment]()
    for number in in_order(works, waits, workgroups):
        work, (late, early), earliest = works[number], waits[number], free.argsort(kind="stable")
        ready, selected = (max(map(ends.__getitem__, each), default=0.0) for each in (late + early, early))
        starts = {n: max(free.item(earliest[n - 1]), selected + 1) for n in widths(*work[1:], workgroups)}
        ends[number], width = min((end_of(work, n, workgroups, start, ready), n) for n, start in starts.items())
        free[earliest[:width]] = ends[number]
        if early and ready <= selected and len(late + early) <= most_waits:  # A second poll would only cost time.
            late, early = [], early + late
        found.append(Assignment(number, earliest[:width], Waits(late, early)))
    return found
