"""The keys and values that a task's queries attend to."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value, Variable
from vyrec.formats.catalogue import U32
from vyrec.kernels.language import Columns, Kernel, Ref, Slab, ceil_div


class KvContext:
    """`length` rows of one sequence, in paged caches or in plain arrays. Each query sees the first `seen` of them."""

    def __init__(self, head: Value, length: Value, pages: Ref | None, table: Any, seen: Value | None = None) -> None:
        self.head, self.length, self.pages, self.table, self.seen = head, length, pages, table, seen
        self.page_count = ceil_div(length, nn.PAGE)

    def select_page(self, number: Value) -> Value:
        """Make page `number` of the context the current one, and give how many rows it has."""
        self.number, self.page = number, number if self.pages is None else self.pages[self.table + number]
        return (self.length - number * nn.PAGE).min(nn.PAGE)

    def masked(self, slots: Columns, scores: Value) -> Value:
        if self.seen is None:
            return slots.outside(scores, -math.inf)
        return (slots.whole + self.number * nn.PAGE < self.seen).select(scores, -math.inf)

    def at(self, cache: Ref, row: Any, column: Any) -> Slab:
        if self.pages is not None:
            return cache.at(self.page, self.head, row, column)
        return cache.at(row.shifted(self.page * nn.PAGE), self.head, column)


def in_sliding_cache(slots: Ref, entry: Value) -> tuple[Value, Value]:
    """The page and the row of a sliding-window cache's entry."""
    slot = slots[entry]
    return slot // nn.PAGE, slot % nn.PAGE


def page_of(pages: Ref, table: Value, position: Value) -> Value:
    return pages[table + position // nn.PAGE]


def row_of(position: Value, ratio: int) -> Value:
    """In a page that keeps one row for each `ratio` positions."""
    return position % nn.PAGE // ratio


def in_pages(pages: Ref, table: Value, number: Value, ratio: int) -> tuple[Value, Value]:
    """The page and the row of block `number` of `ratio` positions."""
    last = number * ratio + (ratio - 1)
    return page_of(pages, table, last), row_of(last, ratio)


class GatheredKv(KvContext):
    """`length` rows that lie anywhere. `locate` gives the page and the row of each, `together` at a time."""

    def __init__(self, k: Kernel, length: Value, locate: Callable[[Value], tuple[Value, Value]], together: int) -> None:
        super().__init__(k.scalar(0), length, None, None)
        self.k, self.locate, self.together = k, locate, together
        self.indices = k.local(3, nn.PAGE, format=U32)

    def select_page(self, number: Value) -> Value:
        """The last row fills what is left of a page."""
        for slots in self.k.column_blocks(nn.PAGE, width=self.together):
            gathered = (slots.whole + number * nn.PAGE).min(self.length - 1).max(0)
            self.indices[0, slots], self.indices[2, slots] = self.locate(gathered)
        return super().select_page(number)

    def at(self, cache: Ref, row: Any, column: Any) -> Slab:
        return self.k.gather(cache, self.indices).at(row, column)


def context_of(head: Value, token: Value, paging: dict[str, Ref]) -> KvContext:
    """All that one token sees."""
    return KvContext(head, paging["positions"][token] + 1, paging["pages"], paging["tables"][token])


def contexts(
    k: Kernel, head: Value, token: Value, first: Value, last: Value, paging: dict[str, Ref], carry: list[Variable]
) -> Iterator[KvContext]:
    """Loops over the sequences of the tokens from `first` to `last`. `token` is that of each row."""
    positions, tables, pages = paging["positions"], paging["tables"], paging["pages"]
    if k.tiling.task_rows == 1:
        yield context_of(head, token, paging)
        return
    wide = ceil_div(k.tiling.task_rows, k.tiling.keys) * k.tiling.keys
    others = (k.columns(0, wide, wide).whole + first).min(last)
    their_tables, their_lengths, own_table, own_length = (
        x for t in (others, token) for x in (tables[t], positions[t] + 1)
    )
    for leader in k.loop(first, last + 1, carry):
        same = their_tables.equals(table := tables[leader])
        is_first = k.reduce("min", same.select(others, last)).equals(leader)  # The others have nothing left to do.
        length = is_first.select(k.reduce("max", same.select(their_lengths, 0)), 0)
        yield KvContext(head, length, pages, table, own_table.equals(table).select(own_length, 0))
