"""A CPU's dot products with a quantised KV cache, whose rows lie as they were written.

Sixteen bytes of a vector's worth of rows are loaded at once and transposed. So no value is multiplied by its scale.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from xdsl.dialects.builtin import f32

from vyrec.dialects import vec
from vyrec.dialects.buffer import Layout
from vyrec.dialects.emitter import Value, Variable
from vyrec.formats.catalogue import F32, FIXED16, LARGEST_FIXED
from vyrec.formats.encoding import Format
from vyrec.formats.kv_cache import is_in_words
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.dots import fixed_point_dots, integer_dots
from vyrec.passes.vec.vectorise.dots.product import CACHE_LINE, Accumulators, Product, flat, moved, unrolled
from vyrec.passes.vec.vectorise.in_place import RUN, Transposed
from vyrec.passes.vec.vectorise.memory import Memory, Position, Reader
from vyrec.targets import Target

LEAST_SCALE = 1e-30
"""Smaller ones count for nothing, and dividing by them could overflow."""


def can_transpose(cache: Layout, target: Target) -> bool:
    """The rows of each of its matrices must fill whole vectors."""
    *_, rows, _ = None, *cache.shape
    return is_in_words(cache.format) and target.loads_unaligned and isinstance(rows, int) and rows % target.lanes == 0


def has_whole_keys(p: Product) -> bool:
    """Whether each vector has whole blocks of a whole run of rows. Its lanes may then pass the last that counts."""
    starts = (p.depth, *(at[-1] for at in (*p.rows, *p.vectors)))
    in_blocks = all(start.is_multiple_of(p.b.layout.format.weights) for start in starts)
    return in_blocks and all(vector[-2].uniform.is_multiple_of(p.e.lanes) for vector in p.vectors)


def has_whole_values(p: Product) -> bool:
    """Whether the sum starts at the first row, and no vector spans two groups."""
    starts = [*(row[-1] for row in p.rows), *(vector[-2] for vector in p.vectors)]
    is_aligned = all(vector[-1].stride == 1 and vector[-1].uniform.is_multiple_of(p.e.lanes) for vector in p.vectors)
    return is_aligned and all(start.known == 0 for start in starts)


def transposed(b: Memory, blocks: Sequence[Position], runs: Sequence[int]) -> Transposed:
    """A copy of the `runs` that start at those bytes of each of the blocks."""
    e, format = b.e, b.layout.format
    room = -(-format.size // RUN) * RUN
    copy = e.emit(vec.LocalOp, vec.pointer, size=room * e.lanes * len(blocks))
    for number, block in enumerate(blocks):
        start, done = b.cells("codes", block)[0].address, set[int]()
        for run in runs:
            for byte, word in zip(range(run, run + RUN, 4), Reader(b).load_run(start + run, RUN), strict=True):
                if byte not in done:
                    e.store(word, copy, plus=(number * room + byte) * e.lanes)
                done.add(byte)
    layout = Layout((e.lanes, format.weights), format)
    return Transposed(e, copy, layout, {}, permutes=b.permutes, rows=[block[-2] for block in blocks])


def with_keys(p: Product, sums: Accumulators, target: Target) -> None:
    """The integer product of packed weights, on one transposed block of each key at a time."""
    format = p.b.layout.format
    runs = [*range(0, format.size - RUN, RUN), format.size - RUN]
    for block in p.count(p.depth // format.weights, flat(sums)):
        blocks = p.b_at(k := block * format.weights)
        prefetch_keys_ahead(p, block)
        copy = transposed(p.b, blocks, runs)
        own = replace(p, rows=p.a_at(k), b=copy, vectors=blocks, depth=p.e.affine(format.weights), prefetch=0)
        integer_dots.by_groups(own, sums, target, has_mmla=target.has_mmla)


def prefetch_keys_ahead(p: Product, block: Index) -> None:
    """A vector's keys adjoin, and each block asks for its share of as many bytes, `prefetch` further on."""
    share = p.e.lanes * p.b.layout.format.size
    for vector in p.vectors if p.prefetch else ():
        start = p.b.cells("codes", [index.uniform for index in vector])[0].address + block * share
        for line in range(0, share, CACHE_LINE):
            p.b.prefetch(start + p.prefetch + line)


