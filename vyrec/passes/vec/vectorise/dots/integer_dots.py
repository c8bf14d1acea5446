"""Dot products of 8-bit activations with the codes of quantised matrices."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product

from xdsl.dialects.builtin import f32, i32

from vyrec.dialects import vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.formats.catalogue import A8_PAIRS
from vyrec.formats.encoding import Format, Multiplier
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.codebooks import BYTES, HALVES
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, flat, moved
from vyrec.passes.vec.vectorise.dots.signed_dots import by_mmla, quad_from_run
from vyrec.passes.vec.vectorise.in_place import InPlace
from vyrec.passes.vec.vectorise.memory import Position, Reader
from vyrec.targets import Target

LARGEST_ACTIVATION = 127
LARGEST_PAIR_SUM = 2**15 - 1
Term = tuple[int, int, range]
"""A row, a vector of columns, and the bits of a digit."""


def by_groups(p: Product, sums: Accumulators, target: Target, has_mmla: bool = False) -> None:
    """Codes meet as integers. Scales apply once a group, and so do zero and offset, through the activations' total."""
    format, instruction = p.b.layout.format, target.byte_dot
    flipped = 0x80 if instruction == "signed_dot4" and len(format.quant_range) > 0x80 else 0
    zero = format.lifted_zero - flipped
    for k, a, b, scales in groups(p, sums):
        products = by_mmla(p, k, a, b, flipped) if has_mmla and len(p.rows) > 1 else []
        if (rest := replace(p, rows=p.rows[len(products) :])).rows:
            products += by_maddubs(rest, k, b) if instruction == "maddubs" else by_dot4(rest, k, a, b, target, flipped)
        fields = [known | read_scales(b, at, known) for known, at in zip(scales, p.b_at(k), strict=True)]
        for row, integers, at in zip(sums, products, p.a_at(k), strict=True):
            step, total = (p.e.splat(a.field(name, at)) for name in ("scale", "total"))
            add_scaled(row, integers, step, total, format, fields, zero)


def add_scaled(
    row: list[Variable],
    integers: list[Value],
    step: Value,
    total: Value,
    format: Format,
    fields: list[dict[str, Value]],
    zero: int,
) -> None:
    """Add one group to a row of sums. `step` and `total` are the activations', and `fields` each vector's scales."""
    for running, integer, own in zip(row, integers, fields, strict=True):
        unscaled = integer.to(f32).fma(step, total * -zero) if zero else integer.to(f32) * step
        running.value = unscaled.fma(format.scale(own), running.value)
        if format.offset:
            running.value = total.fma(-format.offset(own), running.value)


def read_scales(b: Reader, at: Position, skipped: Container[str]) -> dict[str, Value]:
    names = (name for name in b.memory.layout.format.scale_fields if name not in skipped)
    return {name: b.field(name, at).to(f32) for name in names}


def decodes_slowly(format: Format) -> bool:
    """Whether a whole block would make a kernel too long."""
    return format.span("codes") > 1


def lies_in_words(format: Format) -> bool:
    """Whether no piece of a stored block straddles two of its words."""
    pieces = (
        (piece, entry) for field in format.fields.values() for piece in field.pieces for entry in range(field.count)
    )
    return all(piece.byte(entry) % 4 * 8 + piece.shift(entry) + piece.width <= 32 for piece, entry in pieces)


