"""Where a library's sequence keeps its sliding-window KV caches.

A slot depends only on the position, so `memcpy` forks a sequence. The KV cache starts with a ring of slots for each
window. Periods of `SAVE_EVERY` positions follow. Each has the pages of its full-attention rows, and then those of the
slots that the first token of the next period reads: its state checkpoint.
"""

from dataclasses import dataclass
from itertools import accumulate

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value

SAVE_EVERY = 512


@dataclass(frozen=True)
class SlidingCache:
    name: str
    span: int
    back: int
    page_slots: int

    @property
    def reach(self) -> int:
        return self.span - 1 + self.back

    @property
    def saved(self) -> int:
        """How many of a period's last positions belong to its state checkpoint."""
        return min(self.reach if SAVE_EVERY % self.span else self.back, SAVE_EVERY)

    def pages(self, slots: int) -> int:
        return -(-slots // self.page_slots)


@dataclass(frozen=True)
class Paging:
    """Without sliding windows, a period is one page, and the pages lie in order."""

    sliding_caches: tuple[SlidingCache, ...]
    step_tokens: int

    @property
    def period(self) -> int:
        return SAVE_EVERY if self.sliding_caches else nn.PAGE

    @property
    def reach(self) -> int:
        return max((sliding.reach for sliding in self.sliding_caches), default=0)

    def ring(self, sliding: SlidingCache) -> int:
        """A step's rows and those that it reads. So a sequence can go back `step_tokens` and find its rows."""
        return self.step_tokens + sliding.reach

    @property
    def ring_starts(self) -> list[int]:
        """The first page of each ring, and of the periods."""
        return list(accumulate((sliding.pages(self.ring(sliding)) for sliding in self.sliding_caches), initial=0))

    @property
    def saved_starts(self) -> list[int]:
        """Within a period, the first page of each window's state checkpoint, and the period's end."""
        return list(
            accumulate(
                (sliding.pages(sliding.saved) for sliding in self.sliding_caches), initial=self.period // nn.PAGE
            )
        )

    def first_page(self, period: Value) -> Value:
        return period * self.saved_starts[-1] + self.ring_starts[-1]

    def lasting_page(self, number: Value) -> Value:
        a_period = self.period // nn.PAGE
        return self.first_page(number // a_period) + number % a_period if self.sliding_caches else number

    def slot(self, sliding: SlidingCache, position: Value) -> Value:
        number, saved = self.sliding_caches.index(sliding), position % SAVE_EVERY - (SAVE_EVERY - sliding.saved)
        saved_page = self.first_page(position // SAVE_EVERY) + self.saved_starts[number]
        page = (saved >= 0).select(saved_page, self.ring_starts[number])
        index = (saved >= 0).select(saved, position % self.ring(sliding))
        return (page + index // sliding.page_slots) * nn.PAGE + index % sliding.page_slots
