"""The keys and values that a task's queries attend to."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value, Variable
from vyrec.formats.catalogue import U32
from vyrec.kernels.language import Columns, Kernel, OperandView, Ref, ceil_div

Attends = nn.HeadsAttendOp | nn.SparseAttentionOp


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

    def at(self, cache: Ref, row: Any, column: Any) -> OperandView:
        if self.pages is not None:
            return cache.at(self.page, self.head, row, column)
        return cache.at(row.shifted(self.page * nn.PAGE), self.head, column)


class ExpandedKv(KvContext):
    """A `context` whose keys and values have a page for each entry of the block tables. All heads share `rope_keys`."""

    def __init__(self, context: KvContext, rope_keys: Ref | None) -> None:
        super().__init__(context.head, context.length, context.pages, context.table, context.seen)
        self.rope_keys = rope_keys

    def at(self, cache: Ref, row: Any, column: Any) -> OperandView:
        page, head = (self.page, 0) if cache is self.rope_keys else (self.table + self.number, self.head)
        return cache.at(page, head, row, column)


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

    def at(self, cache: Ref, row: Any, column: Any) -> OperandView:
        return self.k.gather(cache, self.indices).at(row, column)


class WindowKv(GatheredKv):
    """What a `context` has from position `begin` on, in sliding-window caches. Position 0 would have the `entry`."""

    def __init__(self, k: Kernel, context: KvContext, size: int, begin: Value, slots: Ref, entry: Value) -> None:
        together, first = k.tiling.keys or k.tiling.columns, entry + begin
        super().__init__(k, (context.length - begin).max(0), lambda row: in_sliding_cache(slots, first + row), together)
        self.size, self.seen = size, None if context.seen is None else context.seen - begin
        for rows in k.column_blocks(nn.PAGE, width=together):
            self.indices[1, rows] = k.full(context.head, columns=together)

    def masked(self, slots: Columns, scores: Value) -> Value:
        if self.seen is not None:  # The windows of later tokens start later.
            scores = (slots.whole + self.number * nn.PAGE >= self.seen - self.size).select(scores, -math.inf)
        return super().masked(slots, scores)


def contexts(
    k: Kernel,
    window: int,
    head: Value,
    token: Value,
    first: Value,
    last: Value,
    paging: dict[str, Ref],
    carry: list[Variable],
) -> Iterator[KvContext]:
    """Loops over the sequences of the tokens from `first` to `last`. `token` is that of each row."""
    positions, tables, pages = paging["positions"], paging["tables"], paging["pages"]

    def windowed(context: KvContext, token: Value, earliest: Value) -> KvContext:
        """Of the sequence that `token` is in, from where the window of a token at position `earliest` starts."""
        begin, entry = (earliest + (1 - window)).max(0), paging["places"][token] - positions[token]
        return WindowKv(k, context, window, begin, paging["slots"], entry)

    if k.tiling.task_rows == 1:
        context = KvContext(head, positions[token] + 1, pages, tables[token])
        yield windowed(context, token, positions[token]) if window else context
        return
    wide = ceil_div(k.tiling.rows[0], k.tiling.keys) * k.tiling.keys
    others = (k.columns(0, wide, wide).whole + first).min(last)
    their_tables, their_lengths, own_table, own_length = (
        x for t in (others, token) for x in (tables[t], positions[t] + 1)
    )
    for leader in k.loop(first, last + 1, carry):
        same = their_tables.equals(table := tables[leader])
        is_first = k.reduce("min", same.select(others, last)).equals(leader)  # The others have nothing left to do.
        length = is_first.select(k.reduce("max", same.select(their_lengths, 0)), 0)
        context = KvContext(head, length, pages, table, own_table.equals(table).select(own_length, 0))
        if window:
            context = windowed(context, leader, k.reduce("min", same.select(positions[others], positions[leader])))
        yield context


class Source(NamedTuple):
    keys: Ref
    values: Ref
    context: KvContext


def sources(
    k: Kernel,
    op: Attends,
    operands: dict[str, Ref],
    head: Value,
    token: Value,
    tokens: tuple[Value, Value],
    carry: list[Variable],
) -> Iterator[Source]:
    """Loops over all that a task's queries attend to. `token` is that of each row, and `tokens` the first and last."""
    if isinstance(op, nn.SparseAttentionOp):
        yield from gathered_sources(k, op, operands, token)
        return
    keys, values = operands["keys"], operands["values"]
    if op.pages is None:
        later = operands["query"].shape[0] - 1
        yield Source(keys, values, KvContext(head, token + (keys.shape[0] - later), None, None))
    else:
        for context in contexts(k, op.window.data if op.window else 0, head, token, *tokens, operands, carry):
            yield Source(keys, values, ExpandedKv(context, operands.get("rope_keys")) if op.is_expanded else context)


def gathered_sources(k: Kernel, op: nn.SparseAttentionOp, operands: dict[str, Ref], token: Value) -> Iterator[Source]:
    """A token's sliding window, and then its rows of the paged cache."""
    if (block := op.block.data) > 1:
        token = (token // block * block + (block - 1)).min(operands["query"].shape[0] - 1)
    together, length = k.tiling.keys or k.tiling.columns, operands["positions"][token] + 1
    if op.window is not None:
        recent, slots, place = operands["recent"], operands["slots"], operands["places"][token]
        window = GatheredKv(k, length.min(op.window.data), lambda back: in_sliding_cache(slots, place - back), together)
        yield Source(recent, recent, window)
    if op.rows is not None:
        chosen, table, seen = operands.get("chosen"), operands["tables"][token], length // op.ratio.data

        def locate(slot: Value) -> tuple[Value, Value]:
            row = slot if chosen is None else chosen_row(chosen, token, slot, seen, op.pool.data)
            return in_pages(operands["pages"], table, row, op.ratio.data)

        count = seen if chosen is None else count_chosen(chosen, seen, op.pool.data)
        yield Source(operands["rows"], operands["rows"], GatheredKv(k, count, locate, together))


def count_chosen(chosen: Ref, seen: Value, pool: int) -> Value:
    return seen.min(chosen.shape[1] if pool == 1 else seen % pool + chosen.shape[1] * pool)


def chosen_row(chosen: Ref, token: Value, slot: Value, seen: Value, pool: int) -> Value:
    """A token that has nothing to choose takes all rows in order. Otherwise the open block follows the chosen ones."""
    top_k = chosen.shape[1]
    if pool == 1:
        return (seen > top_k).select(chosen[token, slot].min(seen - 1).max(0), slot)
    whole, number = seen // pool, slot // pool
    block = (number < top_k).select(chosen[token, number.min(top_k - 1)].min(whole - 1).max(0), whole)
    return (whole > top_k).select(block * pool + slot % pool, slot)