def groups(p: Product, sums: Accumulators) -> Iterator[tuple[Index, Reader, Reader, list[dict[str, Value]]]]:
    """Loops over groups. Gives each one's start, readers for both sides, and the scales that are already read."""
    format = p.b.layout.format
    if p.unroll > 1 or p.workgroup.ways.depth > 1:
        for starts in p.sweep(format.group, flat(sums)):
            a, b = p.a.reader(), p.b.reader()
            yield from ((k, a, b, [dict[str, Value]() for _ in p.vectors]) for k in starts)
        return
    of_groups = [name for name in format.fields if format.span(name) <= format.group]
    for block in p.count(p.depth // format.weights, flat(sums)):
        if p.b.layout.mapped and not decodes_slowly(format):
            # Unrolled, the groups of a block share the runs that one reader loads.
            b = p.b.reader()
            of_block = [read_scales(b, at, of_groups) for at in p.b_at(block * format.weights)]
            for start in range(0, format.weights, format.group):
                p.prefetch_ahead(k := block * format.weights + start, format.group)
                yield k, p.a.reader(), b, of_block
            continue
        source, origins = p.b, p.b_at(block * format.weights)
        if isinstance(source, InPlace) and lies_in_words(format):
            source = source.transposed(origins)
        of_block = [read_scales(source.reader(), at, of_groups) for at in origins]
        # The groups whose runs have their codes in one word share the lookups.
        stride = math.gcd(max(format.group, 4 * format.span("codes")), format.weights)
        for iteration in p.count(format.weights // stride, flat(sums)):
            p.prefetch_ahead(k := block * format.weights + iteration * stride, stride)
            b = source.reader()
            yield from ((k + start, p.a.reader(), b, of_block) for start in range(0, stride, format.group))


def by_dot4(p: Product, first: Index, a: Reader, b: Reader, target: Target, flipped: int) -> list[list[Value]]:
    """The sums of the products of codes in the group that starts at `first`, with bit `flipped` of each inverted."""
    e, instruction = p.e, target.byte_dot
    picks_lane = instruction == "signed_dot4" and target.looks_up_in_registers
    sums = [[e.constant(0, e.vector(i32)) for _ in p.vectors] for _ in p.rows]
    for step in range(0, p.b.layout.format.group, 4):
        quads = [b.quad(at) ^ flipped * 0x01010101 for at in p.b_at(first + step)]
        for row, group, at in zip(sums, p.a_at(first), p.a_at(first + step), strict=True):
            codes = quad_from_run(a, group, step) if picks_lane else a.word("codes", at)
            row[:] = [e.dot(instruction, total, quad, codes) for total, quad in zip(row, quads, strict=True)]
    return sums


def by_maddubs(p: Product, first: Index, b: Reader) -> list[list[Value]]:
    """Sums stay in 16 bits for as long as they cannot overflow. Codes that would at once go as two digits."""
    e, format = p.e, p.b.layout.format
    if p.a.layout.format is A8_PAIRS:
        return by_safe_pairs(p, first, b)
    if format.multiplier and len(p.rows) == 1 and not format.codebook:
        return [by_multiplied_sums(p, first, b, format.multiplier)]
    highest = len(format.quant_range) - 1
    width = highest.bit_length()

    def safe_steps(bits: int) -> int:
        return LARGEST_PAIR_SUM // (2 * LARGEST_ACTIVATION * min((1 << bits) - 1, highest))

    digit = width if safe_steps(width) else width // 2
    digits = [range(low, low + digit) for low in range(0, width, digit)]
    # Registers hold the sums of all digits only for a single row.
    passes = [digits] if len(p.rows) == 1 else [[bits] for bits in digits]
    wide: dict[tuple[int, int], Value] = {}
    for start in range(0, format.group, run := 4 * safe_steps(digit)):
        for taken in passes:
            narrow = pair_sums(p, first + start, min(run, format.group - start), taken, width, b)
            for (row, column, bits), pairs in narrow.items():
                widened = e.dot("widen_pairs", pairs, e.constant(0x00010001 << bits.start, i32))
                wide[row, column] = wide[row, column] + widened if (row, column) in wide else widened
    return [[wide[row, column] for column in range(len(p.vectors))] for row in range(len(p.rows))]


def by_safe_pairs(p: Product, first: Index, shared: Reader) -> list[list[Value]]:
    """Activations in `a8_pairs` meet whole bytes. Each sum is widened at once, and so gets its factor."""
    e, format = p.e, p.b.layout.format
    factors = [e.splat(p.a.reader().word("both_factors", at)) for at in p.a_at(first)]
    sums: dict[tuple[int, int], Value] = {}
    for step in range(0, format.group, 4):
        a, quads = p.a.reader(), [shared.quad(at) for at in p.b_at(first + step)]
        for (row, at), (column, quad) in product(enumerate(p.a_at(first + step)), enumerate(quads)):
            widened = e.dot("widen_pairs", e.dot("maddubs", quad, a.word("codes", at)), factors[row])
            sums[row, column] = in_order(p, sums[row, column] + widened if step else widened)
    return [[sums[row, column] for column in range(len(p.vectors))] for row in range(len(p.rows))]


def by_multiplied_sums(p: Product, first: Index, b: Reader, multiplier: Multiplier) -> list[Value]:
    """The same integers for one row. Multiplying each run's sum, and not its codes, keeps those to one digit."""
    e, format, a = p.e, p.b.layout.format, p.a.reader()
    zero, span = format.zero - format.fields["codes"].lowest, format.span(multiplier.field)
    sums = [e.constant(0, e.vector(i32)) for _ in p.vectors]
    for run in (first + start for start in range(0, format.group, span)):
        words = {step: a.word("codes", p.a_at(run + step)[0]) for step in range(0, span, 4)}
        added = partial(reduce, partial(e.dot, "add_pairs"))
        total = added(e.dot("maddubs", e.constant(BYTES, i32), word) for word in words.values())
        lifted, zeros = (e.dot("widen_pairs", total, e.constant(n * HALVES, i32)) for n in (format.lift, zero))
        for column, at in enumerate(p.b_at(run)):
            pairs = added(e.dot("maddubs", b.codes(moved(at, -1, step)), word) for step, word in words.items())
            centred = e.dot("widen_pairs", pairs, e.constant(HALVES, i32)) - zeros
            sums[column] += centred * (b.field(multiplier.field, at) - multiplier.zero) + lifted
    return sums


def pair_sums(
    p: Product, first: Index, run: int, digits: Sequence[range], width: int, shared: Reader
) -> dict[Term, Value]:
    """The 16-bit sums over `run` inputs, for these digits of codes that have `width` bits."""
    e, a, sums = p.e, p.a.reader(), dict[Term, Value]()
    b = shared if p.b.layout.mapped or decodes_slowly(p.b.layout.format) else p.b.reader()
    for step, bits in product(range(0, run, 4), digits):
        quads = [b.quad(at) for at in p.b_at(first + step)]
        if len(bits) < width:
            quads = [(quad >> bits.start) & ((1 << len(bits)) - 1) * 0x01010101 for quad in quads]
        for (row, at), (column, quad) in product(enumerate(p.a_at(first + step)), enumerate(quads)):
            pairs, term = e.dot("maddubs", quad, a.word("codes", at)), (row, column, bits)
            sums[term] = in_order(p, e.dot("add_pairs", sums[term], pairs) if step else pairs)
    return sums


def in_order(p: Product, total: Value) -> Value:
    """Where several rows share weights, LLVM would take one row after another, and spill all the weights."""
    return p.e.emit(vec.PinOp, total.type, total) if len(p.rows) > 1 else total
