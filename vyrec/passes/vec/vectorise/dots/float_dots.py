"""Dot products of decoded values, for any formats and layouts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import f32, i32

from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import CACHE_LINE, Accumulators, Product, flat, moved
from vyrec.passes.vec.vectorise.memory import Position, Reader


def add_products(sums: Accumulators, inputs: Iterable[Value], weights: Iterable[Value]) -> None:
    """The side with fewer values stays in registers. The other is read one at a time, so that no sum is spilt."""
    if 1 < len(sums) < len(sums[0]):
        held = list(inputs)
        for column, weight in zip(zip(*sums, strict=True), weights, strict=True):
            for total, x in zip(column, held, strict=True):
                total.value = weight.fma(x, total.value)
        return
    held = list(weights)
    for row, x in zip(sums, inputs, strict=True):
        for total, weight in zip(row, held, strict=True):
            total.value = weight.fma(x, total.value)


def across(p: Product, sums: Accumulators) -> None:
    """Each lane owns a column: one value of `a` meets a vector of `b`."""
    for steps in p.sweep(1, flat(sums)):
        a, b = p.a.reader(), p.b.reader()
        for k in steps:
            weights = (b.value(at, mask) for at, mask in zip(p.b_at(k), p.masks, strict=True))
            add_products(sums, map(a.value, p.a_at(k)), weights)


def across_bf16_pairs(p: Product, sums: Accumulators) -> None:
    """As `across`, two inputs at a time."""
    for steps in p.sweep(2, flat(sums)):
        a, b = p.a.reader(), p.b.reader()
        for k in steps:
            weights = [b.word("value", at) for at in p.b_at(k)]
            p.add_bf16_pairs(sums, a, k, weights)


def across_bf16_lines(p: Product, sums: Accumulators) -> None:
    """As `across_bf16_pairs`, where the two inputs lie in separate lines of `b`. An odd last one goes alone."""
    for iteration in p.count(p.depth // 2, flat(sums)):
        a, b, k = p.a.reader(), p.b.reader(), iteration * 2

        def line(k: Index, b: Reader = b) -> list[Value]:
            cells = (p.b.cells("value", at)[0] for at in p.b_at(k))
            return [b.bits(cell, mask).to(i32, signed=False) for cell, mask in zip(cells, p.masks, strict=True)]

        weights = [first | second << 16 for first, second in zip(line(k), line(k + 1), strict=True)]
        p.add_bf16_pairs(sums, a, k, weights)
    last = p.depth // 2 * 2
    across(replace(p, rows=p.a_at(last), vectors=p.b_at(last), depth=p.depth % 2, unroll=1), sums)


def along_bf16_pairs(p: Product, columns: Sequence[Position]) -> list[list[Value]]:
    """As `along`, with two inputs in each lane."""
    e = p.e
    sums = [[Variable(e.constant(0, e.vector(f32))) for _ in columns] for _ in p.rows]
    for iteration in p.count(p.depth // (2 * e.lanes), flat(sums)):
        a, b, k = p.a.reader(), p.b.reader(), iteration * (2 * e.lanes) + Index(e, {}, stride=2)
        weights = [b.word("value", moved(column, p.b_axis, k)) for column in columns]
        prefetch_rows_ahead(p, columns, k)
        p.add_bf16_pairs(sums, a, k, weights)
    return [[total.value for total in row] for row in sums]


def prefetch_rows_ahead(p: Product, columns: Sequence[Position], k: Index) -> None:
    format = p.b.layout.format
    is_plain = not format.is_quantised or (p.b.layout.mapped and format.has_float_quants)
    for column in columns if p.prefetch and is_plain else ():
        p.b.prefetch(p.b.cells("value", moved(column, p.b_axis, k))[0].address + p.prefetch)


def along(p: Product, columns: Sequence[Position]) -> list[list[Value]]:
    """Lanes run along the depth. Gives, for each row and column, a vector that is still to be summed."""
    e = p.e
    sums = [[Variable(e.constant(0, e.vector(f32))) for _ in columns] for _ in p.rows]

    def step(k: Index, mask: Value | None = None) -> None:
        def read(reader: Reader, at: Position) -> Value:
            value = reader.value(at, mask)
            return value if mask is None else mask.select(value, 0.0)

        a, b = p.a.reader(), p.b.reader()
        add_products(sums, (read(a, at) for at in p.a_at(k)), (read(b, moved(at, p.b_axis, k)) for at in columns))

    lanes = Index(e, {}, stride=1)
    format = p.b.layout.format
    line = max(CACHE_LINE // format.size, e.lanes) if not format.is_quantised else e.lanes
    stride = line if p.prefetch and p.depth.is_multiple_of(line) else e.lanes
    for iteration in p.count(p.depth // stride, flat(sums)):
        prefetch_rows_ahead(p, columns, iteration * stride + lanes)
        for first in range(0, stride, e.lanes):
            step(iteration * stride + first + lanes)
    if not p.depth.is_multiple_of(e.lanes):
        step(p.depth // e.lanes * e.lanes + lanes, lanes.value() < (p.depth % e.lanes).narrow())
    return [[total.value for total in row] for row in sums]


def fold(e: VecEmitter, vectors: list[Value], each: int = 1) -> Value:
    """Halves the partial sums of `vectors`, which hold those of `each` columns, until one vector has room for all.

    With a column for each lane, they end in order. The first two levels stay within 128 bits, where shuffles are cheap.
    """
    if (half := len(vectors) // 2) == 0:
        return vectors[0]
    left, right = fold(e, vectors[:half], each), fold(e, vectors[half:], each)
    if each * half < 4:
        distance, firsts = 1, [at + n for at in range(0, e.lanes, 4) for n in (0, 2, e.lanes, e.lanes + 2)]
    else:
        distance, firsts = 4, [at + n for at in range(0, 2 * e.lanes, 8) for n in range(4)]
    return e.shuffle(left, right, firsts) + e.shuffle(left, right, [first + distance for first in firsts])
