"""Dot products on cooperative matrices. The team stages a slice of the depth while it multiplies the one before."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from xdsl.dialects.builtin import f32

from vyrec.dialects import matrix, vec
from vyrec.dialects.emitter import Variable
from vyrec.formats.catalogue import F16
from vyrec.passes.vectorise import staging
from vyrec.passes.vectorise.affine import Index
from vyrec.passes.vectorise.product import Product, Sums, flat, moved
from vyrec.passes.vectorise.staging import Side, Staged
from vyrec.targets import Gpu

UNIT = 2 * staging.RUN


@dataclass(frozen=True)
class Share:
    """The tiles that one member sums along an axis: number `own` of each `members`, `count` in all."""

    own: Index
    members: int
    count: int
    size: int

    def start(self, number: int) -> Index:
        return (self.own + number * self.members) * self.size


def shares(p: Product, gpu: Gpu, rows: int, columns: int) -> tuple[Share, Share]:
    """As many members as can work, each on a patch as square as can be, which takes the fewest loads."""
    down, across = rows // gpu.matrix_rows, columns // gpu.matrix_columns
    grids = [(m, n) for m, n in product(range(1, down + 1), range(1, across + 1)) if down % m == across % n == 0]
    m, n = min(
        (g for g in grids if g[0] * g[1] <= p.team.size), key=lambda g: (-g[0] * g[1], down / g[0] + across / g[1])
    )
    member = p.team.number
    return Share(member // n % m, m, down // m, gpu.matrix_rows), Share(member % n, n, across // n, gpu.matrix_columns)


def fits(p: Product, gpu: Gpu, step: int) -> bool:
    """Whether a block is whole tiles, and lies over the team as staging expects."""
    rows, columns = len(p.rows) * p.team.ways.rows, len(p.vectors) * p.e.lanes
    sizes = (rows, columns, step)
    tiled = all(
        tile and size % tile == 0 and size.bit_count() == 1 for size, tile in zip(sizes, gpu.matrix, strict=True)
    )
    return tiled and p.team.ways.rows == p.team.size and p.team.size.bit_count() == 1


def staged(p: Product, sums: Sums, gpu: Gpu, step: int, axis: int, limit: Index | None) -> None:
    """`axis` of `b` has the columns, and `step` divides the depth."""
    e, rows, columns = p.e, len(p.rows) * p.team.ways.rows, len(p.vectors) * p.e.lanes
    origin, along_depth = [index.uniform for index in p.vectors[0]], p.b_axis == len(p.b.layout.shape) - 1
    in_quads = along_depth and p.b.layout.format.is_quantised and p.a.layout.format is not F16
    a = Side(p.a, -1, 0, rows, step, 1 if p.a.layout.format is F16 else staging.HEADROOM, in_quads)
    b_axis, *b_shape = (p.b_axis, columns, step) if along_depth else (axis, step, columns)
    b = Side(p.b, b_axis, a.end, b_shape[0], b_shape[1], 1, in_quads)
    shared = p.team.scratch("staging", b.end, UNIT)
    down, across = shares(p, gpu, rows, columns)
    types = {
        role: matrix.Tile(matrix.Form(role, gpu.matrix[first], gpu.matrix[second]))
        for role, first, second in (("a", 0, 2), ("b", 2, 1), ("sum", 0, 1))
    }
    zero = e.emit(matrix.ZeroOp, types["sum"])
    tiles = [[Variable(zero) for _ in range(across.count)] for _ in range(down.count)]

    def at(address: Index) -> dict[str, Any]:
        return {"base": shared, "offset": (address.uniform - address.constant).value(), "plus": address.constant}

    def read(k: Index) -> Staged:
        if p.b.layout.panels:
            runs = staging.runs_of_panels(p, b, k, origin, limit)
        else:
            runs = staging.runs_of_lines(p, b, moved(origin, p.b_axis, k), axis if along_depth else p.b_axis)
        return b.read(list(runs)) + a.read(list(staging.runs_of_rows(p, a, k)))

    def store(values: Staged) -> None:
        for address, words in values:
            e.emit(vec.StoreWordsOp, None, **at(address), spread=e.splat(address.varying.narrow()), words=words)

    def multiply() -> None:
        for k in map(e.affine, range(0, step, gpu.matrix_depth)):
            starts = map(across.start, range(across.count))
            addresses = (b.address(column, k) if along_depth else b.address(k, column) for column in starts)
            factors = [
                e.emit(matrix.LoadOp, types["b"], **at(x), stride=b.stride, transposed=along_depth) for x in addresses
            ]
            for number, row in enumerate(tiles):
                left = e.emit(matrix.LoadOp, types["a"], **at(a.address(down.start(number), k)), stride=a.stride)
                for tile, right in zip(row, factors, strict=True):
                    tile.value = e.emit(matrix.FmaOp, types["sum"], left, right, tile.value)

    def stage(turn: Index) -> None:
        """All of a turn's reads start together. Its last step is left to multiply."""
        first, *others = (read((turn * unroll + number) * step) for number in range(unroll))
        store(first)
        for values in others:
            multiply()
            store(values)

    unroll = math.gcd(p.unroll, (p.depth // step).constant)
    stage(e.affine(0))
    for turn in p.count(p.depth // (step * unroll) - 1, flat(tiles)):
        multiply()
        stage(turn + 1)
    multiply()

    # The device's layout is unknown, so sums reach the block's through memory, a band of rows at a time.
    band, stride, ways = down.members * down.size, 4 * columns + UNIT, p.team.ways.rows
    together = max(ways // band, 1)
    p.team.scratch("staging", together * band * stride, UNIT)
    for first in range(0, down.count, together):
        for number, column in product(range(together), range(across.count)):
            address = down.start(number) * stride + across.start(column) * 4
            e.emit(matrix.StoreOp, None, **at(address), value=tiles[first + number][column].value, stride=stride)
        for row, totals in enumerate(sums[first * band // ways : (first + together) * band // ways]):
            for vector, total in enumerate(totals):
                address = (p.team.row + row * ways) * stride + 4 * vector * e.lanes
                total.value = e.load(e.vector(f32), **at(address)).fma(a.headroom, total.value)
