"""Where attention's two products find their operands for a page: in the caches, or in copies in shared memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xdsl.ir import SSAValue

from vyrec.dialects import alu, nn
from vyrec.dialects.emitter import Value, Variable
from vyrec.formats.catalogue import BF16, F32, FIXED16, LARGEST_FIXED
from vyrec.formats.encoding import Format
from vyrec.kernels.kv_context import KvContext, Source
from vyrec.kernels.language import DEPTH, Columns, Kernel, OperandView, Ref

LEAST_SIZE = 1e-15
"""Smaller queries and sums of weights count for nothing, and dividing by them could overflow."""


class Queries(NamedTuple):
    """The first view meets a source's keys, and a second one the `rope_keys`. The products add up to a score."""

    views: list[OperandView]
    rope_keys: list[Ref]
    scale: Value | float

    @staticmethod
    def of(operands: dict[str, Ref], token: Value, heads: Value, scale: float) -> "Queries":
        views = [operands[name].at(token, heads, DEPTH) for name in ("query", "rope_query") if name in operands]
        return Queries(views, [operands["rope_keys"]] if "rope_query" in operands else [], scale)


def prefetch_pages(k: Kernel, operands: dict[str, Ref], head: Value, token: Value, numbers: Iterable[Value]) -> None:
    """Those of a token's context that exist. That needs no query, so a task can do it while it waits for one."""
    caches = {operands[name].buffer: operands[name] for name in ("keys", "rope_keys", "values") if name in operands}
    context = KvContext(head, operands["positions"][token] + 1, operands["pages"], operands["tables"][token])
    for number in numbers:
        for _ in k.only_if(number < context.page_count):
            context.select_page(number)
            for cache in caches.values():
                k.prefetch(context.at(cache, k.rows(nn.PAGE), DEPTH))


class Pages:
    def __init__(self, k: Kernel, queries: Queries) -> None:
        self.k, self.queries = k, queries

    def new_weights(self, values: Ref, scores: Ref) -> Ref:
        """For the softmax of a page's scores, in the format that meets the values fastest."""
        return self.k.local(*scores.shape, format=BF16) if values.format is BF16 else scores

    def expect(self, source: Source, page: Value, is_due: Value) -> None:
        """Nothing reads the keys of the current page any more. This one comes next, if it `is_due`."""

    def open(self, source: Source, count: Value) -> None:
        """The source's current page has `count` rows."""
        self.source, self.count = source, count

    def keys(self, slots: Columns) -> list[tuple[OperandView, OperandView]]:
        """Each view of the queries, with its keys."""
        keys = (self.source.context.at(each, slots, DEPTH) for each in (self.source.keys, *self.queries.rope_keys))
        return list(zip(self.queries.views, keys, strict=True))

    def await_values(self) -> None:
        pass

    def values(self, weights: Ref, columns: Columns) -> tuple[OperandView, Value | int]:
        """With how many rows to sum over."""
        return self.source.context.at(self.source.values, DEPTH, columns), self.count

    def take_weights(self, weights: Ref) -> None:
        """Those of the current page are complete."""

    def add_values(self, weights: Ref, columns: Columns, sums: Callable[[], Value]) -> Value:
        """`sums` reads those so far. That is put off, since they would be spilt while a product runs."""
        start = sums()
        sides = weights.at(self.k.rows(weights.shape[0]), DEPTH), *self.values(weights, columns)
        return self.k.dot(*sides, start=start, staged=self.k.tiling.staged_values)


class IntegerPages(Pages):
    """For integer values. A page's weights meet them in `fixed16`, scaled as far up as no sum can overflow."""

    def __init__(self, k: Kernel, queries: Queries) -> None:
        super().__init__(k, queries)
        self.weights = k.local(k.tiling.rows[0], nn.PAGE, format=FIXED16)

    def take_weights(self, weights: Ref) -> None:
        """Beside quants each may reach the format's largest value. Beside `fixed16`, only their sum may."""
        rows, slots = self.k.rows(weights.shape[0]), self.k.columns(0, self.count, nn.PAGE)
        block = slots.outside(weights[rows, slots.whole], 0.0)
        self.unit = unit_for(self.k.reduce("max" if self.source.values.format.is_quantised else "add", block))
        self.weights[rows, slots.whole] = block * (1.0 / self.unit)

    def add_values(self, weights: Ref, columns: Columns, sums: Callable[[], Value]) -> Value:
        """An odd count takes one more row, which weighs nothing. No integer is a NaN, but a scale may be."""
        values, count = self.values(weights, columns)
        count = count if values.ref.format.is_quantised else (count + 1) // 2 * 2
        product = self.k.dot(self.weights.at(self.k.rows(weights.shape[0]), DEPTH), values, count)
        return product.fma(self.unit, sums())


class FixedPointPages(IntegerPages):
    """For normalised latents in `fixed16`. A query gets the length of the format's largest value."""

    def __init__(self, k: Kernel, queries: Queries) -> None:
        latent, *others = queries.views
        width = k.tiling.keys or k.tiling.columns  # Schedules that differ in `columns` must give the same bits.
        squares = Variable(k.full(0.0, k.tiling.rows[0], width))
        for columns in k.column_blocks(latent.ref.shape[-1], [squares], width):
            block = columns.outside(latent.ref[*latent.indices[:-1], columns], 0.0)
            squares.value = block.fma(block, squares.value)
        unit = unit_for(k.reduce("add", squares.value).apply(alu.SqrtOp))
        views = [shrunk(k, latent, unit, FIXED16), *(shrunk(k, view, unit, F32) for view in others)]
        super().__init__(k, Queries(views, queries.rope_keys, unit * queries.scale))


