"""Dot products by Hopper's `wgmma`: four subgroups bring `b` in fragments, and share an `a` in shared memory.

The instructions are asynchronous, so the next fragments are decoded or loaded while these are multiplied.
"""

from collections.abc import Sequence

from vyrec.dialects import matrix, simt, vec
from vyrec.dialects.buffer import Layout
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.formats.catalogue import A16, F16
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, flat
from vyrec.passes.vec.vectorise.memory import Memory, Reader
from vyrec.passes.vec.vectorise.tensor_cores import register_dots
from vyrec.passes.vec.vectorise.tensor_cores.f16_operands import RUN, F16Operand
from vyrec.passes.vec.vectorise.tensor_cores.register_dots import SHARING, SIZE, KLoop
from vyrec.passes.vec.vectorise.tensor_cores.tiles import UNIT, Tiles, in_shared
from vyrec.targets import Target

METHOD = "wgmma"
LINE = matrix.SWIZZLED_BYTES // 2
"""Values in a line of a swizzled matrix."""


def suits(a: Layout, rows: int, warps: Sequence[int], depth: int, step: int, target: Target) -> bool:
    """Beyond what `register_dots` needs."""
    m, n, k = warps
    is_whole = step % LINE == depth % (step * k) == n % matrix.WARPGROUP == 0
    return target.has_warpgroup_mma and register_dots.splits_k(a) and m == 1 and is_whole and rows <= matrix.MOST_ROWS


def multiply(
    tiles: Accumulators, a: Memory, row: Index, depths: Sequence[Index], b: Sequence[Value], is_last: bool
) -> None:
    """Starts to add the products at some depths. `b` has a fragment for each of them, for each column of `tiles`."""
    first, *_ = starts = [a.cells("value", [row, depth])[0].address for depth in depths]
    sums = [total for column in zip(*tiles, strict=True) for total in column]
    place = in_shared(a.base, first)
    op = matrix.GroupFmaOp.of(
        [total.value.type for total in sums],
        *(place["base"].ssa, place["offset"].ssa, [factor.ssa for factor in b], [total.value.ssa for total in sums]),
        plus=place["plus"],
        steps=[(start - first).known for start in starts],
        pending=not is_last,
    )
    for total, value in zip(sums, a.e.insert(op), strict=True):
        total.value = value


class WarpgroupKLoop(KLoop):
    """The tensor cores want a lane's words of a K tile far apart, so the activations are transposed to match."""

    def through_shared_memory(self, target: Target) -> None:
        p, layout, e = self.p, self.layout, self.p.e
        width, stages = self.step * layout.splits, self.steps // layout.splits
        rows, places = self.offsets_of_rows(self.copied_rows())
        shared = p.workgroup.scratch("activations", layout.rows * 2 * width, UNIT)
        local = Memory(e, shared, Layout((layout.rows, width), F16), {}, UNIT, is_swizzled=True)
        for stage in p.count(stages, flat(self.tiles)):
            self.copy(F16Operand(rows, -1, A16.unit), places, stage * width, local)
            e.emit(simt.ProxyFenceOp, None, shared, e.scalar(0))
            number, reader = stage * layout.splits + layout.split, Reader(p.b, in_words=True)
            self.prefetch_ahead(number)
            for run in range(self.runs):
                depths = [layout.split * self.step + (run + half * self.runs) * SIZE for half in (0, 1)]
                weights = flat(self.weights(reader, number, run))
                multiply(self.tiles, local, e.affine(0), depths, weights, is_last=run == self.runs - 1)

    def shares(self) -> list[Index]:
        """A lane copies one run from each quarter of a K tile of a row. This numbers those. Spare lanes repeat some."""
        lanes, count = self.p.workgroup.size * self.p.e.lanes, self.layout.rows * self.layout.splits * self.runs
        own = self.p.workgroup.number * self.p.e.lanes + Index(self.p.e, {}, stride=1)
        return [(own + first) % count for first in range(0, count, lanes)]

    def copied_rows(self) -> list[Index]:
        return [share // self.runs % self.layout.rows for share in self.shares()]

    def copy(self, source: F16Operand, places: Sequence[Index], start: Index, local: Memory) -> None:
        reader, loaded = Reader(source.memory, in_words=True), []
        for share, row, place in zip(self.shares(), self.copied_rows(), places, strict=True):
            run, tile = share % self.runs, share // (self.runs * self.layout.rows) * self.step
            depths = (start + tile + (run + quarter * self.runs) * RUN for quarter in range(SHARING))
            for word, words in enumerate(zip(*(source.run(reader, [place, k]) for k in depths), strict=True)):
                loaded.append(([row, tile + (run + word // 2 * self.runs) * SIZE + word % 2 * RUN], words))
        for position, words in loaded:
            address = local.cells("value", position)[0].address
            spread = local.e.splat(address.varying.narrow())
            local.e.emit(vec.StoreWordsOp, None, **in_shared(local.base, address), spread=spread, words=list(words))


def add_to_tiles(
    p: Product, tiles: Accumulators, layout: Tiles, step: int, limit: Index | None, target: Target
) -> None:
    """Adds the product, in the unit of `A16`."""
    warps = layout.down.subgroups, layout.across.subgroups, layout.splits
    if not suits(p.a.layout, layout.rows, warps, p.depth.constant, step, target):
        raise CompileError(
            f"the method '{METHOD}' needs Hopper, rows of floats, warps = [1, a multiple of 4, K], "
            f"and a depth of whole K tiles of {LINE} or more for each. Leave it out."
        )
    WarpgroupKLoop(p, tiles, layout, step, limit).through_shared_memory(target)
