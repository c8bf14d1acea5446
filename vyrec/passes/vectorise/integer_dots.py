"""Dot products of 8-bit activations with the codes of quantised panels."""

from collections.abc import Container, Iterator
from dataclasses import replace

from xdsl.dialects.builtin import f32, i32

from vyrec.dialects.emitter import Value
from vyrec.passes.vectorise.affine import Index
from vyrec.passes.vectorise.memory import Position, Reader
from vyrec.passes.vectorise.product import Product, Sums, flat
from vyrec.passes.vectorise.signed_dots import in_squares, quad_from_run

LARGEST_ACTIVATION = 127
LARGEST_PAIR_SUM = 2**15 - 1


def by_groups(p: Product, sums: Sums, instruction: str, has_squares: bool = False) -> None:
    """Codes meet as integers. Scales apply once a group, and so do zero and offset, through the activations' total."""
    format = p.b.layout.format
    flipped = 0x80 if instruction == "signed_quads" and len(format.levels) > 0x80 else 0
    zero = format.lifted_zero - flipped
    for k, a, b, scales in groups(p, sums):
        products = in_squares(p, k, a, b, flipped) if has_squares and len(p.rows) > 1 else []
        if (rest := replace(p, rows=p.rows[len(products) :])).rows:
            products += in_pairs(rest, k) if instruction == "pairs" else in_quads(rest, k, a, b, instruction, flipped)
        fields = [known | read_scales(b, at, known) for known, at in zip(scales, p.b_at(k), strict=True)]
        for row, integers, at in zip(sums, products, p.a_at(k), strict=True):
            step, total = (p.e.splat(a.field(name, at)) for name in ("scale", "total"))
            for running, integer, own in zip(row, integers, fields, strict=True):
                unscaled = integer.to(f32).fma(step, total * -zero) if zero else integer.to(f32) * step
                running.value = unscaled.fma(format.scale(own), running.value)
                if format.offset:
                    running.value = total.fma(-format.offset(own), running.value)


def read_scales(b: Reader, at: Position, skipped: Container[str]) -> dict[str, Value]:
    names = (name for name in b.memory.layout.format.scale_fields if name not in skipped)
    return {name: b.field(name, at).to(f32) for name in names}


def groups(p: Product, sums: Sums) -> Iterator[tuple[Index, Reader, Reader, list[dict[str, Value]]]]:
    """Loops over groups. Gives each one's start, readers for both sides, and the scales that are already read."""
    format = p.b.layout.format
    if p.unroll > 1 or p.team.ways.depth > 1:
        for starts in p.sweep(format.group, flat(sums)):
            a, b = Reader(p.a), Reader(p.b)
            yield from ((k, a, b, [dict[str, Value]() for _ in p.vectors]) for k in starts)
        return
    of_groups = [name for name in format.fields if format.span(name) <= format.group]
    for block in p.count(p.depth // format.weights, flat(sums)):
        of_block = [read_scales(Reader(p.b), at, of_groups) for at in p.b_at(block * format.weights)]
        for group in p.count(format.weights // format.group, flat(sums)):
            p.ask_ahead(k := block * format.weights + group * format.group, format.group)
            yield k, Reader(p.a), Reader(p.b), of_block


def in_quads(p: Product, first: Index, a: Reader, b: Reader, instruction: str, flipped: int) -> list[list[Value]]:
    """The sums of the products of codes in the group that starts at `first`, with bit `flipped` of each inverted."""
    e = p.e
    sums = [[e.constant(0, e.vector(i32)) for _ in p.vectors] for _ in p.rows]
    for step in range(0, p.b.layout.format.group, 4):
        quads = [b.quad(at) ^ flipped * 0x01010101 for at in p.b_at(first + step)]
        for row, group, at in zip(sums, p.a_at(first), p.a_at(first + step), strict=True):
            codes = quad_from_run(a, group, step) if instruction == "signed_quads" else a.word("codes", at)
            row[:] = [e.dot(instruction, total, quad, codes) for total, quad in zip(row, quads, strict=True)]
    return sums


def in_pairs(p: Product, first: Index) -> list[list[Value]]:
    """Sums stay in 16 bits for as long as they cannot overflow. Codes that would at once go as two digits."""
    e, format = p.e, p.b.layout.format
    highest = len(format.levels) - 1
    width = highest.bit_length()

    def safe_steps(bits: int) -> int:
        return LARGEST_PAIR_SUM // (2 * LARGEST_ACTIVATION * min((1 << bits) - 1, highest))

    digit = width if safe_steps(width) else width // 2
    steps = range(0, format.group, 4)
    wide: dict[tuple[int, int], Value] = {}
    for low in range(0, width, digit):
        a, b = Reader(p.a), Reader(p.b)
        for start in range(0, len(steps), safe_steps(digit)):
            narrow: dict[tuple[int, int], Value] = {}
            for step in steps[start : start + safe_steps(digit)]:
                quads = [b.quad(at) for at in p.b_at(first + step)]
                if digit < width:
                    quads = [(quad >> low) & ((1 << digit) - 1) * 0x01010101 for quad in quads]
                for row, at in enumerate(p.a_at(first + step)):
                    for column, quad in enumerate(quads):
                        pairs, key = e.dot("pairs", quad, a.word("codes", at)), (row, column)
                        narrow[key] = e.dot("add_pairs", narrow[key], pairs) if key in narrow else pairs
            for key, pairs in narrow.items():
                widened = e.dot("widen_pairs", pairs, e.constant(0x00010001 << low, i32))
                wide[key] = wide[key] + widened if key in wide else widened
    return [[wide[row, column] for column in range(len(p.vectors))] for row in range(len(p.rows))]