def unit_for(size: Value) -> Value:
    return size.max(LEAST_SIZE) * (1 / (LARGEST_FIXED * FIXED16.unit))


def shrunk(k: Kernel, view: OperandView, unit: Value, format: Format) -> OperandView:
    rows, width, factor = k.rows(k.tiling.rows[0]), view.ref.shape[-1], 1.0 / unit
    copy = k.local(k.tiling.rows[0], width, format=format)
    for columns in k.column_blocks(width):
        copy[rows, columns] = view.ref[*view.indices[:-1], columns] * factor
    return copy.at(rows, DEPTH)


class ResidentPages(Pages):
    """Values arrive while the scores are computed, and then the next keys. Where they are one, a copy serves both."""

    def __init__(self, k: Kernel, queries: Queries, value_width: int) -> None:
        rows, widths = k.rows(height := k.tiling.rows[0]), [view.ref.shape[-1] for view in queries.views]
        copies = [k.local_matrix(height, width) for width in widths]
        for view, copy in zip(queries.views, copies, strict=True):
            k.copy(view, copy)
        super().__init__(k, queries._replace(views=[copy.at(rows, DEPTH) for copy in copies]))
        self.key_copies = [k.local_matrix(nn.PAGE, width) for width in widths]
        self.own_values = k.local_matrix(nn.PAGE, value_width)

    def new_weights(self, values: Ref, scores: Ref) -> Ref:
        return self.k.local_matrix(*scores.shape)

    def copy_keys(self, source: Source, count: Value) -> None:
        for cache, copy in zip((source.keys, *self.queries.rope_keys), self.key_copies, strict=True):
            self.k.copy(source.context.at(cache, self.k.rows(nn.PAGE), DEPTH), copy, count)

    def expect(self, source: Source, page: Value, is_due: Value) -> None:
        for _ in self.k.only_if(is_due) if source.values.buffer is not source.keys.buffer else ():
            self.copy_keys(source, source.context.select_page(page))

    def open(self, source: Source, count: Value) -> None:
        k, queries = self.k, [view.ref for view in self.queries.views]
        self.value_copy = self.key_copies[0] if source.values.buffer is source.keys.buffer else self.own_values
        if self.value_copy is not self.own_values:
            self.copy_keys(source, count)
        k.await_copies(*queries, *self.key_copies)
        k.publish(*queries)
        if self.value_copy is self.own_values:
            k.copy(source.context.at(source.values, k.rows(nn.PAGE), DEPTH), self.own_values, count)

    def keys(self, slots: Columns) -> list[tuple[OperandView, OperandView]]:
        return [(view, copy.at(slots, DEPTH)) for view, copy in zip(self.queries.views, self.key_copies, strict=True)]

    def await_values(self) -> None:
        if self.value_copy is self.own_values:
            self.k.await_copies(self.own_values)

    def values(self, weights: Ref, columns: Columns) -> tuple[OperandView, Value | int]:
        self.k.publish(weights)
        return self.value_copy.at(DEPTH, columns), nn.PAGE


class QuantisedPages(ResidentPages):
    """No asynchronous copy can unpack. So a page arrives as it is stored, while the one before is multiplied."""

    def __init__(self, k: Kernel, queries: Queries, value_width: int) -> None:
        super().__init__(k, queries, value_width)
        self.arrivals = dict[SSAValue, Ref]()

    def matrices(self, source: Source) -> Iterator[tuple[Ref, Ref, Ref]]:
        """Each distinct cache, where its page arrives, and where that is unpacked to."""
        pairs = zip((source.keys, *self.queries.rope_keys), self.key_copies, strict=True)
        for cache, copy in (
            *pairs,
            *[(source.values, self.own_values)] * (source.values.buffer is not source.keys.buffer),
        ):
            if cache.buffer not in self.arrivals:
                self.arrivals[cache.buffer] = self.k.local(nn.PAGE, cache.shape[-1], format=cache.format)
            yield cache, self.arrivals[cache.buffer], copy

    def expect(self, source: Source, page: Value, is_due: Value) -> None:
        matrices = list(self.matrices(source))
        for _ in self.k.only_if(is_due):
            source.context.select_page(page)
            for cache, arrival, _ in matrices:
                self.k.copy(source.context.at(cache, self.k.rows(nn.PAGE), DEPTH), arrival)

    def open(self, source: Source, count: Value) -> None:
        k, queries, matrices = self.k, [view.ref for view in self.queries.views], list(self.matrices(source))
        self.value_copy = self.key_copies[0] if source.values.buffer is source.keys.buffer else self.own_values
        k.await_copies(*queries, *(arrival for _, arrival, _ in matrices))
        k.publish(*queries)
        for _, arrival, copy in matrices:
            k.copy(arrival.at(k.rows(nn.PAGE), DEPTH), copy, count)

    def await_values(self) -> None:
        pass
