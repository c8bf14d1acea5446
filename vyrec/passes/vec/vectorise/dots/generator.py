"""The one generator of dot products: on tensor cores if it is staged, and otherwise by its method."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace

from vyrec.dialects import vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.errors import CompileError
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots import float_dots
from vyrec.passes.vec.vectorise.dots.methods import Across, Along, InParts, method_for
from vyrec.passes.vec.vectorise.dots.product import (
    Accumulators,
    Product,
    column_axis,
    flat,
    has_whole_vectors,
    is_padded,
    moved,
    unrolled,
    within,
)
from vyrec.passes.vec.vectorise.tensor_cores import matrix_dots, resident_dots
from vyrec.targets import Target


def accumulate(p: Product, sums: Accumulators, limit: Index | None, columns: int, target: Target) -> None:
    """Add the product to `sums`, keeping `columns` columns in registers at once."""
    p, axis = p.in_one_matrix(), column_axis(p)
    limit = None if limit is None or is_padded(p, axis) else limit
    in_vectors = replace(p, method="") if p.method in matrix_dots.FROM_REGISTERS else p
    if isinstance(method := method_for(in_vectors, target), Along):
        accumulate_along(p, sums, axis, limit, columns, method)
        return
    together = max(columns // p.e.lanes, 1) if columns else len(p.vectors)
    if isinstance(method, InParts):
        method.add(p if limit is None else within(p, axis, limit), sums, together)
        return
    parts = rolled if target.has_stack and has_equal_parts(p, axis, together) else unrolled
    for narrow, totals in parts(p, sums, together):
        if step := staged_step(narrow, target, limit):
            matrix_dots.add_to_vectors(narrow, totals, target, step, axis, limit)
        else:
            narrow = narrow if limit is None else within(narrow, axis, limit)
            divided(narrow, totals, method, target)


def has_equal_parts(p: Product, axis: int, together: int) -> bool:
    """Whether there are several, which differ only in the panels that they read."""
    panels, first = p.b.layout.panels, p.vectors[0][axis]
    if not (panels and has_whole_vectors(p)) or len(p.vectors) % together or together * p.e.lanes % panels.rows:
        return False
    adjoin = all((vector[axis] - first).known == number * p.e.lanes for number, vector in enumerate(p.vectors))
    return adjoin and len(p.vectors) > together


def rolled(p: Product, sums: Accumulators, together: int) -> Iterator[tuple[Product, Accumulators]]:
    """As `unrolled`, but their code is emitted once. The sums wait on the stack, where they would spill anyway."""
    e, axis, size = p.e, column_axis(p), 4 * p.e.lanes
    by_column = [total for column in zip(*sums, strict=True) for total in column]
    stack = e.emit(vec.LocalOp, vec.pointer, size=size * len(by_column))
    for number, total in enumerate(by_column):
        e.store(total.value, stack, plus=number * size)
    count, type = together * len(sums), by_column[0].value.type
    for part in p.count(len(p.vectors) // together, []):
        start = (part * (count * size)).value()
        own = [Variable(e.load(type, stack, start, plus=number * size)) for number in range(count)]
        vectors = [moved(vector, axis, part * (together * e.lanes)) for vector in p.vectors[:together]]
        yield replace(p, vectors=vectors, masks=p.masks[:together]), [own[row :: len(sums)] for row in range(len(sums))]
        for number, total in enumerate(own):
            e.store(total.value, stack, start, plus=number * size)
    for number, total in enumerate(by_column):
        total.value = e.load(type, stack, plus=number * size)


def accumulate_tiles(p: Product, tiles: Accumulators, limit: Index | None, target: Target) -> None:
    axis = column_axis(p)
    if resident_dots.is_resident(p):
        resident_dots.add_to_tiles(p, tiles, target, axis)
        return
    if p.a.is_swizzled or p.b.is_swizzled:
        raise CompileError("a swizzled matrix can only meet another local one of f16, with its rows in order")
    limit = None if limit is None or is_padded(p, axis) else limit
    extent = p.b.layout.shape[p.b_axis]
    starts = p.rows[0][-1].known, p.vectors[0][p.b_axis].known
    if p.depth.known is None and p.b_axis < axis and starts == (0, 0) and extent == p.a.layout.shape[-1]:
        p = replace(p, depth=p.e.affine(extent), filled=p.depth) if isinstance(extent, int) else p
    if not (step := staged_step(p, target, limit)):
        raise CompileError("a loop.dot into tiles must be staged, with a known depth and no tail, in whole matrices")
    matrix_dots.add_to_tiles(p, tiles, target, step, axis, limit)


def staged_step(p: Product, target: Target, limit: Index | None) -> int:
    """How much depth to stage at a time, or 0 if this product cannot use tensor cores."""
    readable = has_whole_vectors(p) if p.b.layout.panels else limit is None
    step = math.gcd(p.staged, p.depth.known) if p.staged and p.depth.known else 0
    return step if readable and matrix_dots.fits(p, target, step) else 0


def divided(p: Product, sums: Accumulators, method: Across, target: Target) -> None:
    """Split-K within a workgroup: each subgroup sums its part of the depth, and then all add up the parts."""
    if p.workgroup.ways.depth == 1:
        method.add(p, sums, target)
        return
    parts = [[Variable(p.e.constant(0, total.value.type)) for total in row] for row in sums]
    method.add(p, parts, target)
    joined = p.workgroup.join("depth", [part.value for part in flat(parts)], operator.add)
    for total, product in zip(flat(sums), joined, strict=True):
        total.value += product


def accumulate_along(
    p: Product, sums: Accumulators, axis: int, limit: Index | None, columns: int, method: Along
) -> None:
    lanes, along = p.e.lanes, method.partial_sums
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
            totals[number].value = totals[number].value + float_dots.fold(p.e, parts, together)
