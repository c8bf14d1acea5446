"""8-bit activations and quantised matrices in AMX tiles, with the bits that `integer_dots.by_groups` gives.

Each group's integer sums must leave the tiles to be scaled, and that is most of the work. Tiles and vector units hardly
overlap, so they take turns at a stage: one tile of rows over a few groups. Scaling hides the loads of the next stage.
"""

from typing import NamedTuple

from xdsl.dialects.builtin import f32, i32

from vyrec.dialects import amx, vec
from vyrec.dialects.buffer import Layout, Panels
from vyrec.dialects.emitter import Value, Variable
from vyrec.formats.encoding import unpacked
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.amx_tiles import (
    COLUMN_TILES,
    ROW_TILES,
    SUMS,
    Rows,
    RowTable,
    configure,
    in_memory,
)
from vyrec.passes.vec.vectorise.dots.integer_dots import add_scaled, read_scales
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, unrolled
from vyrec.passes.vec.vectorise.memory import Memory, Position
from vyrec.passes.vec.vectorise.unpacking import copy_group

GROUPS_PER_STAGE = 4
"""Their scales and offsets take half of the registers."""
ROWS_PER_ITERATION = 2
"""Of the loop that scales."""
HEIGHTS = range(amx.ROWS // 2, amx.ROWS + 1, ROWS_PER_ITERATION)
PREFETCH_PARTS = 16


class Stage(NamedTuple):
    """All tiles of rows take one `step` along the depth before the next."""

    step: Index
    top: Index


def has_plain_bytes(b: Layout) -> bool:
    """Whether tiles can load its quants as they lie."""
    format = b.format
    is_plain = [piece.width for piece in format.fields["codes"].pieces] == [8]
    return is_plain and not (format.codebook or format.multiplier) and b.panels is not None and b.panels.unit == 4


class Stages:
    def __init__(self, p: Product, sums: Rows) -> None:
        e, format, width = p.e, p.b.layout.format, len(p.vectors) * p.e.lanes
        self.p, self.e, self.sums, self.group = p, e, sums, format.group
        self.groups = next(n for n in range(GROUPS_PER_STAGE, 0, -1) if p.depth.is_multiple_of(n * format.group))
        self.inputs = self.groups * format.group
        self.rows, self.codes = RowTable(p, "codes"), Rows.local(e, amx.ROWS, self.inputs)
        self.products = Rows.local(e, self.groups * amx.ROWS, sums.stride)
        self.weights = p.b
        if not has_plain_bytes(p.b.layout):
            layout = Layout((width, self.inputs), unpacked(format), panels=Panels(width, 4))
            self.weights = Memory.local(e, layout)

    def columns(self, step: Index, group: int) -> list[Position]:
        """In `weights`, which may be a copy of this step's."""
        if self.weights is self.p.b:
            return self.p.b_at(step * self.inputs + group * self.group)
        k = self.e.affine(group * self.group)
        return [[Index(self.e, {}, n * self.e.lanes, stride=1), k] for n in range(len(self.p.vectors))]

    def field(self, name: str, stage: Stage, row: Index, group: int) -> Rows:
        format = self.p.a.layout.format
        byte = (stage.step * self.groups + group) * format.size + format.fields[name].pieces[0].byte(0)
        return self.rows[stage.top + row].at(0, byte)

    def unpack(self, step: Index) -> None:
        p, b = self.p, self.p.b.reader()
        k = step * self.inputs
        for group in range(self.groups) if self.weights is not p.b else ():
            for start, place in zip(p.b_at(k + group * self.group), self.columns(step, group), strict=True):
                copy_group(b, start, {}, self.weights, place)

    def prefetch_ahead(self, step: Index, part: Index) -> None:
        """All of a step's prefetches at once would wait for each other."""
        span = self.inputs // PREFETCH_PARTS
        self.p.prefetch_ahead((step * PREFETCH_PARTS + part) * span, span)

    def gather(self, stage: Stage, row: Index) -> None:
        for group in range(self.groups):
            codes = self.field("codes", stage, row, group).read(vec.vector(self.group // 4, i32))
            self.codes.at(row, group * self.group).write(codes)

    def product(self, group: int, row: Index | int, vector: int) -> Rows:
        return self.products.at(group * amx.ROWS + row, vector * amx.ROW_BYTES)

    def multiply(self, step: Index) -> None:
        """A group's sums are stored while the next one's are made."""
        for group in range(self.groups + 1):
            if group < self.groups:
                self.codes.at(0, group * self.group).to_tile(rows := ROW_TILES[group % 2])
                for total, columns, at in zip(SUMS[group % 2], COLUMN_TILES, self.columns(step, group), strict=False):
                    Rows.in_panel(self.weights, "codes", at, 4).to_tile(columns)
                    self.e.emit(amx.ZeroOp, None, tile=total)
                    self.e.emit(amx.DotOp, None, tile=total, a=rows, b=columns, kind="int8")
            for vector in range(len(self.p.vectors)) if group else ():
                self.product(group - 1, 0, vector).from_tile(SUMS[(group - 1) % 2][vector])

    def scale(self, stage: Stage, row: Index, fields: list[list[dict[str, Value]]]) -> None:
        e, format = self.e, self.weights.layout.format
        places = [self.sums.at(stage.top + row, n * amx.ROW_BYTES) for n in range(len(self.p.vectors))]
        sums = [Variable(place.read(e.vector(f32))) for place in places]
        for group, scales in enumerate(fields):
            step, total = (e.splat(self.field(name, stage, row, group).read(f32)) for name in ("scale", "total"))
            integers = [self.product(group, row, n).read(e.vector(i32)) for n in range(len(sums))]
            add_scaled(sums, integers, step, total, format, scales, format.lifted_zero)
        for place, running in zip(places, sums, strict=True):
            place.write(running.value)

    def configure(self, share: Index) -> None:
        """An instruction takes time by the rows of its tiles, and an expert's tokens rarely fill them."""
        for height in HEIGHTS:
            with self.e.when(share.value().max(HEIGHTS.start).equals(height)):
                configure(self.e, [height] * 2, self.group)

    def run(self) -> None:
        """The tiles share the rows evenly, so that each row of a stage can gather one of the next."""
        p, e, together = self.p, self.e, ROWS_PER_ITERATION
        height = e.affine(len(p.rows)) if p.height is None else p.height.min(e.affine(len(p.rows)))
        tiles, steps = (height + (amx.ROWS - 1)) // amx.ROWS, p.depth // self.inputs
        iterations = e.affine((height.value() - 1) // (tiles * together).value().max(1) + 1)
        share = iterations * together
        self.configure(share)
        for row in p.count(share, []):
            self.gather(Stage(e.affine(0), e.affine(0)), row)
        for step in p.count(steps, []):
            self.unpack(step)
            for tile in p.count(tiles, []):
                self.multiply(step)
                stage, is_last = Stage(step, tile * share), (tile + 1).value().equals(tiles.value())
                following = Stage(
                    e.affine(is_last.select((step + 1).min(steps - 1).value(), step.value())),
                    e.affine(is_last.select(0, (stage.top + share).value())),
                )
                b = self.weights.reader()
                fields = [[read_scales(b, at, ()) for at in self.columns(step, group)] for group in range(self.groups)]
                for iteration in p.count(iterations, []):
                    self.prefetch_ahead(step, (tile * iterations + iteration).min(e.affine(PREFETCH_PARTS - 1)))
                    for row in (iteration * together + n for n in range(together)):
                        self.gather(following, row)
                        self.scale(stage, row, fields)
            done = (tiles * iterations).min(e.affine(PREFETCH_PARTS))
            for part in p.count(done * -1 + PREFETCH_PARTS, []):
                self.prefetch_ahead(step, done + part)


def by_groups(p: Product, sums: Accumulators) -> None:
    for narrow, totals in unrolled(p, sums, len(COLUMN_TILES)):
        with in_memory(p.e, totals) as rows:
            Stages(narrow, rows).run()
    p.e.emit(amx.ReleaseOp, None)
