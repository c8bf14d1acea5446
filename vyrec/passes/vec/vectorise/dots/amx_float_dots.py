"""BF16 in AMX tiles. Its sums round otherwise than those of `vdpbf16ps`, so blocks of every height must take it."""

from dataclasses import replace
from itertools import pairwise

from xdsl.dialects.builtin import i16, i32

from vyrec.dialects import amx
from vyrec.dialects.emitter import Value
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.amx_tiles import (
    COLUMN_TILES,
    ROW_TILES,
    SUMS,
    Rows,
    configure,
    in_memory,
)
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, column_axis, moved, unrolled
from vyrec.passes.vec.vectorise.memory import Position

STEP = amx.ROW_BYTES // 2
"""Inputs that one instruction takes."""
STEPS_AT_ONCE = 4
"""That are copied before the first is multiplied. A tile would wait for stores that were only just made."""


def transposed(e: VecEmitter, vectors: list[Value]) -> list[Value]:
    half = e.lanes // 2
    zips = [[first + lane // 2 + lane % 2 * e.lanes for lane in range(e.lanes)] for first in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [e.shuffle(vectors[n], vectors[n + half], picks) for n in range(half) for picks in zips]
    return vectors


def pairs_of_inputs(p: Product, at: Position, left: Index | None) -> list[Value]:
    """A step of a vector of columns, as a panel would hold it. Where only so many inputs are `left`, zeros follow."""
    e, b, axis = p.e, p.b.reader(), column_axis(p)
    if p.b.layout.panels:
        assert left is not None and left.known is not None
        return [
            b.word("value", moved(at, -1, k)) if k < left.known else e.splat(e.constant(0, i32))
            for k in range(0, STEP, 2)
        ]
    if axis < p.b_axis:
        k = Index(e, {}, stride=2)
        mask = None if left is None else k.value() < left.narrow()
        starts = (moved([*at[:axis], at[axis].uniform + lane, *at[axis + 1 :]], p.b_axis, k) for lane in range(e.lanes))
        return transposed(e, [b.load(p.b.cells("value", start)[0].address, i32, mask) for start in starts])

    def line(k: int) -> Value:
        mask = None if left is None else e.splat(e.constant(k, i32)) < left.narrow()
        return b.bits(p.b.cells("value", moved(at, p.b_axis, k))[0], mask).to(i32, signed=False)

    return [line(k) | line(k + 1) << 16 for k in range(0, STEP, 2)]


class Operands:
    """Of up to two tiles of rows and two vectors of columns. Those that a tile cannot load as they lie are copied."""

    def __init__(self, p: Product) -> None:
        self.p, self.starts = p, [p.a.cells("value", row)[0].address for row in p.rows]
        strides = {(second - first).known for first, second in pairwise(self.starts)} or {0}
        self.stride = strides.pop() if len(strides) == 1 else None
        self.rows = Rows.local(p.e, STEPS_AT_ONCE * len(p.rows))
        self.columns = Rows.local(p.e, STEPS_AT_ONCE * len(p.vectors) * amx.ROWS)

    def copy(self, slot: Index, k: Index, left: Index | None = None) -> None:
        p, e = self.p, self.p.e
        for row, start in enumerate(self.starts) if self.stride is None or left is not None else ():
            source, copy = Rows(e, p.a.base, start + k * 2, 0), self.rows.at(slot * len(p.rows) + row)
            if left is None:
                copy.write(source.read(e.vector(i32)))
                continue
            for first in (0, e.lanes):
                mask = e.lane_numbers() + first < left.narrow()
                copy.at(0, 2 * first).write(source.at(0, 2 * first).read(e.vector(i16), mask))
        for vector, at in enumerate(p.b_at(k)) if not p.b.layout.panels or left is not None else ():
            for row, pairs in enumerate(pairs_of_inputs(p, at, left)):
                self.columns.at((slot * len(p.vectors) + vector) * amx.ROWS + row).write(pairs)

    def multiply(self, slot: Index, k: Index, is_tail: bool = False) -> None:
        p, e = self.p, self.p.e
        rows = self.rows.at(slot * len(p.rows))
        if self.stride is not None and not is_tail:
            rows = Rows(e, p.a.base, self.starts[0] + k * 2, self.stride)
        for top, tile, sums in zip(range(0, len(p.rows), amx.ROWS), ROW_TILES, SUMS, strict=False):
            rows.at(top).to_tile(tile)
            for vector, at in enumerate(p.b_at(k)):
                if top == 0 and p.b.layout.panels and not is_tail:
                    Rows.in_panel(p.b, "value", at, 2).to_tile(COLUMN_TILES[vector])
                elif top == 0:
                    self.columns.at((slot * len(p.vectors) + vector) * amx.ROWS).to_tile(COLUMN_TILES[vector])
                e.emit(amx.DotOp, None, tile=sums[vector], a=tile, b=COLUMN_TILES[vector], kind="bf16")

    def add_to_tiles(self) -> None:
        p, e = self.p, self.p.e
        steps, left = p.depth // STEP, p.depth % STEP
        for chunk in p.count((steps + (STEPS_AT_ONCE - 1)) // STEPS_AT_ONCE, []):
            first = chunk * STEPS_AT_ONCE
            count = (steps - first).min(e.affine(STEPS_AT_ONCE))
            for slot in p.count(count, []):
                self.copy(slot, (first + slot) * STEP)
            for slot in p.count(count, []):
                p.prefetch_ahead((first + slot) * STEP, STEP)
                self.multiply(slot, (first + slot) * STEP)
        for _ in p.count(left.min(e.affine(1)), []):
            self.copy(e.affine(0), steps * STEP, left)
            self.multiply(e.affine(0), steps * STEP, is_tail=True)


def in_bf16(p: Product, sums: Accumulators) -> None:
    for top in range(0, len(p.rows), most := 2 * amx.ROWS):
        strip = replace(p, rows=p.rows[top : top + most])
        heights = min(len(strip.rows), amx.ROWS), max(len(strip.rows) - amx.ROWS, 1)
        configure(p.e, heights, amx.ROW_BYTES)
        for narrow, totals in unrolled(strip, sums[top : top + most], len(COLUMN_TILES)):
            with in_memory(p.e, totals) as rows:
                tiles = {
                    SUMS[row // amx.ROWS][vector]: rows.at(row, vector * amx.ROW_BYTES)
                    for row in range(0, len(totals), amx.ROWS)
                    for vector in range(len(narrow.vectors))
                }
                for tile, place in tiles.items():
                    place.to_tile(tile)
                Operands(narrow).add_to_tiles()
                for tile, place in tiles.items():
                    place.from_tile(tile)
    p.e.emit(amx.ReleaseOp, None)
