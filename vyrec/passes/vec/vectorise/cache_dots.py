"""A CPU's dot products with a quantised KV cache, whose rows lie as they were written.

Sixteen bytes of a vector's worth of rows are loaded at once and transposed. So no value is multiplied by its scale.
"""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import f32

from vyrec.dialects import vec
from vyrec.dialects.buffer import Layout
from vyrec.formats.kv_cache import is_in_words
from vyrec.passes.vec.vectorise import integer_dots
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.in_place import RUN, Transposed
from vyrec.passes.vec.vectorise.memory import Memory, Position, Reader
from vyrec.passes.vec.vectorise.product import CACHE_LINE, Accumulators, Product, flat, moved
from vyrec.targets import Target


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
        ask_for_later_keys(p, block)
        copy = transposed(p.b, blocks, runs)
        own = replace(p, rows=p.a_at(k), b=copy, vectors=blocks, depth=p.e.affine(format.weights), prefetch=0)
        integer_dots.by_groups(own, sums, target, has_mmla=target.has_mmla)


def ask_for_later_keys(p: Product, block: Index) -> None:
    """A vector's keys adjoin, and each block asks for its share of as many bytes, `prefetch` further on."""
    share = p.e.lanes * p.b.layout.format.size
    for vector in p.vectors if p.prefetch else ():
        start = p.b.cells("codes", [index.uniform for index in vector])[0].address + block * share
        for line in range(0, share, CACHE_LINE):
            p.b.prefetch(start + p.prefetch + line)


def with_values(p: Product, sums: Accumulators) -> None:
    """The sum runs across rows. So their scales go into a copy of `a` for each group, and the quants meet that."""
    e, format, (*_, extent, width) = p.e, p.b.layout.format, p.b.layout.shape
    is_masked = any(mask is not None for mask in p.masks)
    groups = [vector[-1].uniform // format.group for vector in p.vectors]
    groups = [group.min(e.affine(width // format.group - 1)) for group in groups] if is_masked else groups
    keys = [(group.symbols, group.constant) for group in groups]
    distinct = dict(zip(keys, groups, strict=True))
    layout = Layout((len(distinct), len(p.rows), extent), p.a.layout.format)
    scaled = Memory(e, e.emit(vec.LocalOp, vec.pointer, size=layout.size({})), layout, {})
    for chunk in p.count((p.depth + (e.lanes - 1)) // e.lanes, []):
        k, a, copies = chunk * e.lanes + Index(e, {}, stride=1), p.a.reader(), dict[object, Transposed]()
        for number, group in enumerate(distinct.values()):
            at = moved([*p.vectors[0][:-1], group * format.group], -2, k)
            first = at[-1] // format.weights * format.weights
            if (key := (first.symbols, first.constant)) not in copies:
                copies[key] = transposed(p.b, [[*at[:-1], first]], [format.size - RUN])
            scale = format.scale(integer_dots.read_scales(copies[key].reader(), at, ()))
            for row, own in enumerate(p.a_at(k)):
                scaled.write("value", [([e.affine(number), e.affine(row), k], a.value(own) * scale, None)])
    for steps in p.sweep(1, flat(sums)):
        a, b = scaled.reader(), p.b.reader()
        for k in steps:
            quants = [b.level(at, mask).to(f32) for at, mask in zip(p.b_at(k), p.masks, strict=True)]
            for row, totals in enumerate(sums):
                for total, quant, key in zip(totals, quants, keys, strict=True):
                    factor = a.value([e.affine(list(distinct).index(key)), e.affine(row), k])
                    total.value = quant.fma(factor, total.value)
