"""Sliding-window KV caches and compressor state: rows that are read only for a while.

No row is overwritten. Each position gets a fresh slot, which is taken back once it is out of the window. The rows that
the token at each multiple of the `interval` reads are never taken back: they are the state checkpoints, and
cost no copy.
"""

from array import array
from collections import Counter
from collections.abc import Sequence

import numpy as np

from vyrec.runtime.abi import CHECKPOINT_INTERVAL, SlidingCache
from vyrec.runtime.pages import PagePool, RefCounts

SLACK = 32
"""A sequence can go back this many tokens with nothing to compute again."""
SWEEP_EVERY = 8
GONE = 0
"""No position has this slot. It lies inside the cache, so a GPU may read it on a guess."""


def slack_of(sliding: SlidingCache) -> int:
    """A long window has more, since its state checkpoints lie further apart."""
    return SLACK * sliding.interval // CHECKPOINT_INTERVAL


class SlotPool:
    """Cuts pages into the slots of one sliding-window cache, for all sequences."""

    def __init__(self, sliding: SlidingCache, pages: PagePool, page_rows: int) -> None:
        self.sliding, self._pages, self._page_rows = sliding, pages, page_rows
        self.free: list[int] = []
        self.holders = RefCounts()
        pages.borrowers.add(self)

    def take(self) -> int:
        while not self.free:
            first = self._pages.take() * self._page_rows
            self.free += (slot for slot in reversed(range(first, first + self.sliding.page_slots)) if slot != GONE)
        return self.free.pop()

    def give_back(self, slot: int) -> None:
        if slot != GONE and self.holders.let_go(slot):
            self.free.append(slot)

    def give_up_empty_pages(self) -> list[int]:
        slots = [self.free.pop() for _ in range(len(self.free))]  # The garbage collector may add more meanwhile.
        unused = Counter(slot // self._page_rows for slot in [GONE, *slots])
        empty = {
            page for page in (slot // self._page_rows for slot in slots) if unused[page] == self.sliding.page_slots
        }
        self.free += (slot for slot in slots if slot // self._page_rows not in empty)
        return sorted(empty)


class SlidingSlots:
    """One sequence's slot mapping in each sliding-window cache. Takes no lock: the garbage collector rewinds it."""

    def __init__(self, pools: Sequence[SlotPool]) -> None:
        self._pools = pools
        self.slots = [array("I") for _ in pools]
        self.length = 0
        """The position that it can go on from."""
        self._swept = 0

    def extend(self, length: int) -> None:
        for pool, slots in zip(self._pools, self.slots, strict=True):
            while len(slots) < length:
                slots.append(pool.take())
        self.length = length

    def start_at(self, length: int) -> None:
        """Take slots for only those rows that the token at `length` reads. It then has no earlier state checkpoint."""
        for pool, slots in zip(self._pools, self.slots, strict=True):
            slots += array("I", [GONE]) * pool.sliding.first_read(length)
        self.extend(length)
        self._swept = max(length - SLACK, 0)

    def kept(self, number: int) -> list[range]:
        """The positions that still have their rows in that cache."""
        is_kept = np.array(self.slots[number]) != GONE
        edges = np.flatnonzero(np.diff(is_kept, prepend=False, append=False)).tolist()
        return list(map(range, edges[::2], edges[1::2]))

    def share(self, other: "SlidingSlots", length: int) -> None:
        """Start from the slots of `other`. Nobody writes to them again, so they need no copies."""
        self.length = other.resumable(length)
        self._swept = min(other._swept, max(self.length - SLACK, 0))
        for pool, slots, theirs in zip(self._pools, self.slots, other.slots, strict=True):
            shared = theirs[: self.length]
            pool.holders.add(slot for slot in shared if slot != GONE)
            slots += shared

    def part(self, names: Sequence[str]) -> "SlidingSlots":
        """A view of those caches. It may be extended, but must be rewound before this one is used again."""
        places = [[pool.sliding.name for pool in self._pools].index(name) for name in names]
        view = SlidingSlots([self._pools[place] for place in places])
        view.slots, view.length, view._swept = [self.slots[place] for place in places], self.length, self.length
        return view

    def sweep(self, length: int) -> None:
        """Give back what neither the tokens from `length` on nor a state checkpoint will read.

        What is left depends only on `length`, so that a prefix hit is as long after drafts as after plain steps.
        """
        earliest = (length - SLACK) // SWEEP_EVERY * SWEEP_EVERY
        if earliest <= self._swept:
            return
        for pool, slots in zip(self._pools, self.slots, strict=True):
            first_read, interval, more = pool.sliding.first_read, pool.sliding.interval, slack_of(pool.sliding) - SLACK
            # From the last back, so that the pool hands out neighbouring slots in rising order again.
            start, end = (first_read(max(edge - more, 0)) for edge in (self._swept, earliest))
            for position in reversed(range(start, end)):
                next_checkpoint = position - position % interval + interval
                if slots[position] != GONE and position < first_read(next_checkpoint):
                    slot, slots[position] = slots[position], GONE
                    pool.give_back(slot)
        self._swept = earliest

    def resumable(self, length: int) -> int:
        """`length` if its rows are there, and otherwise the latest state checkpoint before it that has them."""
        length = min(length, self.length)
        pairs = list(zip((pool.sliding for pool in self._pools), self.slots, strict=True))
        while lacking := [each.interval for each, slots in pairs if GONE in slots[each.first_read(length) : length]]:
            length -= (length - 1) % min(lacking) + 1  # Each interval divides the longer ones.
        return length

    def rewind(self, length: int) -> None:
        self.length = self.resumable(length)
        self._swept = min(self._swept, max(self.length - SLACK, 0))
        for pool, slots in zip(self._pools, self.slots, strict=True):
            while len(slots) > self.length:
                pool.give_back(slots.pop())
