"""Causal attention by an online softmax, a page of keys at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value, Variable
from vyrec.errors import CompileError
from vyrec.formats.catalogue import BF16
from vyrec.kernels.history import History, histories
from vyrec.kernels.language import DEPTH, Columns, Kernel, Ref, Slab, ceil_div, exp

LOWEST = -3.0e38
"""A peak that is finite, so that a row may sit out the pages of another sequence."""


class Sums:
    """A row of sums for each query: in registers if one block spans it, and otherwise in scratch memory.

    On cooperative matrices they never leave the registers. A task then has one `band` of the columns.
    """

    def __init__(self, k: Kernel, height: int, width: int, band: Value) -> None:
        self.k, self.width, self.band, self.rows = k, width, band, k.rows(height)
        self.scratch = k.local(height, width) if width > k.tiling.columns and not k.tiling.staged else None
        self.carry = [] if self.scratch else [Variable(k.zero_sums(height, k.tiling.columns))]
        for columns in self.columns() if self.scratch else ():
            self.keep(columns, k.full(0.0))

    def columns(self) -> Iterable[Columns]:
        return self.k.column_blocks(self.width) if self.scratch else [self.k.columns(self.band, self.width)]

    def __getitem__(self, columns: Columns) -> Value:
        return self.scratch[self.rows, columns] if self.scratch else self.carry[0].value

    def keep(self, columns: Columns, value: Value) -> None:
        if self.scratch:
            self.scratch[self.rows, columns] = value
        else:
            self.carry[0].value = value


@dataclass(frozen=True)
class Queries:
    """Each slab meets its own cache of keys, and the products add up to a score."""

    products: list[tuple[Slab, Ref]]
    scale: float

    @staticmethod
    def of(query: Ref, keys: Ref, optional: dict[str, Ref], token: Value, heads: Value, scale: float) -> "Queries":
        rotated = [(optional["rope_query"], optional["rope_keys"])] if "rope_query" in optional else []
        return Queries([(ref.at(token, heads, DEPTH), cache) for ref, cache in [(query, keys), *rotated]], scale)


class Softmax:
    """For each query, the highest score so far, and the mass and the weighted values relative to it."""

    def __init__(self, k: Kernel, queries: Queries, values: Ref, band: Value) -> None:
        self.queries, self.values = queries, values
        """Both may change between pages."""
        self.k, self.height, self.keys = k, k.tiling.rows[0], k.tiling.keys or k.tiling.columns
        self.sums = Sums(k, self.height, values.shape[-1], band)
        self.scores = k.local(self.height, ceil_div(nn.PAGE, self.keys) * self.keys)
        self.weights = k.local(*self.scores.shape, format=BF16) if values.format is BF16 else self.scores
        """In the format that meets the values fastest."""
        self.peak, self.mass = Variable(k.full(LOWEST, self.height)), Variable(k.full(0.0, self.height, self.keys))
        self.carry = [self.peak, self.mass, *self.sums.carry]

    def add_sinks(self, sinks: Value) -> None:
        """Start with a score for each query that has no value."""
        first = self.k.columns(0, self.keys, self.keys).equals(0)
        self.peak.value = self.k.full(sinks.max(LOWEST), self.height)
        self.mass.value = first.select(exp(sinks - self.peak.value), self.mass.value)

    def slots_of(self, count: Value, carry: Variable) -> Iterator[Columns]:
        for number in self.k.loop(0, 1 if self.keys >= nn.PAGE else ceil_div(count, self.keys), [carry]):
            yield self.k.columns(number, count, self.keys)

    def score(self, history: History, slots: Columns) -> Value:
        k = self.k
        total = k.zero_sums(self.height, self.keys)
        for query, cache in self.queries.products:
            keys = history.at(cache, slots, DEPTH)
            total = k.dot(query, keys, cache.shape[-1], start=total, columns=k.tiling.key_dot_columns)
        return history.masked(slots, k.as_block(total) * self.queries.scale)

    def add_page(self, history: History, count: Value) -> None:
        k, scores, peak, mass, rows = self.k, self.scores, self.peak, self.mass, self.sums.rows
        best = Variable(k.full(peak.value, self.height, self.keys))
        for slots in self.slots_of(count, best):
            block = self.score(history, slots)
            best.value = best.value.max(block)
            if self.keys < nn.PAGE:
                scores[rows, slots.whole] = block
        earlier, peak.value = peak.value, k.reduce("max", best.value)
        fade = exp(earlier - peak.value)
        mass.value = mass.value * fade
        for slots in self.slots_of(count, mass):
            block = exp((scores[rows, slots.whole] if self.keys < nn.PAGE else block) - peak.value)
            self.weights[rows, slots.whole], mass.value = block, mass.value + block
        for columns in self.sums.columns():
            sides = self.weights.at(rows, DEPTH), history.at(self.values, DEPTH, columns)
            faded = k.scale_rows(self.sums[columns], fade)
            self.sums.keep(columns, k.dot(*sides, count, start=faded, staged=k.tiling.staged_values))

    @property
    def total(self) -> Value:
        return self.k.reduce("add", self.mass.value)

    def results(self) -> Iterator[tuple[Columns, Value]]:
        factor = 1.0 / self.total
        for columns in self.sums.columns():
            yield columns, self.k.as_block(self.sums[columns]) * factor


def attention(
    k: Kernel, op: nn.HeadsAttendOp, query: Ref, keys: Ref, values: Ref, result: Ref, **optional: Ref
) -> None:
    """The rows of both products are the heads that share a key head, of `task_rows` tokens: all read the cache once.

    Pages start at fixed positions, and a token sees no row past its own: its sums do not depend on the batch.
    """
    if isinstance(op, nn.AttentionOp) and op.parts.data > 1:
        return attention_through_parts(k, op, query, keys, values, result, optional)
    tokens, all_heads, *split, width = result.shape
    key_heads, height, together = keys.shape[1], k.tiling.rows[0], k.tiling.task_rows
    group, is_paged, run = all_heads // key_heads, op.pages is not None, op.run.data
    parts = math.prod(split)
    if together > 1 and (split or not is_paged or together > height or not k.tiling.keys):
        raise CompileError("only whole, paged attention takes task_rows, with `keys` and no more of them than `rows`")
    if k.tiling.staged and not (is_paged and k.tiling.keys == nn.PAGE):
        raise CompileError(f"only paged attention can be staged, with keys = {nn.PAGE}")
    span = min(height // together, group) if together > 1 else height

    bands = k.column_count(width) if k.tiling.staged else 1
    # Tasks that read the same pages are neighbours.
    counts = key_heads, ceil_div(tokens, together), *split, ceil_div(group, span), bands
    with k.grid(*counts) as (key_head, chunk, *part, number, band):
        token = start = end = chunk * together
        members = number * span + (k.rows(height) if together == 1 else k.rows(height) % span)
        heads = key_head * group + (members.min(group - 1) if group % span else members)
        if together > 1:
            end = (start + together).min(tokens) - 1
            token = (start + k.rows(height) // span).min(end)
        queries = Queries.of(query, keys, optional, token, heads, op.scale.data)
        # A part past the end of the history has nothing to do.
        stop = (part[0] + 1).min(parts_in_use(optional["positions"][token], parts, run)) if split else 1
        for own in k.loop(part[0] if split else 0, stop):
            softmax = Softmax(k, queries, values, band)
            if is_paged:
                sequences = histories(k, key_head, token, start, end, optional, softmax.carry)
            else:
                sequences = iter([History(key_head, token + (keys.shape[0] - tokens + 1), None, None)])
            for history in sequences:
                for page in pages_of_part(k, history.page_count, own, parts, run, softmax.carry):
                    softmax.add_page(history, history.turn_to(page))
            for columns, block in softmax.results():
                result[token, heads, *part, columns] = block
            for which, value in enumerate((softmax.peak.value, softmax.total) if split else ()):
                optional["softmax"][token, heads, which, own] = value


def attention_through_parts(
    k: Kernel, op: nn.AttentionOp, query: Ref, keys: Ref, values: Ref, result: Ref, optional: dict[str, Ref]
) -> None:
    """A task takes `task_rows` blocks of heads through one part after another, so that a part stays in cache."""
    (tokens, all_heads, width), key_heads, parts, run = result.shape, keys.shape[1], op.parts.data, op.run.data
    if k.tiling.staged:
        raise CompileError("attention that joins its own parts cannot be staged")
    height, together, group = k.tiling.rows[0], k.tiling.task_rows, all_heads // key_heads
    each = ceil_div(group, height)
    with k.grid(key_heads, ceil_div(tokens * each, together)) as (key_head, chunk):
        outputs, softmaxes = k.local(together, height, parts, width), k.local(together, height, 2, parts)

        def blocks() -> Iterator[tuple[Value, Value, Value, Value]]:
            """Each one's number in the task, token, first member of the group, and parts in use."""
            for own in k.loop(0, (tokens * each - chunk * together).min(together)):
                token, number = (chunk * together + own) // each, (chunk * together + own) % each
                yield own, token, number * height, parts_in_use(optional["positions"][token], parts, run)

        for part in k.loop(0, parts):
            for own, token, first, used in blocks():
                heads, rows = key_head * group + (first + k.rows(height)).min(group - 1), k.rows(height)
                for _ in k.only_if(part < used):
                    queries = Queries.of(query, keys, optional, token, heads, op.scale.data)
                    softmax = Softmax(k, queries, values, k.scalar(0))
                    history = History(
                        key_head, optional["positions"][token] + 1, optional["pages"], optional["tables"][token]
                    )
                    for page in pages_of_part(k, history.page_count, part, parts, run, softmax.carry):
                        softmax.add_page(history, history.turn_to(page))
                    for columns, block in softmax.results():
                        outputs[own, rows, part, columns] = block
                    softmaxes[own, rows, 0, part], softmaxes[own, rows, 1, part] = softmax.peak.value, softmax.total
        for own, token, first, used in blocks():
            for row in k.loop(0, (group - first).min(height)):
                shares = shares_of(k, softmaxes, (own, row), used)
                for columns in k.column_blocks(width):
                    joined = k.dot(shares.at(DEPTH), outputs.at(own, row, DEPTH, columns), used, prefetch=0)
                    result[token, key_head * group + first + row, columns] = joined


