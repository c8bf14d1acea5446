"""What every way to compute a `loop.dot` starts from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from vyrec.dialects import simt
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.loop import WHOLE_PANEL
from vyrec.errors import CompileError
from vyrec.passes.vec.vectorise.affine import Index, IndexEmitter
from vyrec.passes.vec.vectorise.in_place import InPlace
from vyrec.passes.vec.vectorise.memory import Memory, Position, Reader
from vyrec.passes.vec.vectorise.workgroup import Workgroup

CACHE_LINE = 64
Item = TypeVar("Item")
Accumulators = list[list[Variable]]
"""For each row, one for each vector of columns."""


def moved(position: Position, axis: int, distance: Index | int) -> Position:
    return [index + distance if at == axis % len(position) else index for at, index in enumerate(position)]


def flat(sums: list[list[Item]]) -> list[Item]:
    return [total for row in sums for total in row]


@dataclass(frozen=True)
class Product:
    """Rows of `a` against vectors of columns of `b`."""

    e: IndexEmitter
    workgroup: Workgroup
    a: Memory
    rows: Sequence[Position]
    b: Memory
    vectors: Sequence[Position]
    masks: Sequence[Value | None]
    depth: Index
    b_axis: int
    unroll: int
    prefetch: int
    staged: int
    terms: int
    method: str = ""
    warps: tuple[int, ...] = ()
    """As the IR gives these two, or empty where it leaves them open."""
    filled: Index | None = None
    """If given, `b` counts as zero from this depth on, whatever it holds."""
    pace: tuple[Value, Value] | None = None
    """The start and the length of what to prefetch, from the start of each panel, as `loop.dot` measures them."""
    height: Index | None = None
    """If given, only so many of the rows are wanted."""

    @property
    def shape(self) -> tuple[int, int]:
        """Of the block of sums, where subgroups divide only its rows."""
        return len(self.rows) * self.workgroup.ways.rows, len(self.vectors) * self.e.lanes

    def in_one_matrix(self) -> "Product":
        """The same product, with the address of a mapped `b` looked up."""
        return replace(self, b=InPlace.of(self.b, self.vectors[0][0])) if self.b.layout.mapped else self

    def a_at(self, k: Index) -> list[Position]:
        return [moved(row, -1, k) for row in self.rows]

    def b_at(self, k: Index) -> list[Position]:
        return [moved(vector, self.b_axis, k) for vector in self.vectors]

    def add_floats(self, sums: Accumulators, a: Reader, k: Index, weights: Sequence[Value]) -> None:
        """Add input `k` of each row times each of the weights."""
        for row, at in zip(sums, self.a_at(k), strict=True):
            for total, weight in zip(row, weights, strict=True):
                total.value = weight.fma(a.value(at), total.value)

    def add_bf16_pairs(self, sums: Accumulators, a: Reader, k: Index, weights: Sequence[Value]) -> None:
        """The same for inputs `k` and `k + 1`, against words of two weights."""
        for row, at in zip(sums, self.a_at(k), strict=True):
            for total, weight in zip(row, weights, strict=True):
                total.value = self.e.dot("bf16_pairs", total.value, weight, a.word("value", at))

    def count(self, iterations: Index | int, carry: Sequence[Variable]) -> Iterator[Index]:
        iterations = self.e.affine(iterations)
        for iteration in self.e.loop(0, iterations.value(), carry):
            yield self.e.affine(iteration, below=iterations.largest)

    def own(self, iterations: Index, carry: Sequence[Variable]) -> Iterator[Index]:
        """Loops over this subgroup's part of the iterations, where the workgroup divides the depth."""
        ways, subgroup = self.workgroup.ways.depth, self.workgroup.depth
        share = iterations // ways if iterations.is_multiple_of(ways) else (iterations + (ways - 1) - subgroup) // ways
        for iteration in self.count(share, carry):
            yield iteration * ways + subgroup

    def sweep(self, stride: int, carry: Sequence[Variable]) -> Iterator[list[Index]]:
        """Loops over whole strides of the depth. Each iteration gets `unroll` of them, and the last ones one."""
        steps = self.depth // stride
        for iteration in self.own(steps // self.unroll, carry):
            self.prefetch_ahead(iteration * (self.unroll * stride), self.unroll * stride)
            yield [(iteration * self.unroll + step) * stride for step in range(self.unroll)]
        for iteration in self.own(steps % self.unroll, carry):
            yield [(steps // self.unroll * self.unroll + iteration) * stride]

    def prefetch_ahead(self, k: Index, span: int) -> None:
        """Prefetch as many bytes of each panel as `span` inputs take, from `prefetch` bytes past input `k`."""
        layout = self.b.layout
        if self.prefetch and isinstance(self.b, InPlace):
            rows = len(self.vectors) * self.e.lanes
            for part, ahead, size in self.b.next_rows(self.vectors[0][-2].uniform, rows, k, span):
                for line in range(0, size, CACHE_LINE):
                    part.prefetch(ahead + line, pinned=True)
        if not self.prefetch or layout.panels is None or self.b.alignment:
            return
        *strides, block = layout.byte_strides(self.b.sizes)
        size = block * span // layout.format.weights
        starts, done = {}, None
        if self.pace and self.depth.known:
            begin, length = (part * n // WHOLE_PANEL for part, n in zip(self.pace, (strides[-1], size), strict=True))
            done = self.e.affine(begin + (k // span).value() * length)
        for *outer, column, first in self.vectors:
            start = sum(i * n for i, n in zip((*outer, column.uniform // layout.panels.rows), strides, strict=True))
            start += (first + k) // span * size if done is None else first // span * size + done
            starts[start.symbols, start.constant] = start
        for start in starts.values():
            for line in range(0, size, CACHE_LINE):
                self.b.prefetch(start + self.prefetch + line)

    def prefetch_panel(self, column: Index, start: Index, size: int) -> None:
        """Has a GPU read `size` bytes into its L2 cache, from byte `start` of the panel that holds a column."""
        layout, matrix = self.b.layout, [index.uniform for index in self.vectors[0][:-2]]
        assert layout.panels
        indices = (*matrix, column // layout.panels.rows)
        start += sum(i * n for i, n in zip(indices, layout.byte_strides(self.b.sizes), strict=False))
        self.e.emit(simt.PrefetchOp, None, self.b.base, start.wide(), size=min(size, simt.MOST_PREFETCHED))

    def panel_bytes(self, inputs: int) -> int:
        return self.b.layout.byte_strides(self.b.sizes)[-1] * inputs // self.b.layout.format.weights


def unrolled(p: Product, sums: Accumulators, together: int) -> Iterator[tuple[Product, Accumulators]]:
    """The product with `together` vectors of columns at a time, and their sums."""
    for first in range(0, len(p.vectors), together):
        part = slice(first, first + together)
        yield replace(p, vectors=p.vectors[part], masks=p.masks[part]), [row[part] for row in sums]


def column_axis(p: Product) -> int:
    varying = [axis for axis, index in enumerate(p.vectors[0]) if not index.is_uniform]
    if len(varying) != 1 or any(v[varying[0]].stride != 1 or v[varying[0]].is_scattered for v in p.vectors):
        raise CompileError("the columns of a loop.dot must be consecutive indices on one axis of b")
    return varying[0]


def has_whole_vectors(p: Product) -> bool:
    """Whether each vector of columns lies in one panel, whose rows run along the depth."""
    panels, lanes = p.b.layout.panels, p.e.lanes
    in_rows = p.b_axis == len(p.b.layout.shape) - 1 == column_axis(p) + 1
    aligned = in_rows and all(vector[-2].uniform.is_multiple_of(lanes) for vector in p.vectors)
    return panels is not None and panels.rows % lanes == 0 and aligned


def is_padded(p: Product, axis: int) -> bool:
    """Whether all the columns lie inside the buffer whenever the first does."""
    layout, width = p.b.layout, len(p.vectors) * p.e.lanes
    extent = layout.panels.rows if layout.panels and axis == len(layout.shape) - 2 else layout.shape[axis]
    return isinstance(extent, int) and extent % width == 0 and p.vectors[0][axis].uniform.is_multiple_of(width)


def within(p: Product, axis: int, limit: Index) -> Product:
    """A product that reads no column at or past `limit`, but for a panel's spare rows."""
    lanes = p.e.lanes
    if p.b.layout.mapped:
        return replace(p, vectors=[[*v[:axis], v[axis].min(limit - 1), v[-1]] for v in p.vectors])
    if not has_whole_vectors(p):
        return replace(p, masks=[vector[axis].value() < limit.narrow() for vector in p.vectors])
    starts = [(vector[axis].uniform // lanes).min((limit - 1) // lanes) * lanes for vector in p.vectors]
    vectors = [[*v[:axis], start + v[axis].varying, v[-1]] for v, start in zip(p.vectors, starts, strict=True)]
    return replace(p, vectors=vectors)
