"""A block of accumulators as fragments for tensor cores, divided among a workgroup's subgroups."""

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from xdsl.dialects.builtin import f32

from vyrec.dialects import matrix
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.loop import Ways
from vyrec.errors import CompileError
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.workgroup import Workgroup
from vyrec.targets import Target

UNIT, FEWEST_GROUP_ROWS = 16, 32
EXCHANGED_SUMS = 4096
"""How many pass through shared memory at once, where the tiles' order allows so few."""

Grid = list[list[Any]]


@dataclass(frozen=True)
class Fragments:
    """Those that one subgroup sums along an axis: number `own` of each `subgroups`, or of such runs, `count` in all."""

    own: Index
    subgroups: int
    count: int
    size: int
    are_adjacent: bool = False

    def start(self, number: int) -> Index:
        return (self.own * self.count + number if self.are_adjacent else self.own + number * self.subgroups) * self.size

    def runs(self, least: int) -> Iterator[tuple[range, range]]:
        """Runs of at least `least` places that the workgroup's fragments cover, each with their numbers."""
        span = self.subgroups * self.size
        fitting = (n for n in range(1, self.count) if self.count % n == 0 == n * span % least)
        together = self.count if self.are_adjacent else next(fitting, self.count)
        for first in range(0, self.count, together):
            yield range(first, first + together), range(first * span, (first + together) * span)


def in_shared(base: Value, address: Index) -> dict[str, Any]:
    return {"base": base, "offset": (address.uniform - address.constant).value(), "plus": address.constant}


class Warps(NamedTuple):
    """How many of a workgroup's subgroups divide a product along M, N and K. Any others are spare."""

    m: int
    n: int
    k: int


def can_tile(ways: Ways, target: Target, rows: int, columns: int) -> bool:
    (height, width, _), subgroups = target.matrix, math.prod(ways)
    whole = target.has_mma and rows % height == columns % width == 0
    return whole and rows.bit_count() == columns.bit_count() == subgroups.bit_count() == 1 and ways.rows == subgroups


def split_k_for(target: Target, subgroups: int, rows: int, columns: int) -> int:
    """Split-K within a workgroup, where each subgroup's patch of fragments would be thin."""
    height, width, depth = target.matrix
    fragments = rows // height * (columns // width)
    return 2 if fragments < 4 * subgroups and subgroups > 1 and depth <= 16 else 1


def usual_warps(target: Target, subgroups: int, rows: int, columns: int, k: int | None = None) -> Warps:
    """As many subgroups work as can, each on a patch as square as can be, which takes the fewest loads."""
    down, across = rows // target.matrix[0], columns // target.matrix[1]
    k = k or split_k_for(target, subgroups, rows, columns)
    splits = product(range(1, down + 1), range(1, across + 1))
    grids = [(m, n) for m, n in splits if down % m == across % n == 0 and m * n * k <= subgroups]
    return Warps(*min(grids, key=lambda grid: (-grid[0] * grid[1], down / grid[0] + across / grid[1])), k)


def suit_warpgroups(warps: Warps, target: Target, rows: int) -> bool:
    """Whether tiles with these warps take `wgmma` for a product in shared memory."""
    is_tall = FEWEST_GROUP_ROWS <= rows // warps.m <= matrix.MOST_ROWS
    return target.has_warpgroup_mma and warps.n % matrix.WARPGROUP == 0 and warps.k == 1 and is_tall


class Tiles:
    """Subgroups that differ only in `split` alternate along K, and their sums add up."""

    def __init__(self, workgroup: Workgroup, target: Target, rows: int, columns: int, warps: Sequence[int]) -> None:
        """Without `warps`, it takes the usual ones."""
        self.e, self.workgroup, self.rows, self.columns = workgroup.e, workgroup, rows, columns
        height, width, _ = target.matrix
        down, across = rows // height, columns // width
        m, n, self.splits = warps or usual_warps(target, workgroup.size, rows, columns)
        if down % m or across % n or m * n * self.splits > workgroup.size:
            raise CompileError(
                f"warps = {list(warps)} cannot divide {down} by {across} fragments among {workgroup.size} subgroups. "
                "Give counts that divide them and that the grid's ways allow, or leave them out."
            )
        self.split = workgroup.number // (m * n) % self.splits
        self.in_warpgroups = suit_warpgroups(Warps(m, n, self.splits), target, rows)
        self.busy = m * n * self.splits
        self.skips_spares = target.has_fragment_layout and self.busy < workgroup.size and not self.in_warpgroups
        self.down = Fragments(workgroup.number // n % m, m, down // m, height, self.in_warpgroups and m > 1)
        self.across = Fragments(workgroup.number % n, n, across // n, width)
        self.type = matrix.Fragment(matrix.Form("sum", height, width))

    @contextmanager
    def without_spares(self, carry: Sequence[Variable] = ()) -> Iterator[None]:
        """Spare subgroups skip the body. Repeating the others' work would use up shared memory's bandwidth."""
        with self.e.when(self.workgroup.number.narrow() < self.busy, carry) if self.skips_spares else nullcontext():
            yield

    def zeros(self) -> Grid:
        return [[self.e.emit(matrix.ZeroOp, self.type)] * self.across.count] * self.down.count

    def scaled(self, tiles: Grid, factors: Sequence[Value]) -> Grid:
        """`factors` has one for each of this subgroup's rows of the block."""
        e, shared = self.e, self.workgroup.scratch("factors", 4 * self.rows, UNIT)
        for row, factor in enumerate(factors):
            e.store(factor, **in_shared(shared, (self.workgroup.row + row * self.workgroup.size) * 4))
        places = (in_shared(shared, self.down.start(number) * 4) for number in range(self.down.count))
        spread = [e.emit(matrix.LoadOp, self.type, **place, stride=0, transposed=True) for place in places]
        return [
            [e.emit(matrix.MulOp, self.type, tile, factor) for tile in row]
            for row, factor in zip(tiles, spread, strict=True)
        ]

    def as_vectors(self, tiles: Grid) -> Grid:
        """The device's layout is unknown, so sums reach the block's through memory, a part at a time."""
        e, workgroup, down, across = self.e, self.workgroup, self.down, self.across
        vectors: Grid = [[] for _ in range(self.rows // workgroup.size)]
        for lines, rows in down.runs(workgroup.size):
            for numbers, columns in across.runs(
                max(math.gcd(EXCHANGED_SUMS // len(rows) // self.splits, self.columns), e.lanes)
            ):
                stride = 4 * len(columns) + UNIT
                size = len(rows) * stride
                shared = workgroup.scratch("staging", self.splits * size, UNIT)
                with self.without_spares():
                    for line, number in product(lines, numbers):
                        address = down.start(line - lines.start) * stride + across.start(number - numbers.start) * 4
                        place = in_shared(shared, address + self.split * size)
                        e.emit(matrix.StoreOp, None, **place, value=tiles[line][number], stride=stride)
                for row, column in product(range(0, len(rows), workgroup.size), range(0, len(columns), e.lanes)):
                    address = (workgroup.row + row) * stride + 4 * column
                    parts = (e.load(e.vector(f32), **in_shared(shared, address + n * size)) for n in range(self.splits))
                    vectors[(rows.start + row) // workgroup.size].append(reduce(operator.add, parts))
        return vectors
