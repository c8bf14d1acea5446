"""Finds the latest position of a prompt from which the files on disk let a sequence go on."""

from collections.abc import Iterator
from typing import NamedTuple

from vyrec.runtime.abi import CHECKPOINT_INTERVAL
from vyrec.runtime.disk_cache.caches import Cache, FullAttention
from vyrec.runtime.disk_cache.parts import BLOCK, Blocks, Part, Stored
from vyrec.runtime.manifest import STEP
from vyrec.runtime.sequence import Sequence, shared_length

WORTH_READING = 32
"""Fewer tokens are computed."""


class Read(NamedTuple):
    cache: Cache
    stored: Stored
    positions: range
    """Those that are wanted of it."""


class Match(NamedTuple):
    kept: int
    """The tokens whose pages the sequence has already."""
    tokens: list[int]
    """Those whose pages it will have: one more than the step goes on from, where that is known."""
    lengths: dict[str, int]
    """Where each program goes on."""
    first_result: int
    reads: list[Read]


class Search:
    """For the tokens of `blocks`, of which `sequence` holds the first."""

    def __init__(
        self, blocks: Blocks, pages: FullAttention, hybrids: list[Cache], warm_up: int, sequence: Sequence
    ) -> None:
        self._blocks, self._pages, self._hybrids, self._warm_up = blocks, pages, hybrids, warm_up
        self._least = len(sequence) + WORTH_READING
        self.shared = self._kept = max(len(sequence) - 1, 0) // BLOCK * BLOCK
        """The tokens that the pages on disk have in common with these."""
        self._filled = {name: min(sequence._reached.get(name, 0), self._kept) for name in pages.fillers}
        self._chain: list[Stored] = []
        while self.shared < len(blocks.tokens) and self.shared % BLOCK == 0 and self._extend_chain():
            pass

    def match(self, most: int) -> Match | None:
        """Drafters' caches are worth as many tokens as a state checkpoint may cost."""
        latest: Match | None = None
        for length in self._candidates(min(self.shared, most)):
            if length < self._least or (latest and length < latest.lengths[STEP] - CHECKPOINT_INTERVAL):
                break
            if match := self._match_at(length, most):
                if min(match.lengths.values()) == length:
                    return match
                latest = latest or match
        return latest

    def _extend_chain(self) -> bool:
        start = self.shared
        found = self._holding(self._pages, start)
        if not (stored := max(found, key=lambda each: self._page_ends(each.part), default=None)):
            return False
        self.shared, *filled = self._page_ends(stored.part)
        for name, end in zip(self._pages.fillers, filled, strict=True):
            if self._filled[name] == start:
                self._filled[name] = max(end, start)
        self._chain.append(stored)
        return True

    def _page_ends(self, part: Part) -> list[int]:
        matched = self._matched(part)
        return [min(part.end, matched), *(min(part.filled[name], matched - 1) for name in self._pages.fillers)]

    def _matched(self, part: Part) -> int:
        return part.block * BLOCK + shared_length(part.tokens, self._blocks.tokens[part.block * BLOCK :])

    def _end_of(self, cache: Cache, part: Part) -> int:
        """Up to where it is right for these tokens."""
        return min(part.end, self._matched(part) - (cache.program != STEP))

    def _holding(self, cache: Cache, position: int) -> list[Stored]:
        own = (stored for stored in self._blocks.stored_in(position // BLOCK) if stored.part.cache == cache.name)
        return [stored for stored in own if stored.part.start <= position < self._end_of(cache, stored.part)]

    def _candidates(self, most: int) -> Iterator[int]:
        """From the latest back."""
        for block in reversed(range(self._kept // BLOCK, -(-most // BLOCK))):
            ends = {most, self.shared - 1, *self._filled.values()}
            ends.update(min(part.end, self._matched(part)) for part, _ in self._blocks.stored_in(block))
            yield from sorted((end for end in ends if end <= most and (end - 1) // BLOCK == block), reverse=True)

    def _match_at(self, length: int, most: int) -> Match | None:
        if (reads := self._reads_of(STEP, length)) is None:
            return None
        # As after a rewind, skipped layers are right again once a warm-up has gone through them.
        first_result = min(max((read.stored.part.first_result for read in reads), default=0), length + self._warm_up)
        if first_result > max(min(self.shared - 1, most), length):
            return None
        lengths, end = {STEP: length}, min(length + 1, self.shared)
        for name, filled in self._filled.items():
            own = self._reads_of(name, reached := min(filled, length, self.shared - 1))
            lengths[name] = 0 if own is None else reached
            reads += own or ()
        for stored in (stored for stored in self._chain if stored.part.start < end):
            reads.append(Read(self._pages, stored, range(stored.part.start, min(stored.part.end, end))))
        return Match(self._kept, self._blocks.tokens[:end].tolist(), lengths, first_result, reads)

    def _reads_of(self, program: str, length: int) -> list[Read] | None:
        """The rows of windows and the state with which it goes on from `length`. None if any are missing."""
        reads = []
        for cache in (cache for cache in self._hybrids if cache.program == program and length):
            position = cache.first_read(length)
            while position < length:
                if not (found := self._holding(cache, position)):
                    return None
                stored = min(found, key=lambda other: (max(other.part.first_result, length), -other.part.end))
                reads.append(Read(cache, stored, range(position, min(self._end_of(cache, stored.part), length))))
                position = reads[-1].positions.stop
        return reads
