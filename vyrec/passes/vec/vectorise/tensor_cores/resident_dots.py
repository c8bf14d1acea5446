"""Dot products on tensor cores whose operands already lie in shared memory as float16."""

import math

from vyrec.dialects import matrix
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.formats.catalogue import F16
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, flat, moved
from vyrec.passes.vec.vectorise.memory import Memory, Position
from vyrec.passes.vec.vectorise.tensor_cores import warpgroup_dots
from vyrec.passes.vec.vectorise.tensor_cores.tiles import UNIT, Tiles, in_shared
from vyrec.targets import Target


def is_resident(p: Product) -> bool:
    """The block's rows must also be the rows of `a`, in order."""
    layouts = [side.layout for side in (p.a, p.b) if side.is_shared]
    are_matrices = [layout.format is F16 and len(layout.shape) == 2 for layout in layouts] == [True, True]
    first, ways = p.workgroup.row, p.workgroup.ways.rows
    in_order = are_matrices and all((row[0] - first).known == number * ways for number, row in enumerate(p.rows))
    return in_order and all(layout.byte_strides({})[0] % UNIT == 0 for layout in layouts)


def add_to_tiles(p: Product, tiles: Accumulators, target: Target, axis: int) -> None:
    """`axis` of `b` has the columns."""
    e, (height, width, depth) = p.e, target.matrix
    layout = Tiles(p.workgroup, target, *p.shape, p.warps)
    if p.depth.known is None or p.depth.known % (depth * layout.splits):
        raise CompileError(f"a product in shared memory needs a fixed depth, a multiple of {depth * layout.splits}")

    def load(side: Memory, position: Position, form: matrix.Form, transposed: bool) -> Value:
        place = in_shared(side.base, side.cells("value", position)[0].address)
        stride = matrix.SWIZZLED_BYTES if side.is_swizzled else side.layout.byte_strides({})[0]
        settings = {"stride": stride, "transposed": transposed, "swizzled": side.is_swizzled}
        return e.emit(matrix.LoadOp, matrix.Fragment(form), **place, **settings)

    def right(number: int, k: Index) -> Value:
        position = moved(moved(origin, axis, layout.across.start(number)), p.b_axis, k)
        return load(p.b, position, matrix.Form("b", depth, width), p.b_axis > axis)

    steps, origin = p.depth.known // (depth * layout.splits), [index.uniform for index in p.vectors[0]]
    if layout.in_warpgroups and p.a.is_swizzled and p.rows[0][1].is_multiple_of(warpgroup_dots.LINE):
        together = math.gcd(max(p.unroll // layout.across.count, 1), steps)
        for first in range(0, steps, together):
            ks = [e.affine((first + n) * depth) for n in range(together)]
            b = [right(number, k) for number in range(layout.across.count) for k in ks]
            depths = [p.rows[0][1] + k for k in ks]
            warpgroup_dots.multiply(tiles, p.a, layout.down.start(0), depths, b, is_last=first + together == steps)
        return
    unroll, form = math.gcd(p.unroll, steps), matrix.Form("a", height, depth)
    with layout.without_spares(flat(tiles)):
        for iteration in p.count(steps // unroll, flat(tiles)):
            for k in (((iteration * unroll + n) * layout.splits + layout.split) * depth for n in range(unroll)):
                rights = [right(number, k) for number in range(layout.across.count)]
                for number, row in enumerate(tiles):
                    left = load(p.a, [layout.down.start(number), p.rows[0][1] + k], form, False)
                    for tile, factor in zip(row, rights, strict=True):
                        tile.value = e.emit(matrix.FmaOp, layout.type, left, factor, tile.value)