def parts_in_use(position: Value, parts: int, run: int) -> Value:
    return (position // (run * nn.PAGE) + 1).min(parts)


def pages_of_part(k: Kernel, count: Value, part: Value, parts: int, run: int, carry: list[Variable]) -> Iterator[Value]:
    """Loops over a part's share of `count` pages."""
    if run == 1:
        turns = ceil_div(count - part, parts)
    else:
        rounds, rest, first = count // (parts * run), count % (parts * run), part * run
        turns = rounds * run + rest.min(first + run).max(first) - first
    for turn in k.loop(0, turns, carry):
        yield turn * parts + part if run == 1 else (turn // run * parts + part) * run + turn % run


def shares_of(k: Kernel, softmax: Ref, query: tuple[Value, ...], used: Value) -> Ref:
    """What each part weighs in a query's result."""
    wide = ceil_div(softmax.shape[-1], k.tiling.columns) * k.tiling.columns
    each, shares = k.columns(0, used, wide), k.local(wide)
    peaks = each.outside(softmax[*query, 0, each], -math.inf)
    masses = each.outside(softmax[*query, 1, each] * exp(peaks - k.reduce("max", peaks)), 0.0)
    shares[each.whole] = masses / k.reduce("add", masses)
    return shares


def join_parts(k: Kernel, op: nn.JoinPartsOp, parts: Ref, softmax: Ref, positions: Ref, result: Ref) -> None:
    tokens, heads, count, width = parts.shape
    with k.grid(tokens, heads, k.column_count(width)) as (token, head, number):
        used, columns = parts_in_use(positions[token], count, op.run.data), k.columns(number, width)
        shares = shares_of(k, softmax, (token, head), used)
        result[token, head, columns] = k.dot(shares.at(DEPTH), parts.at(token, head, DEPTH, columns), used)
