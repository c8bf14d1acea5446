"""Dot products on tensor cores. The workgroup stages a slice of the depth in shared memory, and multiplies it."""

import math
from itertools import product

from vyrec.dialects import matrix, vec
from vyrec.dialects.emitter import Variable
from vyrec.errors import CompileError
from vyrec.formats.catalogue import A16, F32
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, flat, moved
from vyrec.passes.vec.vectorise.memory import Reader
from vyrec.passes.vec.vectorise.tensor_cores import register_dots, staging, warpgroup_dots
from vyrec.passes.vec.vectorise.tensor_cores.f16_operands import F16Operand, leading, trailing
from vyrec.passes.vec.vectorise.tensor_cores.staging import Side, Staged
from vyrec.passes.vec.vectorise.tensor_cores.tiles import UNIT, Tiles, can_tile, in_shared, split_k_for
from vyrec.targets import Target

FROM_REGISTERS = {module.METHOD: module.add_to_tiles for module in (register_dots, warpgroup_dots)}
"""The methods that decode weights straight into fragments."""


def fits(p: Product, target: Target, step: int) -> bool:
    if not can_tile(p.workgroup.ways, target, *p.shape) or step.bit_count() != 1:
        return False
    if p.method in FROM_REGISTERS:
        return register_dots.fits(p, target, step)
    splits = p.warps[2] if p.warps else split_k_for(target, p.workgroup.size, *p.shape)
    if p.warps and p.staged % (least := target.matrix[2] * splits):
        raise CompileError(f"warps = {list(p.warps)} need `staged` to be a multiple of {least}, not {p.staged}.")
    return step % (target.matrix[2] * splits) == 0


def add_to_vectors(p: Product, sums: Accumulators, target: Target, step: int, axis: int, limit: Index | None) -> None:
    """Activations are staged in the unit of `A16`, so that large ones fit float16."""
    layout = Tiles(p.workgroup, target, *p.shape, p.warps)
    tiles = [list(map(Variable, row)) for row in layout.zeros()]
    if p.method in FROM_REGISTERS:
        FROM_REGISTERS[p.method](p, tiles, layout, step, limit, target)
    else:
        add_to_tiles(p, tiles, target, step, axis, limit, A16.unit)
    vectors = layout.as_vectors([[tile.value for tile in row] for row in tiles])
    for total, vector in zip(flat(sums), flat(vectors), strict=True):
        total.value = vector.fma(A16.unit, total.value)


def add_to_tiles(
    p: Product, tiles: Accumulators, target: Target, step: int, axis: int, limit: Index | None, headroom: float = 1
) -> None:
    """Adds the product, divided by `headroom`. `axis` of `b` has the columns, and `step` divides the depth."""
    e, layout = p.e, Tiles(p.workgroup, target, *p.shape, p.warps)
    origin, along_depth = [index.uniform for index in p.vectors[0]], p.b_axis == len(p.b.layout.shape) - 1
    in_quads = along_depth and p.b.layout.format.is_quantised and not p.b.layout.format.has_float_quants
    terms = list[Side]()
    for part in (leading, trailing) if p.terms == 2 and p.a.layout.format is F32 else (None,):
        start = terms[-1].end if terms else 0
        terms.append(a := Side(F16Operand(p.a, -1, headroom, in_quads, term=part), start, layout.rows, step))
    if along_depth:
        b = Side(F16Operand(p.b, p.b_axis, in_quads=in_quads), a.end, layout.columns, step)
    else:
        b = Side(F16Operand(p.b, axis), a.end, step, layout.columns)
    shared = p.workgroup.scratch("staging", b.end, UNIT)
    height, width, depth = target.matrix
    a_type = matrix.Fragment(matrix.Form("a", height, depth))
    b_type = matrix.Fragment(matrix.Form("b", depth, width))

    def read(k: Index) -> Staged:
        if p.b.layout.panels:
            runs = staging.runs_of_panels(p, b, k, origin, limit)
        else:
            runs = staging.runs_of_lines(p, b, moved(origin, p.b_axis, k), axis if along_depth else p.b_axis)
        rows, reader = list(staging.runs_of_rows(p, a, k)), Reader(p.a, in_words=True)
        return b.read(list(runs), Reader(p.b, in_words=True)) + [
            part for term in terms for part in term.read(rows, reader)
        ]

    def multiply(values: Staged) -> None:
        for address, words, counts in values:
            if counts is not None:  # Not beside the load, which would then have to be waited for.
                words = [e.splat(counts).select(word, 0) for word in words]
            spread = e.splat(address.varying.narrow())
            e.emit(vec.StoreWordsOp, None, **in_shared(shared, address), spread=spread, words=words)
        for k in ((layout.split + iteration) * depth for iteration in range(0, step // depth, layout.splits)):
            starts = map(layout.across.start, range(layout.across.count))
            places = (
                in_shared(shared, b.address(start, k) if along_depth else b.address(k, start)) for start in starts
            )
            rights = [e.emit(matrix.LoadOp, b_type, **at, stride=b.stride, transposed=along_depth) for at in places]
            for term, (number, row) in product(terms, enumerate(tiles)):
                place = in_shared(shared, term.address(layout.down.start(number), k))
                left = e.emit(matrix.LoadOp, a_type, **place, stride=a.stride)
                for tile, right in zip(row, rights, strict=True):
                    tile.value = e.emit(matrix.FmaOp, layout.type, left, right, tile.value)

    unroll = math.gcd(p.unroll, (p.depth // step).constant)
    together = math.gcd(p.prefetch or 1, unroll)
    for iteration in p.count(p.depth // (step * unroll), flat(tiles)):
        for first in range(0, unroll, together):
            for values in [read((iteration * unroll + first + number) * step) for number in range(together)]:
                multiply(values)
