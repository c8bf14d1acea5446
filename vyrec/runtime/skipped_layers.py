"""Tracks where a sequence's sliding windows are missing, because a long prompt skipped the layers that keep them.

`skip-prompt-layers` runs a dispatch only near the end of a prompt if nothing later reads its earlier rows. Any
`warm_up` tokens that go through all layers fill every window again, with the same bits.
"""

from typing import NamedTuple

from vyrec.runtime.abi import CHECKPOINT_INTERVAL
from vyrec.runtime.sliding_caches import SLACK


class Gap(NamedTuple):
    """The results of the tokens from `end` on are right, but the sequence cannot go on from between the two."""

    start: int
    end: int


def checkpoint_before(position: int) -> int:
    return max(position - position % CHECKPOINT_INTERVAL, 0)


class SkippedLayers:
    def __init__(self, warm_up: int) -> None:
        self._warm_up = warm_up
        self._gaps: list[Gap] = []

    def first_result(self, length: int) -> int:
        """The first token that gets a right result, if the sequence goes on from `length`."""
        return next((gap.end for gap in self._gaps if gap.start < length < gap.end), length)

    def first_reader_of(self, positions: range) -> int:
        return max((end for start, end in self._gaps if start < positions.stop and positions.start < end), default=0)

    def start_before(self, first_result: int) -> None:
        self._gaps = [Gap(0, first_result)]

    def restart_for(self, length: int, wanted: int) -> int:
        """The latest point up to `length` from which the token at `wanted` gets a right result."""
        if (end := self.first_result(length)) <= wanted:
            return length
        start = next(gap.start for gap in self._gaps if gap.end == end)
        return min(max(checkpoint_before(wanted - self._warm_up), start), length)

    def plan(self, length: int, wanted: int, end: int) -> int:
        """For the tokens from `length` to `end`: the first that needs all layers. It is at most `wanted`.

        It prefers the last state checkpoint, to which the next turn of a chat goes back.
        """
        pending, preferred = self.first_result(length), min(checkpoint_before(end - SLACK), wanted)
        if pending > length:
            self._gaps[-1] = Gap(self._gaps[-1].start, max(pending, preferred))
        elif preferred - length > self._warm_up:
            self._gaps.append(Gap(length, preferred))
        else:
            return length
        return self._gaps[-1].end

    def share(self, other: "SkippedLayers", length: int) -> None:
        self._gaps = other._gaps
        self.rewind(length)

    def rewind(self, length: int) -> None:
        self._gaps = [Gap(start, min(end, length + self._warm_up)) for start, end in self._gaps if start < length]
