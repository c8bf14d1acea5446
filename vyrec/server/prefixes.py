"""Sequences that are kept after their requests, so that a later prompt need not compute what it shares with one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vyrec.runtime.sequence import Sequence

MOST_KEPT = 64


class Prefix(NamedTuple):
    sequence: Sequence
    tokens: np.ndarray
    """Those that it holds, as an array that compares quickly."""

    def usable_for(self, wanted: np.ndarray) -> int:
        """How many of the first `wanted` tokens a fork gives for free."""
        return self.sequence.resumable(shared_length(self.tokens, wanted))

    def covers(self, other: "Prefix") -> bool:
        return self.usable_for(other.tokens) == len(other.tokens)


def shared_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def longest_match(prefixes: Iterable[Prefix], wanted: np.ndarray) -> tuple[Prefix | None, int]:
    matches = ((prefix, prefix.usable_for(wanted)) for prefix in prefixes)
    return max(matches, key=lambda match: match[1], default=(None, 0))


class KeptPrefixes:
    """Holds about `most_tokens`, and forgets the oldest first. The newest stays, however long it is."""

    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens
        self._kept: list[Prefix] = []
        self.tokens = 0
        """Shared ones count for each of their holders."""

    def __iter__(self) -> Iterator[Prefix]:
        return iter(self._kept)

    def keep(self, sequence: Sequence) -> None:
        """Takes `sequence` over."""
        new = Prefix(sequence, np.array(sequence.tokens, np.uint32))
        if not self._most_tokens or not len(sequence):
            sequence.close()
            return
        for index in reversed(range(len(self._kept))):
            if new.covers(self._kept[index]):
                self._forget(index)
        for index, old in enumerate(self._kept):
            if old.covers(new):
                self._kept.append(self._kept.pop(index))
                sequence.close()
                return
        self._kept.append(new)
        self.tokens += len(new.tokens)
        while len(self._kept) > MOST_KEPT or (self.tokens > self._most_tokens and len(self._kept) > 1):
            self._forget(0)

    def forget_oldest(self) -> bool:
        """False if there was none."""
        if was_any := bool(self._kept):
            self._forget(0)
        return was_any

    def _forget(self, index: int) -> None:
        sequence, tokens = self._kept.pop(index)
        self.tokens -= len(tokens)
        sequence.close()
