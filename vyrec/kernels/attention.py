"""Causal attention by an online softmax, a page of keys at a time."""

import math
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

    def turn_to(self, number: Value) -> Value:
        """Make page `number` of the history the current one, and give how many rows it has."""
        self.page = number if self.pages is None else self.pages[self.table + number]
        return (self.length - number * nn.PAGE).min(nn.PAGE)

    def at(self, cache: Ref, row: Any, column: Any) -> Slab:
        if self.pages is not None:
            return cache.at(self.page, self.head, row, column)
        return cache.at(row.shifted(self.page * nn.PAGE), self.head, column)


def attention(k: Kernel, op: nn.AttentionOp, query: Ref, keys: Ref, values: Ref, result: Ref, **optional: Ref) -> None:
    """The heads that share a key head are the rows of both products, so the cache is read once for all of them.

    Pages start at fixed positions, and a token sees no row past its own: its sums do not depend on the batch.
    """
    tokens, all_heads, width = result.shape
    key_heads, (height, *_), slots_wide = keys.shape[1], k.tiling.rows, k.tiling.keys or k.tiling.columns
    group = all_heads // key_heads
    products = [(query, keys), *([(optional["rope_query"], optional["rope_keys"])] if op.rope_query else [])]

    with k.grid(key_heads, tokens, ceil_div(group, height)) as (key_head, token, part):
        rows = k.rows(height)
        members = part * height + rows
        heads = key_head * group + (members.min(group - 1) if group % height else members)
        history = History(k, token, key_head, query, keys, optional)
        scores, sums = k.local(height, ceil_div(nn.PAGE, slots_wide) * slots_wide), k.local(height, width)
        for columns in k.column_blocks(width):
            sums[rows, columns] = k.full(0.0)

        def score(slots: Columns) -> Value:
            total = None
            for queries, cache in products:
                sides = queries.at(token, heads, DEPTH), history.at(cache, slots, DEPTH)
                total = k.dot(*sides, queries.shape[-1], start=total, columns=k.tiling.key_dot_columns)
            assert total is not None
            return slots.outside(total * op.scale.data, -math.inf)

        peak, mass = Variable(k.full(-math.inf, height)), Variable(k.full(0.0, height, slots_wide))
        for number in k.loop(0, ceil_div(history.length, nn.PAGE), [peak, mass]):
            count = history.turn_to(number)
            best = Variable(k.full(peak.value, height, slots_wide))
            for slots in k.column_blocks(count, [best], slots_wide):
                scores[rows, slots.whole] = block = score(slots)
                best.value = best.value.max(block)
            earlier, peak.value = peak.value, k.reduce("max", best.value)
            fade = exp(earlier - peak.value)
            mass.value = mass.value * fade
            for slots in k.column_blocks(count, [mass], slots_wide):
                scores[rows, slots.whole] = block = exp(scores[rows, slots.whole] - peak.value)
                mass.value = mass.value + block
            for columns in k.column_blocks(width):
                sides = scores.at(rows, DEPTH), history.at(values, DEPTH, columns)
                sums[rows, columns] = k.dot(*sides, count, start=sums[rows, columns] * fade)

        share = 1.0 / k.reduce("add", mass.value)
        for columns in k.column_blocks(width):
            result[token, heads, columns] = sums[rows, columns] * share
