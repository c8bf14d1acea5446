"""8-bit activations and quantised matrices in AMX tiles, with the bits that `integer_dots.by_groups` gives.

Each group's integer sums must leave the tiles to be scaled, and that is most of the work. So it is software-pipelined:
while the vector units scale one stage, the tiles multiply the next, and the operands of the one after that are copied.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i32

from vyrec.dialects import amx, vec
from vyrec.dialects.buffer import Layout, Panels
from vyrec.dialects.emitter import Variable
from vyrec.formats.encoding import unpacked
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.amx_tiles import (
    COLUMN_TILES,
    ROW_TILES,
    SUMS,
    Rows,
    RowTable,
    by_two_vectors,
    configured,
    in_memory,
)
from vyrec.passes.vec.vectorise.integer_dots import add_scaled, read_scales
from vyrec.passes.vec.vectorise.memory import Memory, Position
from vyrec.passes.vec.vectorise.product import Accumulators, Product
from vyrec.passes.vec.vectorise.unpacking import copy_group

GROUPS_A_STAGE = 2
ROWS_AN_ITERATION = 4
"""Of the loop that scales."""


@dataclass(frozen=True)
class Stage:
    """A tile of rows, over a few groups. All tiles of rows take one `step` along the depth before the next."""

    number: Index
    step: Index
    tile: Index


def has_plain_bytes(b: Layout) -> bool:
    """Whether tiles can load its quants as they lie."""
    format = b.format
    is_plain = [piece.width for piece in format.fields["codes"].pieces] == [8]
    return is_plain and not (format.codebook or format.multiplier) and b.panels is not None and b.panels.unit == 4


class Pipeline:
    def __init__(self, p: Product, sums: Rows) -> None:
        e, format, width = p.e, p.b.layout.format, len(p.vectors) * p.e.lanes
        self.p, self.e, self.sums, self.group = p, e, sums, format.group
        self.groups = next(n for n in (GROUPS_A_STAGE, 1) if p.depth.is_multiple_of(n * format.group))
        self.inputs = self.groups * format.group
        self.height = e.affine(len(p.rows)) if p.height is None else p.height.min(e.affine(len(p.rows)))
        self.rows, self.codes = RowTable(p, "codes"), Rows.local(e, 2 * amx.ROWS, self.inputs)
        self.products = Rows.local(e, 2 * self.groups * amx.ROWS, sums.stride)
        self.weights = p.b
        if not has_plain_bytes(p.b.layout):
            layout = Layout((width, 4 * self.inputs), unpacked(format), panels=Panels(width, 4))
            self.weights = Memory(e, e.emit(vec.LocalOp, vec.pointer, size=layout.size({})), layout, {})

    def columns(self, stage: Stage, group: Index | int) -> list[Position]:
        """In `weights`, which may be a ring that holds the last few steps."""
        if self.weights is self.p.b:
            return self.p.b_at(stage.step * self.inputs + group * self.group)
        k = stage.step % 4 * self.inputs + group * self.group
        return [[Index(self.e, {}, n * self.e.lanes, stride=1), k] for n in range(len(self.p.vectors))]

    def in_row(self, field: str, stage: Stage, group: int) -> Index:
        format = self.p.a.layout.format
        return (stage.step * self.groups + group) * format.size + format.fields[field].pieces[0].byte(0)

    def copy(self, stage: Stage) -> None:
        p, e = self.p, self.e
        with e.when(stage.tile.value().equals(0)):
            p.ask_ahead(k := stage.step * self.inputs, self.inputs)
            b = p.b.reader()
            for group in range(self.groups) if self.weights is not p.b else ():
                for start, place in zip(p.b_at(k + group * self.group), self.columns(stage, group), strict=True):
                    copy_group(b, start, {}, self.weights, place)
        for row in range(amx.ROWS):
            source, copy = self.rows[stage.tile * amx.ROWS + row], self.codes.at(stage.number % 2 * amx.ROWS + row)
            for group in range(self.groups):
                codes = source.at(0, self.in_row("codes", stage, group)).read(vec.vector(self.group // 4, i32))
                copy.at(0, group * self.group).write(codes)

    def multiply(self, stage: Stage, group: int) -> None:
        self.codes.at(stage.number % 2 * amx.ROWS, group * self.group).to_tile(rows := ROW_TILES[group % 2])
        for total, columns, at in zip(SUMS[group % 2], COLUMN_TILES, self.columns(stage, group), strict=False):
            Rows.in_panel(self.weights, "codes", at, 4).to_tile(columns)
            self.e.emit(amx.ZeroOp, None, tile=total)
            self.e.emit(amx.DotOp, None, tile=total, a=rows, b=columns, kind="int8")

    def product(self, stage: Stage, group: int, row: Index | int, vector: int) -> Rows:
        return self.products.at((stage.number % 2 * self.groups + group) * amx.ROWS + row, vector * amx.ROW_BYTES)

    def store(self, stage: Stage, group: int) -> None:
        for vector in range(len(self.p.vectors)):
            self.product(stage, group, 0, vector).from_tile(SUMS[group % 2][vector])

    def scale(self, stage: Stage, part: int) -> None:
        """One of as many parts of the tile's rows as the stage has groups."""
        e, format, b = self.e, self.weights.layout.format, self.weights.reader()
        share, top = amx.ROWS // self.groups, stage.tile * amx.ROWS
        fields = [[read_scales(b, at, ()) for at in self.columns(stage, group)] for group in range(self.groups)]
        together = min(ROWS_AN_ITERATION, share)
        left = (self.height - top + (amx.ROWS + together - 1 - part * share)).value() // together - amx.ROWS // together
        for iteration in self.p.count(e.affine(left.min(share // together)), []):
            for row in (iteration * together + part * share + n for n in range(together)):
                source = self.rows[top + row]
                places = [self.sums.at(top + row, n * amx.ROW_BYTES) for n in range(len(self.p.vectors))]
                sums = [Variable(place.read(e.vector(f32))) for place in places]
                for group, scales in enumerate(fields):
                    step, total = (
                        source.at(0, self.in_row(name, stage, group)).read(f32) for name in ("scale", "total")
                    )
                    integers = [self.product(stage, group, row, n).read(e.vector(i32)) for n in range(len(sums))]
                    add_scaled(sums, integers, e.splat(step), e.splat(total), format, scales, format.lifted_zero)
                for place, running in zip(places, sums, strict=True):
                    place.write(running.value)

    def run(self) -> None:
        p, e = self.p, self.e
        tiles, steps = (self.height + (amx.ROWS - 1)) // amx.ROWS, p.depth // self.inputs
        count = (tiles * steps).value()
        places = [(Variable(e.scalar(0)), Variable(e.scalar(0))) for _ in range(3)]
        for number in p.count(e.affine(count + 2), [variable for place in places for variable in place]):
            now = [(step.value, tile.value) for step, tile in places]
            # Only the parity of a stage's number counts.
            copied, multiplied, scaled = (
                Stage(number + age, e.affine(step, steps.largest), e.affine(tile))
                for age, (step, tile) in enumerate(now)
            )
            turn = number.value()
            is_multiplying = (turn >= 1) & (turn <= count)
            for group in range(self.groups):
                with e.when(is_multiplying):
                    self.multiply(multiplied, group)
                if group == 0:
                    with e.when(turn < count):
                        self.copy(copied)
                with e.when(turn >= 2):
                    self.scale(scaled, group)
                with e.when(is_multiplying):
                    self.store(multiplied, group)
            step, tile = now[0]
            is_last = (tile + 1).equals(tiles.value())
            following = is_last.select(step + 1, step), is_last.select(0, tile + 1)
            for place, values in zip(places, (following, *now), strict=False):
                place[0].value, place[1].value = values


def by_groups(p: Product, sums: Accumulators) -> None:
    with configured(p.e, [amx.ROWS] * 2, p.b.layout.format.group):
        for narrow, totals in by_two_vectors(p, sums):
            with in_memory(p.e, totals) as rows:
                Pipeline(narrow, rows).run()
