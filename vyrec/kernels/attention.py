"""Causal attention by an online softmax, a page of keys at a time."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value, Variable
from vyrec.errors import CompileError
from vyrec.kernels.language import DEPTH, Columns, Kernel, Ref, Slab, ceil_div, exp


LOWEST = -3.0e38
"""A peak that is finite, so that a row may sit out the pages of another sequence."""


class History:
    """`length` rows of one sequence, in paged caches or in plain arrays. Each query sees the first `seen` of them."""

    def __init__(self, head: Value, length: Value, pages: Ref | None, table: Any, seen: Value | None = None) -> None:
        self.head, self.length, self.pages, self.table, self.seen = head, length, pages, table, seen
        self.page_count = ceil_div(length, nn.PAGE)

    def turn_to(self, number: Value) -> Value:
        """Make page `number` of the history the current one, and give how many rows it has."""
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


def histories(
    k: Kernel, head: Value, token: Value, first: Value, last: Value, paging: dict[str, Ref], carry: list[Variable]
) -> Iterator[History]:
    """Loops over the sequences of the tokens from `first` to `last`. `token` is that of each row."""
    positions, tables, pages = paging["positions"], paging["tables"], paging["pages"]
    if k.tiling.task_rows == 1:
        yield History(head, positions[token] + 1, pages, tables[token])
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
        yield History(head, length, pages, table, own_table.equals(table).select(own_length, 0))


class Sums:
    """A row of sums for each head: in registers if one block spans it, and otherwise in scratch memory."""

    def __init__(self, k: Kernel, height: int, width: int) -> None:
        self.rows, self.scratch = k.rows(height), k.local(height, width) if width > k.tiling.columns else None
        self.carry = [] if self.scratch else [Variable(k.full(0.0, height, k.tiling.columns))]
        for columns in k.column_blocks(width) if self.scratch else ():
            self[columns] = k.full(0.0)

    def __getitem__(self, columns: Columns) -> Value:
        return self.scratch[self.rows, columns] if self.scratch else self.carry[0].value

    def __setitem__(self, columns: Columns, value: Value) -> None:
        if self.scratch:
            self.scratch[self.rows, columns] = value
        else:
            self.carry[0].value = value


def attention(
    k: Kernel, op: nn.HeadsAttendOp, query: Ref, keys: Ref, values: Ref, result: Ref, **optional: Ref
) -> None:
    """The rows of both products are the heads that share a key head, of `task_rows` tokens: all read the cache once.

    Pages start at fixed positions, and a token sees no row past its own: its sums do not depend on the batch.
    """
    tokens, all_heads, *split, width = result.shape
    key_heads, (height, *_), slots_wide = keys.shape[1], k.tiling.rows, k.tiling.keys or k.tiling.columns
    group, parts = all_heads // key_heads, math.prod(split)
    together, is_paged = k.tiling.task_rows, op.pages is not None
    if together > 1 and (split or not is_paged or together > height or not k.tiling.keys):
        raise CompileError("only whole, paged attention takes task_rows, with `keys` and no more of them than `rows`")
    span = min(height // together, group) if together > 1 else height
    bands = k.column_count(width) if k.tiling.staged else 1  # Each scores the keys again, in a task of its own.
    products = [(query, keys), *([(optional["rope_query"], optional["rope_keys"])] if op.rope_query else [])]

    def slots_of(count: Value, carry: Variable) -> Iterator[Columns]:
        for number in k.loop(0, 1 if slots_wide >= nn.PAGE else ceil_div(count, slots_wide), [carry]):
            yield k.columns(number, count, slots_wide)

    def score(token: Value, heads: Value, history: History, slots: Columns) -> Value:
        total = None
        for queries, cache in products:
            sides = queries.at(token, heads, DEPTH), history.at(cache, slots, DEPTH)
            total = k.dot(*sides, queries.shape[-1], start=total, columns=k.tiling.key_dot_columns)
        assert total is not None
        return history.masked(slots, total * op.scale.data)

    def attend(
        key_head: Value, token: Value, heads: Value, tokens: tuple[Value, Value], first: Value, band: Value
    ) -> None:
        def own_columns() -> Iterable[Columns]:
            return k.column_blocks(width) if bands == 1 else [k.columns(band, width)]

        rows, sums = k.rows(height), Sums(k, height, width if bands == 1 else k.tiling.columns)
        scores = k.local(height, ceil_div(nn.PAGE, slots_wide) * slots_wide)
        peak, mass = Variable(k.full(LOWEST, height)), Variable(k.full(0.0, height, slots_wide))
        carry = [peak, mass, *sums.carry]

        def add_page(history: History, count: Value) -> None:
            best = Variable(k.full(peak.value, height, slots_wide))
            for slots in slots_of(count, best):
                block = score(token, heads, history, slots)
                best.value = best.value.max(block)
                if slots_wide < nn.PAGE:
                    scores[rows, slots.whole] = block
            earlier, peak.value = peak.value, k.reduce("max", best.value)
            fade = exp(earlier - peak.value)
            mass.value = mass.value * fade
            for slots in slots_of(count, mass):
                block = exp((scores[rows, slots.whole] if slots_wide < nn.PAGE else block) - peak.value)
                scores[rows, slots.whole], mass.value = block, mass.value + block
            # Matrices take a whole page. Its rows past the count are finite, and weigh nothing.
            whole_page = k.tiling.staged and is_paged and slots_wide >= nn.PAGE
            for columns in own_columns():
                sides = scores.at(rows, DEPTH), history.at(values, DEPTH, columns)
                sums[columns] = k.dot(*sides, nn.PAGE if whole_page else count, start=sums[columns] * fade)

        if is_paged:
            sequences = histories(k, key_head, token, *tokens, optional, carry)
        else:
            sequences = iter([History(key_head, token + (keys.shape[0] - query.shape[0] + 1), None, None)])
        for history in sequences:
            for turn in k.loop(0, ceil_div(history.page_count - first, parts), carry):
                add_page(history, history.turn_to(turn * parts + first))

        total, part = k.reduce("add", mass.value), (first,) * len(split)
        for columns in own_columns():
            result[token, heads, *part, columns] = sums[columns] * (1.0 / total)
        if split:
            optional["softmax"][token, heads, 0, first], optional["softmax"][token, heads, 1, first] = peak.value, total

    counts = key_heads, ceil_div(tokens, together), ceil_div(group, span), *split, bands
    with k.grid(*counts) as (key_head, run, number, *part, band):
        token = start = end = run * together
        members = number * span + (k.rows(height) if together == 1 else k.rows(height) % span)
        heads = key_head * group + (members.min(group - 1) if group % span else members)
        if together > 1:
            end = (start + together).min(tokens) - 1
            token = (start + k.rows(height) // span).min(end)
        # A part past the end of the history has nothing to do.
        stop = (part[0] + 1).min(optional["positions"][token] // nn.PAGE + 1) if split else 1
        for first in k.loop(part[0] if split else 0, stop):
            attend(key_head, token, heads, (start, end), first, band)


def join_parts(k: Kernel, op: nn.JoinPartsOp, parts: Ref, softmax: Ref, positions: Ref, result: Ref) -> None:
    tokens, heads, count, width = parts.shape
    all_wide = ceil_div(count, k.tiling.columns) * k.tiling.columns
    with k.grid(tokens, heads, k.column_count(width)) as (token, head, number):
        used = (positions[token] // nn.PAGE + 1).min(count)
        each, shares, columns = k.columns(0, used, all_wide), k.local(all_wide), k.columns(number, width)
        peaks = each.outside(softmax[token, head, 0, each], -math.inf)
        masses = each.outside(softmax[token, head, 1, each] * exp(peaks - k.reduce("max", peaks)), 0.0)
        shares[each.whole] = masses / k.reduce("add", masses)
        result[token, head, columns] = k.dot(shares.at(DEPTH), parts.at(token, head, DEPTH, columns), used)
