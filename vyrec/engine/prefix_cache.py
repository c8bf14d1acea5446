"""Prefix caching: sequences outlive their requests, so that a later prompt need not compute a prefix of one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vyrec.runtime.sequence import Sequence, shared_length

MOST_PREFIXES = 64


class Prefix(NamedTuple):
    sequence: Sequence
    tokens: np.ndarray
    """Those that it holds, as an array that compares quickly."""

    def usable_for(self, wanted: np.ndarray) -> int:
        """How many of the first `wanted` tokens a fork gives for free."""
        return self.sequence.resumable(shared_length(self.tokens, wanted))

    def covers(self, other: "Prefix") -> bool:
        return self.usable_for(other.tokens) == len(other.tokens)


def longest_match(prefixes: Iterable[Prefix], wanted: np.ndarray) -> tuple[Prefix | None, int]:
    matches = ((prefix, prefix.usable_for(wanted)) for prefix in prefixes)
    return max(matches, key=lambda match: match[1], default=(None, 0))


def last_branch(prefixes: Iterable[Prefix], wanted: np.ndarray) -> int:
    """The most tokens that `wanted` shares with a prefix that then goes on differently."""
    shared = ((prefix, shared_length(prefix.tokens, wanted)) for prefix in prefixes)
    return max((length for prefix, length in shared if length < min(len(prefix.tokens), len(wanted))), default=0)


class PrefixCache:
    """Holds about `most_tokens`, and evicts the oldest first. The newest stays, however long it is."""

    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens
        self._prefixes: list[Prefix] = []
        self.tokens = 0
        """Shared ones count for each of their holders."""

    def __iter__(self) -> Iterator[Prefix]:
        return iter(self._prefixes)

    def keep(self, sequence: Sequence) -> None:
        """Takes `sequence` over."""
        new = Prefix(sequence, np.array(sequence.tokens, np.uint32))
        if not self._most_tokens or not len(sequence):
            sequence.close()
            return
        for index in reversed(range(len(self._prefixes))):
            if new.covers(self._prefixes[index]):
                self._evict(index)
        for index, old in enumerate(self._prefixes):
            if old.covers(new):
                self._prefixes.append(self._prefixes.pop(index))
                sequence.close()
                return
        self._prefixes.append(new)
        self.tokens += len(new.tokens)
        while len(self._prefixes) > MOST_PREFIXES or (self.tokens > self._most_tokens and len(self._prefixes) > 1):
            self._evict(0)

    def evict_oldest(self) -> bool:
        """False if there was none."""
        if was_any := bool(self._prefixes):
            self._evict(0)
        return was_any

    def _evict(self, index: int) -> None:
        sequence, tokens = self._prefixes.pop(index)
        self.tokens -= len(tokens)
        sequence.close()
