"""Finds where a growing list of tokens ends as some part of a text does, in constant time for each token."""

from array import array
from typing import NamedTuple

import numpy as np

NGRAMS = (8, 4, 2)
"""A long one finds the right place among many. A short one picks the text up again soon after an edit."""
LONGEST_MATCH = 64
"""A longer one is no likelier to go on."""
ALIGNING_MATCH = 4
"""A shorter one is often chance, so the place of the last long one is not given up for it."""
SLOTS_A_TOKEN = 4 * len(NGRAMS)
FEW_TOKENS = 32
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
        self._ends, self._mask = array("I"), 0

    def ends_of(self, tokens: list[int]) -> list[int]:
        """Where the last n-grams of `tokens` may end in the text, before its last token. 0 is nowhere."""
        self._update()
        return [self._ends[hash(tuple(tokens[-length:])) & self._mask] for length in NGRAMS]

    def _update(self) -> None:
        text = self._text
        if len(text) * SLOTS_A_TOKEN > len(self._ends):
            slots = 1 << max(len(text) * SLOTS_A_TOKEN, 4096).bit_length()
            self._ends, self._mask, self._indexed = array("I", [0]) * slots, slots - 1, 0
        ends, self._indexed = range(self._indexed + 1, len(text)), len(text) - 1
        if len(ends) > FEW_TOKENS:
            self._add_many(ends)
            return
        for end in ends:
            for length in NGRAMS:
                self._ends[hash(tuple(text[end - length : end])) & self._mask] = end

    def _add_many(self, ends: range) -> None:
        table = np.frombuffer(self._ends, np.uint32)
        for length in NGRAMS:
            first = max(ends.start, length)
            ngrams = zip(*(self._text[first - back : ends.stop - back] for back in range(length, 0, -1)), strict=True)
            table[np.fromiter(map(hash, ngrams), np.int64) & self._mask] = np.arange(first, ends.stop)


class Matcher:
    """Follows one list of tokens through a text, which may be that list itself."""

    def __init__(self, text: list[int], offset: int | None = None) -> None:
        """`offset` is how much later the text is expected to have each token."""
        self._text, self._index, self._offset = text, NgramIndex(text), offset

    def match(self, tokens: list[int]) -> Match | None:
        """The longest that the text goes on from. Among equals, it stays where it was."""
        best = 0 if self._offset is None else len(tokens) + self._offset
        longest = self._length_at(best, tokens)
        for end in self._index.ends_of(tokens):
            if end and end != best and (length := self._length_at(end, tokens)) > max(longest, 1):
                best, longest = end, length
        if longest >= ALIGNING_MATCH:
            self._offset = best - len(tokens)
        return Match(best, longest) if longest else None

    def _length_at(self, end: int, tokens: list[int]) -> int:
        text, most = self._text, min(end, len(tokens), LONGEST_MATCH)
        if not 0 < end < len(text) or text[end - 1] != tokens[-1]:
            return 0
        if text[end - most : end] == tokens[-most:]:
            return most
        return next(back for back in range(most) if text[end - 1 - back] != tokens[-1 - back])


def count_appeared(text: list[int], tokens: list[int]) -> int:
    """How many of a text's tokens are in `tokens`, as parts of runs that the two have in common."""
    matcher, read, places = Matcher([*text, 0], 0), list[int](), dict[int, int]()
    for token in tokens:
        read.append(token)
        if match := matcher.match(read):
            places |= {len(read) - back: match.end - back for back in range(min(match.length, max(NGRAMS)))}
    return len(set(places.values()))
