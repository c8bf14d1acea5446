"""Dot products of float activations with panels of FP8 codes, whose scale applies once a block."""

import math
from collections.abc import Iterator

from vyrec.dialects.emitter import Value, Variable
from vyrec.passes.vec.vectorise import fp8
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, flat
from vyrec.passes.vec.vectorise.memory import Reader


def pairs_of_blocks(
    p: Product, sums: Accumulators, unit: float
) -> Iterator[tuple[Accumulators, Reader, Index, list[Value], bool]]:
    """Loops over pairs of inputs, and scales what is added to each block's own sums.

    Gives those sums, a reader of `a`, the first input, each vector's word, and whether the pair has its odd bytes.
    """
    size = p.b.layout.format.weights
    unrolled = math.gcd(4 * math.ceil(p.unroll / 4), size)
    stretch = size if p.workgroup.ways.depth == 1 else unrolled  # Subgroups alternate, so each scales its own.
    for block in p.own(p.depth // stretch, flat(sums)):
        own = [[Variable(p.e.constant(0, total.value.type)) for total in row] for row in sums]
        for step in p.count(stretch // unrolled, flat(own)):
            p.prefetch_ahead(first := block * stretch + step * unrolled, unrolled)
            a, b = Reader(p.a), Reader(p.b)
            for k in range(0, unrolled, 2):
                yield own, a, first + k, [b.word("codes", at) for at in p.b_at(first + k)], k % 4 == 2
        b = Reader(p.b)
        scales = [b.field("scale", at) * unit for at in p.b_at(block * stretch)]
        for totals, parts in zip(sums, own, strict=True):
            for total, part, scale in zip(totals, parts, scales, strict=True):
                total.value = part.value.fma(scale, total.value)


def in_bf16_pairs(p: Product, sums: Accumulators) -> None:
    for own, a, k, words, odd in pairs_of_blocks(p, sums, fp8.PAIR_UNIT):
        weights = [fp8.as_bf16(word, odd) for word in words]
        p.add_bf16_pairs(own, a, k, weights)


def in_floats(p: Product, sums: Accumulators, keeps_subnormals: bool) -> None:
    """Every code is decoded exactly."""

    def decoded(word: Value, odd: bool, half: int) -> Value:
        if keeps_subnormals:
            return fp8.by_subnormals(word >> 8 * odd + 16 * half)
        return fp8.from_half(fp8.as_f16(word, odd) >> 16 * half)

    for own, a, k, words, odd in pairs_of_blocks(p, sums, 1 if keeps_subnormals else fp8.PAIR_UNIT):
        for half in (0, 1):
            weights = [decoded(word, odd, half) for word in words]
            p.add_floats(own, a, k + half, weights)
