"""Where a library's sequence keeps its KV cache, its sliding windows and its recurrent states.

A slot depends only on the position, so `memcpy` forks a sequence. The KV cache starts with a ring of slots for each
window. Periods of `CHECKPOINT_INTERVAL` positions follow. Each has the pages of its full-attention rows, and then
those of the slots that the first token of the next period reads: its state checkpoint.

A recurrent state has two copies after the rings, which steps write in turn. Its checkpoints are further apart, so
each of the periods since the last one holds some of its pages.

The runtime takes slots from a pool instead, so that forks share them. `SlidingCache` has the rules of both.
"""

from dataclasses import dataclass
from itertools import accumulate

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.runtime.abi import CHECKPOINT_INTERVAL, SlidingCache, state_interval


@dataclass(frozen=True)
class Paging:
    """Without sliding windows or a recurrent state, a period is one page, and the pages lie in order."""

    sliding_caches: tuple[SlidingCache, ...]
    step_tokens: int
    state_pages: int = 0
    only_windows: bool = False

    @property
    def is_hybrid(self) -> bool:
        return bool(self.sliding_caches or self.state_pages)

    @property
    def interval(self) -> int:
        """Between the positions that a sequence can always go back to."""
        return state_interval(self.state_pages)

    @property
    def fixed_pages(self) -> int:
        return self.ring_starts[-1] + 2 * self.state_pages

    @property
    def period_pages(self) -> int:
        return self.checkpoint_starts[-1] + self._state_pages_per_period

    @property
    def _state_pages_per_period(self) -> int:
        return -(-self.state_pages * CHECKPOINT_INTERVAL // self.interval)

    @property
    def period(self) -> int:
        return CHECKPOINT_INTERVAL if self.is_hybrid else nn.PAGE

    @property
    def window_size(self) -> int:
        return max((sliding.window_size for sliding in self.sliding_caches), default=0)

    def ring(self, sliding: SlidingCache) -> int:
        """A step's rows and those that it reads. So a sequence can go back `step_tokens` and find its rows."""
        return self.step_tokens + sliding.window_size

    @property
    def ring_starts(self) -> list[int]:
        """The first page of each ring, and the page after them."""
        return list(accumulate((sliding.pages(self.ring(sliding)) for sliding in self.sliding_caches), initial=0))

    @property
    def checkpoint_starts(self) -> list[int]:
        """Within a period, the first page of each window's state checkpoint, and the page after them."""
        pages = (sliding.pages(sliding.checkpoint_rows()) for sliding in self.sliding_caches)
        return list(accumulate(pages, initial=0 if self.only_windows else self.period // nn.PAGE))

    def first_page(self, period: Value) -> Value:
        return period * self.period_pages + self.fixed_pages

    def full_attention_page(self, number: Value) -> Value:
        per_period = self.period // nn.PAGE
        return self.first_page(number // per_period) + number % per_period if self.is_hybrid else number

    def state_page(self, length: Value, copy: Value, number: Value) -> Value:
        """Of the state after `length` tokens: a checkpoint, or else one of the two copies."""
        each, first_period = self._state_pages_per_period, (length - self.interval) // CHECKPOINT_INTERVAL
        lasting = self.first_page(first_period + number // each) + self.checkpoint_starts[-1] + number % each
        is_checkpoint = (length % self.interval).equals(0) & (length > 0)
        return is_checkpoint.select(lasting, copy * self.state_pages + number + self.ring_starts[-1])

    def slot(self, sliding: SlidingCache, position: Value) -> Value:
        number = self.sliding_caches.index(sliding)
        row = position % CHECKPOINT_INTERVAL - (CHECKPOINT_INTERVAL - sliding.checkpoint_rows())
        checkpoint_page = self.first_page(position // CHECKPOINT_INTERVAL) + self.checkpoint_starts[number]
        page = (row >= 0).select(checkpoint_page, self.ring_starts[number])
        index = (row >= 0).select(row, position % self.ring(sliding))
        return (page + index // sliding.page_slots) * nn.PAGE + index % sliding.page_slots
