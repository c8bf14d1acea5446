"""Causal attention by an online softmax, a page of keys at a time."""

import math
from collections.abc import Iterator
from typing import Any

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value, Variable
from vyrec.kernels.language import DEPTH, Columns, Kernel, Ref, Slab, ceil_div, exp


class History:
    """The rows that one token attends to, in paged caches or in plain arrays."""

    def __init__(self, k: Kernel, token: Value, head: Value, query: Ref, keys: Ref, paging: dict[str, Ref]) -> None:
        self.head, self.pages = head, paging.get("pages")
        if self.pages is None:
            self.length = token + (keys.shape[0] - query.shape[0] + 1)
        else:
            self.length, self.table = paging["positions"][token] + 1, paging["tables"][token]
        self.page_count = ceil_div(self.length, nn.PAGE)

    def turn_to(self, number: Value) -> Value:
        """Make page `number` of the history the current one, and give how many rows it has."""
        self.page = number if self.pages is None else self.pages[self.table + number]
        return (self.length - number * nn.PAGE).min(nn.PAGE)

    def at(self, cache: Ref, row: Any, column: Any) -> Slab:
        if self.pages is not None:
            return cache.at(self.page, self.head, row, column)
        return cache.at(row.shifted(self.page * nn.PAGE), self.head, column)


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
    """The heads that share a key head are the rows of both products, so the cache is read once for all of them.

    Pages start at fixed positions, and a token sees no row past its own: its sums do not depend on the batch.
    """
    tokens, all_heads, *split, width = result.shape
    key_heads, (height, *_), slots_wide = keys.shape[1], k.tiling.rows, k.tiling.keys or k.tiling.columns
    group, parts = all_heads // key_heads, math.prod(split)
    products = [(query, keys), *([(optional["rope_query"], optional["rope_keys"])] if op.rope_query else [])]

    def slots_of(count: Value, carry: Variable) -> Iterator[Columns]:
        for number in k.loop(0, 1 if slots_wide >= nn.PAGE else ceil_div(count, slots_wide), [carry]):
            yield k.columns(number, count, slots_wide)

    def attend(token: Value, heads: Value, history: History, first: Value) -> None:
        def score(slots: Columns) -> Value:
            total = None
            for queries, cache in products:
                sides = queries.at(token, heads, DEPTH), history.at(cache, slots, DEPTH)
                total = k.dot(*sides, queries.shape[-1], start=total, columns=k.tiling.key_dot_columns)
            assert total is not None
            return slots.outside(total * op.scale.data, -math.inf)

        rows, sums = k.rows(height), Sums(k, height, width)
        scores = k.local(height, ceil_div(nn.PAGE, slots_wide) * slots_wide)
        peak, mass = Variable(k.full(-math.inf, height)), Variable(k.full(0.0, height, slots_wide))
        for turn in k.loop(0, ceil_div(history.page_count - first, parts), [peak, mass, *sums.carry]):
            count = history.turn_to(turn * parts + first)
            best = Variable(k.full(peak.value, height, slots_wide))
            for slots in slots_of(count, best):
                block = score(slots)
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
            whole_page = k.tiling.staged and history.pages is not None and slots_wide >= nn.PAGE
            for columns in k.column_blocks(width):
                sides = scores.at(rows, DEPTH), history.at(values, DEPTH, columns)
                sums[columns] = k.dot(*sides, nn.PAGE if whole_page else count, start=sums[columns] * fade)

        total, part = k.reduce("add", mass.value), (first,) * len(split)
        for columns in k.column_blocks(width):
            result[token, heads, *part, columns] = sums[columns] * (1.0 / total)
        if split:
            optional["softmax"][token, heads, 0, first], optional["softmax"][token, heads, 1, first] = peak.value, total

    with k.grid(key_heads, tokens, ceil_div(group, height), *split) as (key_head, token, number, *part):
        members = number * height + k.rows(height)
        heads = key_head * group + (members.min(group - 1) if group % height else members)
        history = History(k, token, key_head, query, keys, optional)
        for first in k.loop(part[0], (part[0] + 1).min(history.page_count)) if split else [k.scalar(0)]:
            attend(token, heads, history, first)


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
