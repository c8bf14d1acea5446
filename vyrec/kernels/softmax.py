"""The online softmax under every kind of attention."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.functions import exp
from vyrec.kernels.kv_context import KvContext, Source
from vyrec.kernels.kv_pages import Pages
from vyrec.kernels.language import Columns, Kernel, Ref, ceil_div

LOWEST = -3.0e38
"""A running max that is finite, so that a row may sit out the pages of another sequence."""


class Accumulators:
    """A row of sums for each query: in registers if one block spans it, and otherwise in scratch memory.

    On tensor cores they never leave the registers. A task then has one `head_tile` of the columns.
    """

    def __init__(self, k: Kernel, height: int, width: int, head_tile: Value) -> None:
        self.k, self.width, self.head_tile, self.rows = k, width, head_tile, k.rows(height)
        self.scratch = k.local(height, width) if width > k.tiling.columns and not k.tiling.staged else None
        # A lone token's head tile is wider with KV splits than without, and its bits must be the same.
        is_lone = k.tiling.task_rows == 1
        self.carry = [] if self.scratch else [Variable(k.zero_sums(height, k.tiling.columns, whole_depth=is_lone))]
        for columns in self.columns() if self.scratch else ():
            self.keep(columns, k.full(0.0))

    def columns(self) -> Iterable[Columns]:
        return self.k.column_blocks(self.width) if self.scratch else [self.k.columns(self.head_tile, self.width)]

    def __getitem__(self, columns: Columns) -> Value:
        return self.scratch[self.rows, columns] if self.scratch else self.carry[0].value

    def rescaled(self, columns: Columns, factor: Value) -> Value:
        return self.k.scale_rows(self[columns], factor)

    def keep(self, columns: Columns, value: Value) -> None:
        if self.scratch:
            self.scratch[self.rows, columns] = value
        else:
            self.carry[0].value = value


class KvSplit(NamedTuple):
    """Number `own` of `splits`, to which pages go round-robin, `at_once` at a time."""

    own: Value
    splits: int
    at_once: int


class Softmax:
    """For each query, the running max of its scores, and the running sum and weighted values relative to it."""

    def __init__(self, k: Kernel, pages: Pages, values: Ref, head_tile: Value) -> None:
        """All caches of values that it meets have the width and format of `values`."""
        self.k, self.height, self.keys = k, k.tiling.rows[0], k.tiling.keys or k.tiling.columns
        self.sums = Accumulators(k, self.height, values.shape[-1], head_tile)
        self.scores = k.local(self.height, ceil_div(nn.PAGE, self.keys) * self.keys)
        self.pages, self.weights = pages, pages.new_weights(values, self.scores)
        self.running_max = Variable(k.full(LOWEST, self.height))
        self.running_sum = Variable(k.full(0.0, self.height, self.keys))
        self.carry = [self.running_max, self.running_sum, *self.sums.carry]

    def add_sinks(self, sinks: Value) -> None:
        """Start with a score for each query that has no value."""
        first = self.k.columns(0, self.keys, self.keys).equals(0)
        self.running_max.value = self.k.full(sinks.max(LOWEST), self.height)
        self.running_sum.value = first.select(exp(sinks - self.running_max.value), self.running_sum.value)

    def slots_of(self, count: Value, carry: Variable) -> Iterator[Columns]:
        for number in self.k.loop(0, 1 if self.keys >= nn.PAGE else ceil_div(count, self.keys), [carry]):
            yield self.k.columns(number, count, self.keys)

    def score(self, context: KvContext, slots: Columns) -> Value:
        k = self.k
        total = k.zero_sums(self.height, self.keys)
        for query, keys in self.pages.keys(slots):
            total = k.dot(query, keys, keys.ref.shape[-1], start=total, columns=k.tiling.key_dot_columns)
        return context.masked(slots, k.as_block(total) * self.pages.queries.scale)

    def add_page(self, source: Source, count: Value, following: tuple[Value, Value]) -> None:
        """`following` is the next page, and whether there is one."""
        self.pages.open(source, count)
        k, scores, rows = self.k, self.scores, self.sums.rows
        running_max, running_sum = self.running_max, self.running_sum
        best = Variable(k.full(running_max.value, self.height, self.keys))
        for slots in self.slots_of(count, best):
            block = self.score(source.context, slots)
            best.value = best.value.max(block)
            if self.keys < nn.PAGE:
                scores[rows, slots.whole] = block
        self.pages.await_values()
        self.pages.expect(source, *following)
        earlier, running_max.value = running_max.value, k.reduce("max", best.value)
        rescale = exp(earlier - running_max.value)
        running_sum.value = running_sum.value * rescale
        for slots in self.slots_of(count, running_sum):
            block = exp((scores[rows, slots.whole] if self.keys < nn.PAGE else block) - running_max.value)
            self.weights[rows, slots.whole], running_sum.value = block, running_sum.value + block
        self.pages.take_weights(self.weights)
        for columns in self.sums.columns():
            rescaled = partial(self.sums.rescaled, columns, rescale)
            self.sums.keep(columns, self.pages.add_values(self.weights, columns, rescaled))

    def add_split(self, source: Source, split: KvSplit) -> None:
        count, (own, splits, at_once) = source.context.page_count, split
        if at_once == 1:
            pages = ceil_div(count - own, splits)
        else:
            rounds, rest, first = count // (splits * at_once), count % (splits * at_once), own * at_once
            pages = rounds * at_once + rest.min(first + at_once).max(first) - first

        def page(n: Value) -> Value:
            return n * splits + own if at_once == 1 else (n // at_once * splits + own) * at_once + n % at_once

        self.pages.expect(source, page(self.k.scalar(0)), pages > 0)
        for n in self.k.loop(0, pages, self.carry):
            self.add_page(source, source.context.select_page(page(n)), (page(n + 1), n + 1 < pages))

    def statistics(self) -> tuple[Value, Value]:
        """What a log-sum-exp merge needs of each query: its highest score, and its sum relative to that."""
        return self.running_max.value, self.total

    @property
    def total(self) -> Value:
        return self.k.reduce("add", self.running_sum.value)

    def results(self) -> Iterator[tuple[Columns, Value]]:
        factor = 1.0 / self.total
        for columns in self.sums.columns():
            yield columns, self.k.as_block(self.sums[columns]) * factor
