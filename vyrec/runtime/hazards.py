"""Which earlier dispatches one must follow, because of the memory that they share. CPUs and CUDA wait for those."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple


class Span(NamedTuple):
    region: str
    start: int
    end: int

    @staticmethod
    def of(region: str, start: int, size: int) -> "Span":
        """Outside the arena, buffers have a size of 0 and are told apart by their starts."""
        return Span(region, start, start + max(size, 1))


class Hazards:
    """Sets of dispatches are the bits of integers."""

    def __init__(self, every_span: Iterable[Span]) -> None:
        spans = sorted(set(every_span))
        self._overlaps = {span: [span] for span in spans}
        for number, span in enumerate(spans):
            while (number := number + 1) < len(spans) and spans[number][:2] < (span.region, span.end):
                self._overlaps[span].append(spans[number])
                self._overlaps[spans[number]].append(span)
        self._writers, self._users = defaultdict[Span, int](int), defaultdict[Span, int](int)

    def before(self, reads: Iterable[Span], writes: Iterable[Span] = ()) -> int:
        """A read comes after the writes of its memory, and a write after the reads too."""
        pairs = ((self._writers, reads), (self._users, writes))
        return reduce(or_, (known[other] for known, own in pairs for span in own for other in self._overlaps[span]), 0)

    def add(self, number: int, reads: Sequence[Span], writes: Sequence[Span]) -> None:
        for span in writes:
            self._writers[span] |= 1 << number
        for span in (*reads, *writes):
            self._users[span] |= 1 << number
