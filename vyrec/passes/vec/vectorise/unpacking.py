"""`loop.unpack`: a copy of some columns of panels, with a byte for each level and a float for each scale."""

from dataclasses import replace

from vyrec.dialects.buffer import Layout
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.formats.encoding import unpacked
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.integer_dots import groups, read_scales
from vyrec.passes.vec.vectorise.dots.product import Product, column_axis, has_whole_vectors, is_padded, moved, within
from vyrec.passes.vec.vectorise.memory import Memory, Position, Reader


def unpack(p: Product, limit: Index | None, uses: Index, layout: Layout) -> Memory:
    """Walks `b` as a product would. The copy keeps its levels, so products with either give the same bits."""
    e, format, axis, p = p.e, layout.format, column_axis(p), p.in_one_matrix()
    if not (p.b.permutes and (has_whole_vectors(p) or p.b.layout.mapped)):
        raise CompileError("a loop.unpack needs a CPU, and columns that fill the vectors of panels")
    p = p if limit is None or is_padded(p, axis) else within(p, axis, limit)
    layout = replace(layout, format=unpacked(format))
    copy = replace(Memory.local(e, layout), sizes=p.b.sizes, permutes=True)
    with e.when(uses.value() > 0):
        for k, _, b, of_block in groups(p, []):
            for number, known in enumerate(of_block):
                place = Index(e, {}, number * e.lanes, stride=1), k
                copy_group(b, p.b_at(k)[number], known, copy, place)
    return copy


def copy_group(b: Reader, start: Position, known: dict[str, Value], copy: Memory, place: Position) -> None:
    """Of a vector of columns, some of whose scales are `known`."""
    format, fields = b.memory.layout.format, known | read_scales(b, start, known)
    copy.write("scale", [(place, format.scale(fields), None)])
    if format.offset:
        copy.write("offset", [(place, format.offset(fields), None)])
    for step in range(0, format.group, 4):
        address = copy.cells("codes", moved(place, -1, step))[0].address
        b.e.store(b.quad(moved(start, -1, step)), **copy.operands(address, 4, is_vector=True))
