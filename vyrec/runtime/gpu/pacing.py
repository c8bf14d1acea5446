"""Decides where a step is cut into submissions, from its dispatches' costs and the device's measured speed.

Work has three measures, since devices differ in each: bytes, operations on weights, and operations on the KV cache.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vyrec.runtime.manifest import Cost, Entry

SUBMISSION_SECONDS = 0.2
"""A tenth of the time after which amdgpu resets a device. The rest is for kernels that are slower than the average."""
SLOWEST_RATES = {"discrete": (40e9, 500e9, 250e9), "software": (math.inf,) * 3}
SLOWEST_INTEGRATED = (10e9, 100e9, 50e9)
"""Each measure's rate a second, until the device has shown its own. A software device has no watchdog."""
MOST_SLOWING = 4
"""By one run, which may only have been held up."""


class Workload:
    """The work of a program's dispatches on the device."""

    def __init__(self, entry: Entry) -> None:
        numbers: dict[Cost | None, int] = {}
        own = (None if dispatch.on_host else dispatch.cost for dispatch in entry.dispatches)
        self._numbers = np.array([numbers.setdefault(cost, len(numbers)) for cost in own], np.intp)
        self._costs = list(numbers)

    def of(self, sizes: Mapping[str, int], positions: np.ndarray) -> np.ndarray:
        """A row of measures for each dispatch, in a step whose tokens have these positions."""
        lengths = positions.astype(np.int64) + 1
        ends_segment = np.diff(lengths, append=0) != 1
        work = np.zeros((len(self._costs), 3))
        for number, cost in enumerate(self._costs):
            if cost and cost.condition.holds(sizes):
                rows = sizes.get(cost.rows, 1)
                size = cost.weight_bytes(rows) + rows * cost.row_bytes + int(ends_segment.sum()) * cost.state_bytes
                kv_operations = 0
                for read in cost.kv_reads:
                    each = read.rows_at(lengths)
                    size += int(each[ends_segment].sum()) * read.row_bytes  # A segment's tokens share their rows.
                    kv_operations += int(each.sum()) * read.operations
                work[number] = size, rows * cost.row_operations, kv_operations
        return work[self._numbers]


class Cuts(NamedTuple):
    """Runs of dispatches. Each is a submission or, if it is one long dispatch, several."""

    starts: tuple[int, ...] = (0,)
    """The number of each run's first dispatch."""
    parts: tuple[int, ...] = (1,)


UNCUT = Cuts()


def cuts_of(loads: np.ndarray) -> Cuts:
    """`loads` is work, in units of what a submission may hold."""
    sums, starts, parts, start = np.cumsum(loads, axis=0), [], [], 0
    while start < len(loads):
        limits = 1 + (sums[start - 1] if start else np.zeros(3))
        end = min(int(column.searchsorted(limit, "right")) for column, limit in zip(sums.T, limits, strict=True))
        starts.append(start)
        parts.append(1 if end > start else math.ceil(loads[start].max()))
        start = max(end, start + 1)
    return Cuts(tuple(starts), tuple(parts)) if starts else UNCUT


class Throughput:
    """A run that did some work in some time shows that the device is at least that fast, in each measure."""

    def __init__(self, kind: str) -> None:
        self._rates = np.array(SLOWEST_RATES.get(kind, SLOWEST_INTEGRATED))

    def learn(self, work: np.ndarray, seconds: float, submissions: int) -> None:
        shown = work.sum(axis=0) / max(seconds, 1e-6)
        if seconds > submissions * SUBMISSION_SECONDS:
            self._rates *= np.clip((shown / self._rates).max(), 1 / MOST_SLOWING, 1)
        self._rates = np.maximum(self._rates, shown)

    def cuts_for(self, work: np.ndarray, recorded: Cuts | None) -> Cuts:
        """Cuts that are `recorded` stay while they are within a factor of two, as recording takes time too."""
        loads = work / (self._rates * SUBMISSION_SECONDS)
        cuts = cuts_of(loads)
        if recorded is None or cuts == UNCUT:
            return cuts
        longest = (np.add.reduceat(loads, recorded.starts).max(axis=1) / recorded.parts).max()
        return recorded if longest <= 2 and sum(recorded.parts) <= 2 * sum(cuts.parts) else cuts
