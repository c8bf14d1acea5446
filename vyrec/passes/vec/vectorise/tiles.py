"""A block of sums as cooperative matrices, shared out among a team."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

from xdsl.dialects.builtin import f32

from vyrec.dialects import matrix
from vyrec.dialects.emitter import Value
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.team import Team
from vyrec.targets import Gpu

UNIT = 16
EXCHANGED_SUMS = 4096
"""How many pass through shared memory at once, where the tiles' order allows so few."""

Grid = list[list[Any]]


@dataclass(frozen=True)
class Share:
    """The tiles that one member sums along an axis: number `own` of each `members`, `count` in all."""

    own: Index
    members: int
    count: int
    size: int

    def start(self, number: int) -> Index:
        return (self.own + number * self.members) * self.size

    def runs(self, least: int) -> Iterator[tuple[range, range]]:
        """Runs of at least `least` places that the team's tiles cover, each with the numbers of those tiles."""
        span = self.members * self.size
        together = next((n for n in range(1, self.count) if self.count % n == 0 == n * span % least), self.count)
        for first in range(0, self.count, together):
            yield range(first, first + together), range(first * span, (first + together) * span)


def in_shared(base: Value, address: Index) -> dict[str, Any]:
    return {"base": base, "offset": (address.uniform - address.constant).value(), "plus": address.constant}


def can_tile(team: Team, gpu: Gpu, rows: int, columns: int) -> bool:
    whole = bool(gpu.matrix_rows) and rows % gpu.matrix_rows == columns % gpu.matrix_columns == 0
    return (
        whole and rows.bit_count() == columns.bit_count() == team.size.bit_count() == 1 and team.ways.rows == team.size
    )


def layers_for(gpu: Gpu, members: int, rows: int, columns: int) -> int:
    tiles = rows // gpu.matrix_rows * (columns // gpu.matrix_columns)
    return 2 if tiles < 4 * members and members > 1 and gpu.matrix_depth <= 16 else 1


class Tiles:
    """As many members work as can, each on a patch as square as can be, which takes the fewest loads.

    Where patches would be thin, the team is two `layers`, which take turns along the depth and whose sums add up.
    """

    def __init__(self, team: Team, gpu: Gpu, rows: int, columns: int) -> None:
        self.e, self.team, self.rows, self.columns = team.e, team, rows, columns
        down, across = rows // gpu.matrix_rows, columns // gpu.matrix_columns
        self.layers = layers_for(gpu, team.size, rows, columns)
        splits = product(range(1, down + 1), range(1, across + 1))
        grids = [(m, n) for m, n in splits if down % m == across % n == 0 and m * n * self.layers <= team.size]
        m, n = min(grids, key=lambda grid: (-grid[0] * grid[1], down / grid[0] + across / grid[1]))
        self.layer = team.number // (m * n) % self.layers
        self.down = Share(team.number // n % m, m, down // m, gpu.matrix_rows)
        self.across = Share(team.number % n, n, across // n, gpu.matrix_columns)
        self.type = matrix.Tile(matrix.Form("sum", gpu.matrix_rows, gpu.matrix_columns))

    def zeros(self) -> Grid:
        return [[self.e.emit(matrix.ZeroOp, self.type)] * self.across.count] * self.down.count

    def scaled(self, tiles: Grid, factors: Sequence[Value]) -> Grid:
        """`factors` has one for each of this member's rows of the block."""
        e, shared = self.e, self.team.scratch("factors", 4 * self.rows, UNIT)
        for row, factor in enumerate(factors):
            e.store(factor, **in_shared(shared, (self.team.row + row * self.team.size) * 4))
        places = (in_shared(shared, self.down.start(number) * 4) for number in range(self.down.count))
        spread = [e.emit(matrix.LoadOp, self.type, **place, stride=0, transposed=True) for place in places]
        return [
            [e.emit(matrix.MulOp, self.type, tile, factor) for tile in row]
            for row, factor in zip(tiles, spread, strict=True)
        ]

    def as_vectors(self, tiles: Grid) -> Grid:
        """The device's layout is unknown, so sums reach the block's through memory, a part at a time."""
        e, team, down, across = self.e, self.team, self.down, self.across
        vectors: Grid = [[] for _ in range(self.rows // team.size)]
        for lines, rows in down.runs(team.size):
            for numbers, columns in across.runs(
                max(math.gcd(EXCHANGED_SUMS // len(rows) // self.layers, self.columns), e.lanes)
            ):
                stride = 4 * len(columns) + UNIT
                size = len(rows) * stride
                shared = team.scratch("staging", self.layers * size, UNIT)
                for line, number in product(lines, numbers):
                    address = down.start(line - lines.start) * stride + across.start(number - numbers.start) * 4
                    address += self.layer * size
                    e.emit(matrix.StoreOp, None, **in_shared(shared, address), value=tiles[line][number], stride=stride)
                for row, column in product(range(0, len(rows), team.size), range(0, len(columns), e.lanes)):
                    address = (team.row + row) * stride + 4 * column
                    parts = (e.load(e.vector(f32), **in_shared(shared, address + n * size)) for n in range(self.layers))
                    vectors[(rows.start + row) // team.size].append(reduce(operator.add, parts))
        return vectors
