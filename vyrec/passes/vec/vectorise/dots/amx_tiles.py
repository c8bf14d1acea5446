"""What products in AMX tiles share. Tiles reach only memory, so operands and sums pass through the task's scratch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute

from vyrec.dialects import amx, vec
from vyrec.dialects.emitter import Value
from vyrec.passes.vec.vectorise.affine import Index, IndexEmitter
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, moved
from vyrec.passes.vec.vectorise.memory import Memory, Position

SUMS, ROW_TILES, COLUMN_TILES = ((0, 1), (2, 3)), (4, 5), (6, 7)
"""The numbers of the tiles."""


@dataclass(frozen=True)
class Rows:
    """Memory in rows that lie `stride` bytes apart, as a tile's do."""

    e: IndexEmitter
    base: Value
    start: Index
    stride: int

    @staticmethod
    def local(e: IndexEmitter, count: int, stride: int = amx.ROW_BYTES) -> "Rows":
        return Rows(e, e.emit(vec.LocalOp, vec.pointer, size=count * stride), e.affine(0), stride)

    @staticmethod
    def in_panel(b: Memory, field: str, vector: Position, inputs: int) -> "Rows":
        """A panel has a word of so many `inputs` for each column, which is how the instructions want them."""
        first, second = (b.cells(field, moved(vector, -1, k))[0].address.uniform for k in (0, inputs))
        stride = (second - first).known
        assert stride is not None
        return Rows(b.e, b.base, first, stride)

    def at(self, row: Index | int, byte: Index | int = 0) -> "Rows":
        return replace(self, start=self.start + row * self.stride + byte)

    @property
    def offset(self) -> Value:
        return (self.start - self.start.constant).value()

    def read(self, type: Attribute, mask: Value | None = None) -> Value:
        return self.e.load(type, self.base, self.offset, plus=self.start.constant, mask=mask)

    def write(self, value: Value) -> None:
        self.e.store(value, self.base, self.offset, plus=self.start.constant)

    def to_tile(self, tile: int) -> None:
        self.e.emit(amx.LoadOp, None, self.base, self.offset, plus=self.start.constant, stride=self.stride, tile=tile)

    def from_tile(self, tile: int) -> None:
        self.e.emit(amx.StoreOp, None, self.base, self.offset, plus=self.start.constant, stride=self.stride, tile=tile)


class RowTable:
    """Where each row of `a` starts, for loops over rows that lie anywhere. The last fills a tile up."""

    def __init__(self, p: Product, field: str) -> None:
        self.a, starts = p.a, [p.a.cells(field, row)[0].address for row in p.rows]
        starts += starts[-1:] * (-len(starts) % amx.ROWS)
        self.table = Rows.local(p.e, len(starts), stride=8)
        for number, start in enumerate(starts):
            self.table.at(number).write(start.value())

    def __getitem__(self, row: Index) -> Rows:
        e = self.a.e
        return Rows(e, self.a.base, e.affine(self.table.at(row).read(e.index)), 0)


def configure(e: IndexEmitter, heights: Sequence[int], depth_bytes: int) -> None:
    """For two tiles of rows with these heights, which each meet two vectors of columns."""
    sums = [(height, amx.ROW_BYTES) for height in heights for _ in COLUMN_TILES]
    operands = [(height, depth_bytes) for height in heights] + [(depth_bytes // 4, amx.ROW_BYTES)] * 2
    e.emit(amx.ConfigureOp, None, shapes=(*sums, *operands))


@contextmanager
def in_memory(e: IndexEmitter, sums: Accumulators) -> Iterator[Rows]:
    """Holds the sums in scratch memory meanwhile, in whole tiles."""
    rows = Rows.local(e, len(sums) + -len(sums) % amx.ROWS, len(sums[0]) * amx.ROW_BYTES)
    places = [(total, rows.at(r, n * amx.ROW_BYTES)) for r, row in enumerate(sums) for n, total in enumerate(row)]
    for total, place in places:
        place.write(total.value)
    yield rows
    for total, place in places:
        total.value = place.read(e.vector(f32))
