"""Dot products of `fixed16` values, two in each lane, by `vpmaddwd`. Their sums are exact, and must fit 32 bits."""

from collections.abc import Sequence

from xdsl.dialects.builtin import f32, i16, i32

from vyrec.dialects import vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.formats.catalogue import FIXED16
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.float_dots import prefetch_rows_ahead
from vyrec.passes.vec.vectorise.dots.integer_dots import in_order
from vyrec.passes.vec.vectorise.dots.product import CACHE_LINE, Accumulators, Product, flat, moved
from vyrec.passes.vec.vectorise.memory import Position

LINE = CACHE_LINE // FIXED16.size
"""Inputs in an iteration of a loop along them."""
UNIT = FIXED16.unit**2


def zeros(p: Product, columns: int) -> Accumulators:
    return [[Variable(p.e.constant(0, p.e.vector(i32))) for _ in range(columns)] for _ in p.rows]


def add_pair(p: Product, total: Variable, a: Value, b: Value) -> None:
    total.value = in_order(p, total.value + p.e.dot("widen_pairs", a, b))


def add_pairs(p: Product, sums: Accumulators, k: Index, weights: Sequence[Value]) -> None:
    a = p.a.reader()
    for row, at in zip(sums, p.a_at(k), strict=True):
        for total, weight in zip(row, weights, strict=True):
            add_pair(p, total, a.word("value", at), weight)


def along(p: Product, columns: Sequence[Position]) -> list[list[Value]]:
    sums, lanes = zeros(p, len(columns)), Index(p.e, {}, stride=2)
    stride = LINE * p.unroll if p.depth.is_multiple_of(LINE * p.unroll) else LINE
    for iteration in p.count(p.depth // stride, flat(sums)):
        for first in range(0, stride, 2 * p.e.lanes):
            k = iteration * stride + first + lanes
            prefetch_rows_ahead(p, columns if first % LINE == 0 else (), k)
            add_pairs(p, sums, k, [p.b.reader().word("value", moved(column, p.b_axis, k)) for column in columns])
    return [[total.value.to(f32) * UNIT for total in row] for row in sums]


def across_lines(p: Product, sums: Accumulators) -> None:
    """The two inputs lie in separate lines of `b`. They are zipped within 128 bits, and the sums put back in order."""
    e, lanes, own = p.e, p.e.lanes, zeros(p, len(p.vectors))
    zips = [
        [at + n // 2 + n % 2 * 2 * lanes for at in range(first, 2 * lanes, 8) for n in range(8)] for first in (0, 4)
    ]

    def line(at: Position) -> Value:
        address = p.b.cells("value", at)[0].address.uniform
        return e.load(vec.vector(2 * lanes, i16), **p.b.operands(address, FIXED16.size, is_vector=False))

    for steps in p.sweep(2, flat(own)):
        for k in steps:
            lines = zip(map(line, p.b_at(k)[::2]), map(line, p.b_at(k + 1)[::2]), strict=True)
            add_pairs(p, own, k, [e.shuffle(*pair, picks) for pair in lines for picks in zips])
    order = [column // 8 * 4 + column % 4 + column // 4 % 2 * lanes for column in range(2 * lanes)]
    for totals, parts in zip(sums, own, strict=True):
        for n, total in enumerate(totals):
            low, high = parts[n - n % 2].value, parts[n - n % 2 + 1].value
            total.value = e.shuffle(low, high, order[n % 2 * lanes :][:lanes]).to(f32).fma(UNIT, total.value)
