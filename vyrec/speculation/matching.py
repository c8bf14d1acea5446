"""Finds where a growing list of tokens ends as some part of a text does, in constant time for each token."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

NGRAMS = (2, 4, 8)
"""A short one picks the text up again soon after an edit. A long one finds the right place among many."""
LONGEST_MATCH = 64
"""A longer one is no likelier to go on."""
ALIGNING_MATCH = 4
"""A shorter one is often chance, so the place of the last long one is not given up for it."""
MULTIPLIER, MASK = 0x9E3779B97F4A7C15, 2**64 - 1
SLOTS_A_TOKEN = 4 * len(NGRAMS)
FEW_TOKENS = 16
"""NumPy indexes more of them faster than a loop does."""


class Match(NamedTuple):
    end: int
    """In the text."""
    length: int


class NgramIndex:
    """A hash table of where each n-gram of a text last ended. A collision only costs a candidate."""

    def __init__(self, text: list[int]) -> None:
        """`text` may grow."""
        self._text, self._indexed = text, 0
        self._ends, self._shift = np.zeros(0, np.uint32), 0

    def ends_of(self, tokens: list[int]) -> list[int]:
        """Where the last n-grams of `tokens` may end in the text, before its last token. The longest is first."""
        self._update()
        return [self._ends.item(slot) for slot in self._slots(tokens[: -NGRAMS[-1] - 1 : -1])][::-1]

    def _update(self) -> None:
        text, last = self._text, len(self._text) - 1
        if len(text) * SLOTS_A_TOKEN > len(self._ends):
            bits = max(len(text) * SLOTS_A_TOKEN, 4096).bit_length()
            self._ends, self._shift, self._indexed = np.zeros(1 << bits, np.uint32), 64 - bits, 0
        first, self._indexed = self._indexed + 1, last
        if last - first > FEW_TOKENS:
            tokens, ends = np.array(text[max(first - NGRAMS[-1], 0) : last], np.uint64), np.arange(first, last + 1)
            padded = np.pad(tokens, (NGRAMS[-1], 0))
            for slots in self._slots([padded[: len(padded) - back][-len(ends) :] for back in range(NGRAMS[-1])]):
                self._ends[slots] = ends
        else:
            for end in range(first, last + 1):
                for slot in self._slots(text[max(end - NGRAMS[-1], 0) : end][::-1]):
                    self._ends[slot] = end

    def _slots(self, latest_first: Sequence[Any]) -> Iterator[Any]:
        """One for each n-gram. It takes tokens, or arrays of them."""
        hashed = 0
        for length, token in enumerate(latest_first, 1):
            hashed = (hashed + token + 1) * MULTIPLIER & MASK
            if length in NGRAMS:
                yield hashed >> self._shift


class Matcher:
    """Follows one list of tokens through a text, which may be that list itself."""

    def __init__(self, text: list[int], offset: int | None = None) -> None:
        """`offset` is how much later the text is expected to have each token."""
        self.text, self._index, self._offset = text, NgramIndex(text), offset

    def match(self, tokens: list[int]) -> Match | None:
        """The longest that the text goes on from. Among equals, it stays where it was."""
        aligned = [] if self._offset is None else [len(tokens) + self._offset]
        best = Match(0, 0)
        for end in dict.fromkeys(aligned + self._index.ends_of(tokens)):
            if 0 < end < len(self.text) and best.length < LONGEST_MATCH:
                length = common_suffix(self.text, end, tokens)
                if length > best.length and (length >= NGRAMS[0] or end in aligned):
                    best = Match(end, length)
        if best.length >= ALIGNING_MATCH:
            self._offset = best.end - len(tokens)
        return best if best.length else None


def common_suffix(text: list[int], end: int, tokens: list[int]) -> int:
    most = min(end, len(tokens), LONGEST_MATCH)
    if text[end - most : end] == tokens[-most:]:
        return most
    return next(back for back in range(most) if text[end - 1 - back] != tokens[-1 - back])


def count_appeared(text: list[int], tokens: list[int]) -> int:
    """How many of a text's tokens are in `tokens`, as parts of runs that the two have in common."""
    matcher, read, places = Matcher([*text, 0], 0), list[int](), dict[int, int]()
    for token in tokens:
        read.append(token)
        if match := matcher.match(read):
            places |= {len(read) - back: match.end - back for back in range(min(match.length, NGRAMS[-1]))}
    return len(set(places.values()))
