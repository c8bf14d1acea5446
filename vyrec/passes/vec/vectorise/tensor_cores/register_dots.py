"""Dot products on tensor cores whose weights are decoded straight into fragments, with no trip through shared memory.

The order of a sum's terms is free as long as both sides agree. So of each K tile, each of the four lanes that share
a line takes a whole quarter: one wide load, and one group's scales.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects.builtin import i32

from vyrec.dialects import matrix
from vyrec.dialects.buffer import ALIGNMENT, Layout
from vyrec.dialects.emitter import Value
from vyrec.dialects.nn.tensor import CACHE_PAGES
from vyrec.errors import CompileError
from vyrec.formats.catalogue import A16, F16
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.methods import is_contiguous
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, flat
from vyrec.passes.vec.vectorise.memory import Memory, Reader
from vyrec.passes.vec.vectorise.tensor_cores.copies import LINE_RUNS, await_copies, copy_runs, row_runs
from vyrec.passes.vec.vectorise.tensor_cores.f16_operands import RUN, F16Operand
from vyrec.passes.vec.vectorise.tensor_cores.tiles import UNIT, Tiles, in_shared
from vyrec.targets import Target

METHOD = "mma_registers"
SIZE, SHARING = 16, 4
"""Of a fragment, and the lanes that share one of its lines."""
Runs = Callable[[int, int], list[Value]]
"""The words of a lane's run of activations, from which of the subgroup's groups of 8 rows, and which run."""


def suits(b: Layout, b_axis: int, terms: int, target: Target) -> bool:
    is_packed = b.panels is not None and b.panels.rows % SIZE == 0 and b_axis == len(b.shape) - 1
    return target.has_fragment_layout and is_packed and terms == 1


def splits_k(a: Layout) -> bool:
    return not a.format.is_quantised and is_contiguous(a)


def fits(p: Product, target: Target, step: int) -> bool:
    if not suits(p.b.layout, p.b_axis, p.terms, target):
        raise CompileError(f"the method '{p.method}' needs CUDA, packed weights and one term. Leave it out.")
    return step >= SHARING * RUN


class KLoop:
    """A subgroup's walk along the depth."""

    def __init__(self, p: Product, tiles: Accumulators, layout: Tiles, step: int, limit: Index | None) -> None:
        self.p, self.tiles, self.layout, self.step = p, tiles, layout, step
        self.steps, self.runs = (p.depth // step).constant, step // (SHARING * RUN)
        self.line, self.quarter = (lane := Index(p.e, {}, stride=1)) // SHARING, lane % SHARING
        *self.matrix, first, self.start = (index.uniform for index in p.vectors[0])
        fragments = ((first + layout.across.start(number)) // SIZE for number in range(layout.across.count))
        self.columns = [(each if limit is None else each.min((limit - 1) // SIZE)) * SIZE for each in fragments]
        self.rows = [layout.down.start(n) + half + self.line for n in range(layout.down.count) for half in (0, 8)]

    def depth_of(self, number: Index, run: int) -> Index:
        """Of a lane's run in K tile `number`."""
        return number * self.step + (self.quarter * self.runs + run) * RUN

    def prefetch_ahead(self, number: Index) -> None:
        """For the K tile that it takes `prefetch` tiles later."""
        if (p := self.p).prefetch:
            size = p.panel_bytes(self.step)
            later = (number + p.prefetch * self.layout.splits).min(p.e.affine(self.steps - 1))
            for column in self.columns:
                p.prefetch_panel(column, later * size, size)

    def fragments(self, role: str, low: list[Value], high: list[Value]) -> list[Value]:
        """Two, from a run of each half of their lines."""
        e, type = self.p.e, matrix.Fragment(matrix.Form(role, SIZE, SIZE))
        return [e.emit(matrix.PackOp, type, list(map(e.splat, low[at:][:2] + high[at:][:2]))) for at in (0, 2)]

    def weights(self, reader: Reader, number: Index, run: int) -> list[list[Value]]:
        """Two fragments for each of the subgroup's columns of tiles."""
        source, k = F16Operand(self.p.b, -1), self.start + self.depth_of(number, run)
        halves = ([[*self.matrix, first + half + self.line, k] for half in (0, 8)] for first in self.columns)
        return [self.fragments("b", *(source.run(reader, at) for at in both)) for both in halves]

    def multiply(self, number: Index, activations: Runs) -> None:
        e, reader = self.p.e, Reader(self.p.b, in_words=True)
        self.prefetch_ahead(number)
        for run in range(self.runs):
            rights = self.weights(reader, number, run)
            for down, row in enumerate(self.tiles):
                lefts = self.fragments("a", activations(2 * down, run), activations(2 * down + 1, run))
                for which, left in enumerate(lefts):
                    for tile, right in zip(row, rights, strict=True):
                        tile.value = e.emit(matrix.FmaOp, self.layout.type, left, right[which], tile.value)

    def through_shared_memory(self, target: Target) -> None:
        """Subgroups along N read the same activations. The next K tiles' arrive while these are multiplied."""
        p, e, splits = self.p, self.p.e, self.layout.splits
        width, stages = self.step * splits, self.steps // splits
        size = self.layout.rows * 2 * width
        shared = p.workgroup.scratch("activations", 2 * size, UNIT)
        ring = Memory(e, shared, Layout((2 * self.layout.rows, width), F16), {}, UNIT)

        def address(slot: Index, row: Index, run: Index) -> Index:
            """The eight lanes that read together have two rows, and quarters in up to two lines of each."""
            if self.runs > 1:
                swizzle = row % 2 + run // LINE_RUNS % 2 * 2 if self.runs > 2 else row % 2
                run = run // LINE_RUNS * LINE_RUNS + (run % LINE_RUNS).xor(swizzle)
            return slot * size + row * (2 * width) + run * UNIT

        def start_copy(stage: Index, slot: Index) -> None:
            runs = row_runs(p.workgroup, p.a_at(stage * width), width)
            copy_runs(
                F16Operand(p.a, -1, A16.unit), shared, [(at, address(slot, *run), None) for *run, at in runs], target
            )

        def runs_in(slot: Index) -> Runs:
            first = (self.layout.split * SHARING + self.quarter) * self.runs
            return lambda n, run: Reader(ring).load_run(address(slot, self.rows[n], first + run), UNIT)

        start_copy(e.affine(0), e.affine(0))
        for stage in p.count(stages, flat(self.tiles)):
            await_copies(shared, target)
            if stages > 1:
                start_copy((stage + 1).min(e.affine(stages - 1)), (stage + 1) % 2)
            self.multiply(stage * splits + self.layout.split, runs_in(stage % 2))
        await_copies(shared, target)

    def split_k(self) -> None:
        """Subgroups alternate along the depth, and read their activations where they are. None waits for another."""
        p, ways = self.p, self.layout.splits
        rows, offsets = self.offsets_of_rows(self.rows)
        source, is_even = F16Operand(rows, -1, A16.unit), self.steps % ways == 0
        unroll = math.gcd(p.unroll, self.steps // ways) if is_even else 1
        own_steps = self.steps if is_even else p.e.affine(self.steps + ways - 1) - self.layout.split
        for iteration in p.count(own_steps // (ways * unroll), flat(self.tiles)):
            reader = Reader(rows, in_words=True)
            for number in ((iteration * ways + self.layout.split) * unroll + n for n in range(unroll)):
                self.multiply(number, lambda n, run: source.run(reader, [offsets[n], self.depth_of(number, run)]))  # noqa: B023

    def offsets_of_rows(self, rows: list[Index]) -> tuple[Memory, list[Index]]:
        """Subgroups tell each other where their rows are. This gives a view whose rows are such offsets, and them."""
        p, e, workgroup, format = self.p, self.p.e, self.p.workgroup, self.p.a.layout.format
        starts = [p.a.cells("value", row)[0].address for row in p.rows]
        is_paged = p.a.layout.is_paged
        largest = ALIGNMENT if is_paged else UNIT  # So that 32 bits reach 256 GiB of a KV cache.
        unit = math.gcd(largest, *(n for start in starts for n in (start.constant, *start.terms.values())))
        table = workgroup.scratch("rows", 4 * self.layout.rows)
        for number, start in enumerate(starts):
            e.store((start // unit).narrow(), **in_shared(table, (workgroup.row + number * workgroup.size) * 4))
        places = (in_shared(table, row * 4) | {"spread": (row * 4).varying.narrow()} for row in rows)
        view = Layout((CACHE_PAGES if is_paged else "rows", p.depth.constant), format, (unit, format.size))
        return replace(p.a, layout=view), [e.affine(e.load(e.vector(i32), **place)) for place in places]


def add_to_tiles(
    p: Product, tiles: Accumulators, layout: Tiles, step: int, limit: Index | None, target: Target
) -> None:
    """Adds the product, in the unit of `A16`."""
    k_loop = KLoop(p, tiles, layout, step, limit)
    if layout.splits == 1 or (layout.across.subgroups > 1 and k_loop.steps % layout.splits == 0):
        k_loop.through_shared_memory(target)
    elif splits_k(p.a.layout):
        k_loop.split_k()
    else:
        raise CompileError(f"with split-K, the method '{METHOD}' needs rows of floats. Give it warps = [1, N, 1].")
