"""When each part of some runs happened, and on which worker."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MOST_SPANS = 1 << 19
"""A timeline keeps the first so many, and only counts the rest."""


class Call(NamedTuple):
    """One run of a program."""

    sizes: dict[str, int]
    start: int
    end: int
    """Both by `time.perf_counter_ns`."""
    ticks: int
    """Its length by the device's clock, or 0 from code that records nothing."""
    spans: np.ndarray
    """Rows of worker, dispatch, start and end, in ticks since the run began."""


@dataclass
class Timeline:
    calls: list[Call] = field(default_factory=list)
    room: int = MOST_SPANS
    dropped: int = 0
    known_tick: float | None = None
    """In nanoseconds, from a device that states it."""

    def add(self, call: Call, spans: int) -> None:
        """`spans` also counts those that the call had no room for."""
        kept = call.spans[: self.room].copy()
        self.calls.append(call._replace(spans=kept))
        self.room, self.dropped = self.room - len(kept), self.dropped + spans - len(kept)

    @property
    def is_recorded(self) -> bool:
        return bool(self.known_tick) or any(call.ticks for call in self.calls)

    @property
    def tick(self) -> float:
        """In nanoseconds. The host's times enclose the device's, so the least ratio is the truest."""
        return self.known_tick or min((call.end - call.start) / call.ticks for call in self.calls if call.ticks)
