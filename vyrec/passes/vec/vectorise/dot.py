"""The one generator of dot products: the layouts and the target decide how lanes are used."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vyrec.dialects.emitter import Value, Variable
from vyrec.errors import CompileError
from vyrec.formats.catalogue import ACTIVATIONS, BF16
from vyrec.passes.vec.vectorise import float_dots, fp8_dots, integer_dots, matrix_dots
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.product import Product, Sums, flat
from vyrec.targets import Cpu, Gpu, Target


def accumulate(p: Product, sums: Sums, limit: Index | None, columns: int, target: Target) -> None:
    """Add the product to `sums`, keeping `columns` columns in registers at once."""
    p, axis = p.in_one_matrix(), column_axis(p)
    limit = None if limit is None or is_padded(p, axis) else limit
    if isinstance(target, Cpu) and runs_along_depth(p):  # A GPU's lanes read apart at little cost.
        accumulate_along(p, sums, axis, limit, columns, target)
        return
    together = max(columns // p.e.lanes, 1) if columns else len(p.vectors)
    for first in range(0, len(p.vectors), together):
        part = slice(first, first + together)
        narrow, totals = replace(p, vectors=p.vectors[part], masks=p.masks[part]), [row[part] for row in sums]
        if isinstance(target, Gpu) and (step := staged_step(narrow, target, limit)):
            matrix_dots.add_to_vectors(narrow, totals, target, step, axis, limit)
        else:
            narrow = narrow if limit is None else within(narrow, axis, limit)
            divided(narrow, totals, method_for(narrow, target))


def accumulate_tiles(p: Product, tiles: Sums, limit: Index | None, gpu: Gpu) -> None:
    axis = column_axis(p)
    limit = None if limit is None or is_padded(p, axis) else limit
    extent = p.b.layout.shape[p.b_axis]
    starts = p.rows[0][-1].known, p.vectors[0][p.b_axis].known
    if p.depth.known is None and p.b_axis < axis and starts == (0, 0) and extent == p.a.layout.shape[-1]:
        p = replace(p, depth=p.e.affine(extent), filled=p.depth) if isinstance(extent, int) else p
    if not (step := staged_step(p, gpu, limit)):
        raise CompileError("a loop.dot into tiles must be staged, with a known depth and no tail, in whole matrices")
    matrix_dots.add_to_tiles(p, tiles, gpu, step, axis, limit)


def staged_step(p: Product, gpu: Gpu, limit: Index | None) -> int:
    """How much depth to stage at a time, or 0 if this product cannot use cooperative matrices."""
    readable = has_whole_vectors(p) if p.b.layout.panels else limit is None
    step = math.gcd(p.staged, p.depth.known) if p.staged and p.depth.known else 0
    return step if readable and matrix_dots.fits(p, gpu, step) else 0


def divided(p: Product, sums: Sums, method: Callable[[Product, Sums], None]) -> None:
    """Members that divide the depth each sum their share, and then add up all the shares."""
    if p.team.ways.depth == 1:
        method(p, sums)
        return
    shares = [[Variable(p.e.constant(0, total.value.type)) for total in row] for row in sums]
    method(p, shares)
    joined = p.team.join("depth", [share.value for share in flat(shares)], operator.add)
    for total, product in zip(flat(sums), joined, strict=True):
        total.value += product


def column_axis(p: Product) -> int:
    varying = [axis for axis, index in enumerate(p.vectors[0]) if not index.is_uniform]
    if len(varying) != 1 or any(v[varying[0]].stride != 1 or v[varying[0]].is_scattered for v in p.vectors):
        raise CompileError("the columns of a loop.dot must be consecutive indices on one axis of b")
    return varying[0]


def is_padded(p: Product, axis: int) -> bool:
    """Whether all the columns lie inside the buffer whenever the first does."""
    layout, width = p.b.layout, len(p.vectors) * p.e.lanes
    extent = layout.panels.rows if layout.panels and axis == len(layout.shape) - 2 else layout.shape[axis]
    return isinstance(extent, int) and extent % width == 0 and p.vectors[0][axis].uniform.is_multiple_of(width)


def has_whole_vectors(p: Product) -> bool:
    """Whether each vector of columns lies in one panel, whose rows run along the depth."""
    panels, lanes = p.b.layout.panels, p.e.lanes
    in_rows = p.b_axis == len(p.b.layout.shape) - 1 == column_axis(p) + 1
    aligned = in_rows and all(vector[-2].uniform.is_multiple_of(lanes) for vector in p.vectors)
    return panels is not None and panels.rows % lanes == 0 and aligned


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


def runs_along_depth(p: Product) -> bool:
    layout = p.b.layout
    if layout.mapped:
        return not meets_in_integers(p)
    return layout.panels is None and layout.byte_strides(p.b.sizes)[p.b_axis] == layout.format.size


def starts_and_ends_at(p: Product, size: int) -> bool:
    return all(index.is_multiple_of(size) for index in (p.depth, *(at[-1] for at in (*p.rows, *p.vectors))))


def meets_in_integers(p: Product) -> bool:
    format = p.b.layout.format
    has_levels = format.is_quantised and not format.has_float_codes
    return has_levels and p.a.layout.format is ACTIVATIONS.get(format.group) and starts_and_ends_at(p, format.weights)


def meets_in_bf16_pairs(p: Product, target: Target) -> bool:
    a = p.a.layout
    is_whole = a.panels is None and a.byte_strides(p.a.sizes)[-1] == BF16.size
    return a.format is p.b.layout.format is BF16 and target.has_bf16_dot and is_whole


def method_for(p: Product, target: Target) -> Callable[[Product, Sums], None]:
    a, b = p.a.layout, p.b.layout
    if b.panels is None and meets_in_bf16_pairs(p, target):
        return float_dots.across_bf16_lines
    if not (b.mapped or has_whole_vectors(p)) or a.panels or a.byte_strides(p.a.sizes)[-1] != a.format.size:
        return float_dots.across
    if b.format.has_float_codes:
        if not starts_and_ends_at(p, b.format.weights):
            return float_dots.across
        if a.format is BF16 and target.has_bf16_dot:
            return fp8_dots.in_bf16_pairs
        return partial(fp8_dots.in_floats, keeps_subnormals=isinstance(target, Cpu))
    if meets_in_integers(p):
        has_squares = isinstance(target, Cpu) and target.has_byte_squares
        return partial(integer_dots.by_groups, instruction=target.byte_dot, has_squares=has_squares)
    in_pairs = b.panels is not None and b.panels.unit >= 4 and starts_and_ends_at(p, 2)
    if a.format is b.format is BF16 and target.has_bf16_dot and in_pairs:
        return float_dots.across_bf16_pairs
    return float_dots.across


def accumulate_along(p: Product, sums: Sums, axis: int, limit: Index | None, columns: int, cpu: Cpu) -> None:
    lanes = p.e.lanes
    in_pairs = meets_in_bf16_pairs(p, cpu) and p.depth.is_multiple_of(2 * lanes)
    along = float_dots.along_bf16_pairs if in_pairs else float_dots.along
    together = min(1 << (columns or lanes).bit_length() - 1, lanes)
    for number, vector in enumerate(p.vectors):
        indices = [vector[axis].uniform + lane for lane in range(lanes)]
        indices = indices if limit is None else [index.min(limit - 1) for index in indices]
        positions = [[*vector[:axis], index, *vector[axis + 1 :]] for index in indices]
        folded: list[list[Value]] = [[] for _ in sums]
        for first in range(0, lanes, together):
            for parts, row in zip(folded, along(p, positions[first : first + together]), strict=True):
                parts.append(float_dots.fold(p.e, row))
        for totals, parts in zip(sums, folded, strict=True):
            totals[number].value = totals[number].value + float_dots.fold(p.e, parts)