class ValueGroups:
    """The groups of quants that a product's vectors of columns lie in. The sum runs across rows of the cache, so their
    scales go into a copy of `a` for each group."""

    def __init__(self, p: Product, format: Format) -> None:
        e, group, (*_, extent, width) = p.e, p.b.layout.format.group, p.b.layout.shape
        own = [vector[-1].uniform // group for vector in p.vectors]
        if any(mask is not None for mask in p.masks):
            own = [number.min(e.affine(width // group - 1)) for number in own]
        keys = [(number.symbols, number.constant) for number in own]
        distinct = dict(zip(keys, own, strict=True))
        self.p, self.columns = p, [number * group for number in distinct.values()]
        self.of_vectors = [list(distinct).index(key) for key in keys]
        self.copies = Memory.local(e, Layout((len(distinct), len(p.rows), extent), format))

    def at(self, group: int, row: int, k: Index) -> Position:
        return [self.p.e.affine(group), self.p.e.affine(row), k]

    def scales(self, k: Index) -> Iterator[Value]:
        """Each group's, in a vector of the cache's rows."""
        p, format, blocks = self.p, self.p.b.layout.format, dict[object, Transposed]()
        for column in self.columns:
            at, first = moved([*p.vectors[0][:-1], column], -2, k), column // format.weights * format.weights
            if (key := (first.symbols, first.constant)) not in blocks:
                blocks[key] = transposed(p.b, [[*at[:-1], first]], [format.size - RUN])
            yield format.scale(integer_dots.read_scales(blocks[key].reader(), at, ()))

    def chunks(self, carry: Sequence[Variable] = ()) -> Iterator[Index]:
        """Loops over the depth, a vector at a time."""
        e = self.p.e
        for chunk in self.p.count((self.p.depth + (e.lanes - 1)) // e.lanes, carry):
            yield chunk * e.lanes + Index(e, {}, stride=1)


def with_values(p: Product, sums: Accumulators) -> None:
    groups = ValueGroups(p, F32)
    for k in groups.chunks():
        a = p.a.reader()
        for group, scale in enumerate(groups.scales(k)):
            for row, at in enumerate(p.a_at(k)):
                groups.copies.write("value", [(groups.at(group, row, k), a.value(at) * scale, None)])
    for steps in p.sweep(1, flat(sums)):
        a, b = groups.copies.reader(), p.b.reader()
        for k in steps:
            quants = [b.level(at, mask).to(f32) for at, mask in zip(p.b_at(k), p.masks, strict=True)]
            for row, totals in enumerate(sums):
                for total, quant, group in zip(totals, quants, groups.of_vectors, strict=True):
                    total.value = quant.fma(a.value(groups.at(group, row, k)), total.value)


def scale_in_fixed_point(p: Product, groups: ValueGroups) -> list[Value]:
    """Fills the copies, with scales as fractions of each group's largest. Gives those."""
    e, shape = p.e, (len(groups.columns), 1, p.b.layout.shape[-2])
    scales, fractions = (Memory.local(e, Layout(shape, format)) for format in (F32, FIXED16))
    highest = [Variable(e.constant(LEAST_SCALE, e.vector(f32))) for _ in groups.columns]
    for k in groups.chunks(highest):
        for group, scale in enumerate(groups.scales(k)):
            scale = (k.value() < p.depth.narrow()).select(scale, 0.0)  # Later rows may hold anything.
            highest[group].value = highest[group].value.max(scale)
            scales.write("value", [(groups.at(group, 0, k), scale, None)])
    peaks = [e.pure(vec.ReduceOp, f32, each.value, kind="max") for each in highest]
    factors = [LARGEST_FIXED / peak for peak in peaks]
    for k in groups.chunks():
        for group, factor in enumerate(factors):
            at = groups.at(group, 0, k)
            fractions.write("value", [(at, scales.reader().value(at) * factor, None)])
    for chunk in p.count((p.depth + (2 * e.lanes - 1)) // (2 * e.lanes), []):
        a, b, k = p.a.reader(), fractions.reader(), chunk * (2 * e.lanes) + Index(e, {}, stride=2)
        for group, (row, at) in product(range(len(peaks)), enumerate(p.a_at(k))):
            pairs = e.dot("scale_pairs", a.word("value", at), b.word("value", groups.at(group, 0, k)))
            address = groups.copies.cells("value", groups.at(group, row, k))[0].address
            e.store(pairs, **groups.copies.operands(address, 4, is_vector=True))
    return [peak * (FIXED16.unit * (LARGEST_FIXED + 1) / LARGEST_FIXED) for peak in peaks]


def with_values_in_pairs(p: Product, sums: Accumulators, together: int) -> None:
    """As `with_values`, with `a` in `fixed16`: two rows meet it in one instruction. An odd count takes one more."""
    groups = ValueGroups(p, FIXED16)
    units = scale_in_fixed_point(p, groups)
    for number, (narrow, part) in enumerate(unrolled(replace(p, depth=p.depth + 1), sums, together)):
        own_groups = groups.of_vectors[number * together :][:together]
        own = fixed_point_dots.zeros(p, len(narrow.vectors))
        for steps in narrow.sweep(2, flat(own)):
            a, b = groups.copies.reader(), p.b.reader()
            for k in steps:
                sides = zip(narrow.b_at(k), narrow.b_at(k + 1), narrow.masks, strict=True)
                pairs = [b.level(even, mask) & 0xFFFF | b.level(odd, mask) << 16 for even, odd, mask in sides]
                for row, totals in enumerate(own):
                    for total, pair, group in zip(totals, pairs, own_groups, strict=True):
                        fixed_point_dots.add_pair(p, total, a.word("value", groups.at(group, row, k)), pair)
        for totals, integers in zip(part, own, strict=True):
            for total, integer, group in zip(totals, integers, own_groups, strict=True):
                total.value = integer.value.to(f32).fma(units[group], total.value)
