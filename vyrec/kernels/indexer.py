"""Scores the KV rows for each token, and finds the top k."""

from collections.abc import Callable, Iterator

from vyrec.dialects import nn
from vyrec.dialects.block import index
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.functions import total
from vyrec.kernels.kv_context import GatheredKv, in_pages
from vyrec.kernels.language import DEPTH, Columns, Kernel, Ref, ceil_div
from vyrec.kernels.softmax import LOWEST

BISECTION_STEPS = 17
"""Twice nested, they take the range of float32 below its least step."""


def candidate_rows(
    op: nn.IndexerScoresOp | nn.TopKIndicesOp, candidates: Ref | None, token: Value, seen: Value
) -> tuple[Value, Callable[[Value], Value]]:
    """How many of the `seen` rows compete, and which row each of them is."""
    if candidates is None or op.block is None:
        return seen, lambda number: number
    block, last, newest = op.block.data, candidates.shape[1] - 1, seen.max(1) - 1

    def row(number: Value) -> Value:
        return (candidates[token, (number // block).min(last)] * block + number % block).min(newest)

    return seen.min(newest % block + (last * block + 1)), row


def indexer_scores(
    k: Kernel,
    op: nn.IndexerScoresOp,
    query: Ref,
    weights: Ref,
    keys: Ref,
    positions: Ref,
    tables: Ref,
    pages: Ref,
    result: Ref,
    candidates: Ref | None = None,
) -> None:
    """`run_tasks` tasks take a token's pages round-robin. The heads are the rows of the product."""
    (tokens, heads, width), ratio = query.shape, op.ratio.data
    height, together, tasks = k.tiling.rows[0], k.tiling.columns, k.tiling.run_tasks
    with k.grid(tokens, tasks) as (token, task):
        seen = (positions[token] + 1) // ratio
        count, row_at = candidate_rows(op, candidates, token, seen)
        count, table = (seen > op.top_k.data).select(count, 0), tables[token]
        context = GatheredKv(k, count, lambda number: in_pages(pages, table, row_at(number), ratio), together)
        rows, weighted = k.rows(height), k.local(height, together)
        for iteration in k.loop(0, ceil_div(context.page_count + (tasks - task), tasks) - 1):
            filled = context.select_page(page := iteration * tasks + task)
            for number in k.loop(0, 1 if together >= nn.PAGE else ceil_div(filled, together)):
                slots, sums = k.columns(number, filled, together), Variable(k.full(0.0, height, together))
                for first in k.loop(0, ceil_div(heads, height), [sums]):
                    head = (first * height + rows).min(heads - 1)
                    products = k.dot(query.at(token, head, DEPTH), context.at(keys, slots, DEPTH), width)
                    weight = (first * height + rows < heads).select(weights[token, head], 0.0)
                    sums.value = products.max(0.0).fma(weight, sums.value)
                weighted[rows, k.columns(0, together)] = sums.value
                scores = total(weighted[row, k.columns(0, together)] for row in range(height))
                result[token, slots.shifted(page * nn.PAGE)] = scores


def block_scores(k: Kernel, op: nn.BlockScoresOp, ranks: Ref, positions: Ref, result: Ref) -> None:
    block = op.block.data
    with k.grid(result.shape[0]) as (token,):
        seen = (positions[token] + 1) // op.ratio.data
        blocks = ceil_div(seen, block)
        for columns in k.column_blocks((blocks > op.top_k.data).select(blocks, 0)):
            highest = Variable(k.full(LOWEST, columns=k.tiling.columns))
            for row in k.loop(0, block, [highest]):
                highest.value = highest.value.max(ranks[token, (columns.whole * block + row).min(seen - 1)])
            result[token, columns] = highest.value


class Scores:
    """The first `count` scores of a token, made finite. With `last_wins`, the last is the highest there is."""

    def __init__(self, k: Kernel, scores: Ref, token: Value, count: Value, last_wins: bool = False) -> None:
        self.k, self.scores, self.token, self.count, self.last_wins = k, scores, token, count, last_wins

    def blocks(self, carry: list[Variable]) -> Iterator[tuple[Columns, Value]]:
        """A tail holds NaN, for which no comparison holds."""
        for columns in self.k.column_blocks(self.count, carry):
            scores = self.scores[self.token, columns].max(LOWEST).min(-LOWEST)
            if self.last_wins:
                scores = (columns.whole + 1).equals(self.count).select(-LOWEST, scores.min(-LOWEST / 2))
            yield columns, columns.outside(scores, float("nan"))

    def split(self, pivot: Value | float) -> tuple[Value, Value, Value]:
        """How many scores reach the pivot, the lowest that does, and the highest that does not."""
        k, wide = self.k, self.k.tiling.columns
        reached = Variable(k.full(0, columns=wide, element=index))
        above, below = (Variable(k.full(start, columns=wide)) for start in (-LOWEST, LOWEST))
        for _, scores in self.blocks([reached, above, below]):
            reached.value = (scores >= pivot).select(reached.value + 1, reached.value)
            above.value = (scores >= pivot).select(above.value.min(scores), above.value)
            below.value = (scores < pivot).select(below.value.max(scores), below.value)
        return k.reduce("add", reached.value), k.reduce("min", above.value), k.reduce("max", below.value)

    def last_of_best(self, best: int) -> tuple[Value, Value]:
        """A threshold that at least `best` scores reach, and how many that equal it are among the best.

        Bisection that snaps both ends to scores ends after about `log2(count)` iterations.
        """
        k = self.k
        low, high = Variable(k.full(LOWEST)), Variable(k.full(-LOWEST))
        higher = Variable(k.scalar(0))
        """How many scores exceed `high`, unless exactly `best` reach it."""

        def iterations() -> Iterator[Value]:
            for _ in k.loop(0, BISECTION_STEPS, carry := [low, high, higher]):
                yield from k.only_if(low.value < high.value, carry)

        for _ in iterations():
            for _ in iterations():
                middle = low.value * 0.5 + high.value * 0.5
                reached, above, below = self.split((low.value < middle).select(middle, high.value))
                is_enough = reached >= best
                low.value, high.value = is_enough.select(above, low.value), is_enough.select(high.value, below)
                high.value = reached.equals(best).select(above, high.value)
                higher.value = is_enough.select(higher.value, reached)
        return low.value, best - higher.value


def store_best(scores: Scores, seen: Value, result: Ref, row_at: Callable[[Value], Value]) -> None:
    """A token that has `seen` no more rows than are wanted takes them all, and reads no score."""
    k, token, best = scores.k, scores.token, result.shape[1]
    for _ in k.only_if(seen <= best):
        for columns in k.column_blocks(best):
            result[token, columns] = (columns < seen).select(columns.whole, 0)
    for _ in k.only_if(seen > best):
        threshold, wanted_ties = scores.last_of_best(best)
        taken, ties = Variable(k.scalar(0)), Variable(k.scalar(0))
        for columns, values in scores.blocks([taken, ties]):
            is_tied = values.equals(threshold)
            is_taken = (values > threshold) | (is_tied & (counted_before(k, is_tied, ties) < wanted_ties))
            place = counted_before(k, is_taken, taken)
            result[token, Columns(place, columns.start, None, is_taken & (place < best))] = row_at(columns.whole)


def top_k_indices(
    k: Kernel, op: nn.TopKIndicesOp, ranks: Ref, positions: Ref, result: Ref, candidates: Ref | None = None
) -> None:
    with k.grid(result.shape[0]) as (token,):
        seen = (positions[token] + 1) // op.ratio.data
        count, row_at = candidate_rows(op, candidates, token, seen)
        store_best(Scores(k, ranks, token, count), seen, result, row_at)


def top_k_blocks(k: Kernel, op: nn.TopKBlocksOp, ranks: Ref, positions: Ref, result: Ref) -> None:
    with k.grid(result.shape[0]) as (token,):
        seen = ceil_div((positions[token] + 1) // op.ratio.data, op.block.data)
        store_best(Scores(k, ranks, token, seen, last_wins=True), seen, result, lambda number: number)


def counted_before(k: Kernel, flags: Value, count: Variable) -> Value:
    """For each column, `count` plus the flags to its left. Adds all the flags to `count`."""
    ones = flags.select(1, 0, index)
    before, count.value = k.scan(ones) + count.value, count.value + k.reduce("add", ones)
    return before
