"""The ways to compute a `loop.dot` in vector registers, fastest first. A new instruction is a row of METHODS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from vyrec.dialects import amx
from vyrec.dialects.buffer import Layout
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.formats.catalogue import A8_PAIRS, BF16, F32, FIXED16, can_meet
from vyrec.passes.vec.vectorise.dots import (
    amx_float_dots,
    amx_integer_dots,
    cache_dots,
    fixed_point_dots,
    float_dots,
    fp8_dots,
    integer_dots,
)
from vyrec.passes.vec.vectorise.dots.product import Accumulators, Product, column_axis, has_whole_vectors, is_padded
from vyrec.passes.vec.vectorise.memory import Position
from vyrec.targets import Target

SOME_SIZE = 2**20
"""Stands for a named size, which is never known to be 1."""


@dataclass(frozen=True)
class Problem:
    """What the `loop` level knows of a dot product."""

    a: Layout
    b: Layout
    b_axis: int
    rows: int
    """Of `a`, that meet the same columns of `b`."""
    target: Target


@dataclass(frozen=True)
class Method:
    suits: Callable[[Problem], bool]
    """Whether the formats, the layouts and the target allow it."""
    is_aligned: Callable[[Product], bool]
    """Whether the indices are known to start and end where its loads do."""


@dataclass(frozen=True)
class Across(Method):
    """Each lane owns a column."""

    add: Callable[[Product, Accumulators, Target], None]


@dataclass(frozen=True)
class InParts(Method):
    """As `Across`, but it takes a whole block, whose parts share some work. Each has so many vectors of columns."""

    add: Callable[[Product, Accumulators, int], None]


@dataclass(frozen=True)
class Along(Method):
    """Lanes run along K, and are summed at the end."""

    partial_sums: Callable[[Product, Sequence[Position]], list[list[Value]]]


def is_contiguous(layout: Layout, axis: int = -1) -> bool:
    sizes = {size: SOME_SIZE for size in layout.shape if isinstance(size, str)}
    return layout.panels is None and layout.byte_strides(sizes)[axis] == layout.format.size


def is_packed(d: Problem) -> bool:
    return d.b.panels is not None and is_contiguous(d.a)


def meets_as_bytes(d: Problem) -> bool:
    format = d.b.format
    has_integers = format.is_quantised and not format.has_float_quants and can_meet(d.a.format, format)
    has_instruction = d.a.format is not A8_PAIRS or d.target.byte_dot == "maddubs"
    return has_integers and has_instruction and is_contiguous(d.a)


def suits_int8(d: Problem) -> bool:
    return meets_as_bytes(d) and bool(d.b.mapped or d.b.panels)


def suits_quantised_keys(d: Problem) -> bool:
    return meets_as_bytes(d) and cache_dots.can_transpose(d.b, d.target) and d.b_axis == len(d.b.shape) - 1


def suits_quantised_values(d: Problem) -> bool:
    fits = cache_dots.can_transpose(d.b, d.target) and d.b.format.group >= d.target.lanes
    is_across_rows = d.a.shape[-1] == d.b.shape[-2] and d.b_axis == len(d.b.shape) - 2
    return fits and is_across_rows and d.a.format in (F32, FIXED16)


def suits_values_in_pairs(d: Problem) -> bool:
    are_integers = d.a.format is FIXED16 and not d.b.format.has_float_quants
    fits = suits_quantised_values(d) and is_contiguous(d.a) and int(d.a.shape[-1]) % (2 * d.target.lanes) == 0
    return are_integers and fits and d.target.has_pair_dot


def suits_bf16(d: Problem) -> bool:
    return d.a.format is d.b.format is BF16 and d.target.has_bf16_dot and is_contiguous(d.a)


def suits_bf16_tiles(d: Problem) -> bool:
    """Panels, or pages of the KV cache in whole tiles. The rows have no say, since that would change a token's bits."""
    in_pages = d.b.is_paged and is_contiguous(d.b) and all(int(size) % amx.ROWS == 0 for size in d.b.shape[-2:])
    return d.target.has_amx and suits_bf16(d) and (d.b.panels.unit == 4 if d.b.panels else in_pages)


def suits_fixed_point(d: Problem) -> bool:
    are_plain = is_contiguous(d.a) and is_contiguous(d.b) and not d.b.mapped
    return d.a.format is d.b.format is FIXED16 and d.target.has_int16_dot and are_plain


def suits_fp8(d: Problem) -> bool:
    return d.b.format.has_float_quants and is_packed(d)


def suits_along(d: Problem) -> bool:
    """Where gathers are cheap, a lane reads its own column as fast."""
    return not d.target.has_cheap_gathers and bool(d.b.mapped or is_contiguous(d.b, d.b_axis))


def in_runs_of(p: Product, size: int) -> bool:
    indices = (p.depth, *(at[-1] for at in (*p.rows, *p.vectors)))
    return bool(p.b.layout.mapped or has_whole_vectors(p)) and all(index.is_multiple_of(size) for index in indices)


def in_whole_blocks(p: Product) -> bool:
    return in_runs_of(p, p.b.layout.format.weights)


def in_whole_tiles(p: Product) -> bool:
    if p.b.layout.panels:
        return in_runs_of(p, 2) and p.depth.known is not None
    axis = column_axis(p)
    return is_padded(p, axis) and (axis > p.b_axis or p.depth.is_multiple_of(2))


def in_pairs_of_vectors(p: Product) -> bool:
    is_whole = all(mask is None for mask in p.masks) and column_axis(p) == len(p.b.layout.shape) - 1
    return is_whole and len(p.vectors) % 2 == 0 and p.depth.is_multiple_of(2)


def always(_: object) -> bool:
    return True


METHODS: dict[str, Across | InParts | Along] = {
    "int8_amx": Across(
        suits=lambda d: d.target.has_amx and d.rows >= amx.ROWS and suits_int8(d),
        is_aligned=in_whole_blocks,
        add=lambda p, sums, target: amx_integer_dots.by_groups(p, sums),
    ),
    "int8_mmla": Across(
        suits=lambda d: d.target.has_mmla and d.rows > 1 and suits_int8(d),
        is_aligned=in_whole_blocks,
        add=lambda p, sums, target: integer_dots.by_groups(p, sums, target, has_mmla=True),
    ),
    "int8": Across(
        suits=suits_int8,
        is_aligned=in_whole_blocks,
        add=lambda p, sums, target: integer_dots.by_groups(p, sums, target),
    ),
    "int8_keys": Across(suits_quantised_keys, cache_dots.has_whole_keys, cache_dots.with_keys),
    "int16_values": InParts(suits_values_in_pairs, cache_dots.has_whole_values, cache_dots.with_values_in_pairs),
    "fma_values": Across(
        suits=suits_quantised_values,
        is_aligned=cache_dots.has_whole_values,
        add=lambda p, sums, target: cache_dots.with_values(p, sums),
    ),
    "bf16_amx": Across(
        suits=suits_bf16_tiles,
        is_aligned=in_whole_tiles,
        add=lambda p, sums, target: amx_float_dots.in_bf16(p, sums),
    ),
    "bf16_along_k": Along(
        suits=lambda d: suits_bf16(d) and suits_along(d),
        is_aligned=lambda p: p.depth.is_multiple_of(2 * p.e.lanes),
        partial_sums=float_dots.along_bf16_pairs,
    ),
    "int16_along_k": Along(
        suits=lambda d: suits_fixed_point(d) and suits_along(d),
        is_aligned=lambda p: p.depth.is_multiple_of(fixed_point_dots.LINE),
        partial_sums=fixed_point_dots.along,
    ),
    "int16_interleaving": Across(
        suits=suits_fixed_point,
        is_aligned=in_pairs_of_vectors,
        add=lambda p, sums, target: fixed_point_dots.across_lines(p, sums),
    ),
    "fma_along_k": Along(suits=suits_along, is_aligned=always, partial_sums=float_dots.along),
    "bf16_interleaving": Across(
        suits=lambda d: suits_bf16(d) and d.b.panels is None and not d.b.mapped,
        is_aligned=always,
        add=lambda p, sums, target: float_dots.across_bf16_lines(p, sums),
    ),
    "bf16": Across(
        suits=lambda d: suits_bf16(d) and d.b.panels is not None and d.b.panels.unit >= 4,
        is_aligned=lambda p: in_runs_of(p, 2),
        add=lambda p, sums, target: float_dots.across_bf16_pairs(p, sums),
    ),
    "fp8_bf16": Across(
        suits=lambda d: suits_fp8(d) and d.a.format is BF16 and d.target.has_bf16_dot,
        is_aligned=in_whole_blocks,
        add=lambda p, sums, target: fp8_dots.in_bf16_pairs(p, sums),
    ),
    "fp8_fma": Across(
        suits=suits_fp8,
        is_aligned=in_whole_blocks,
        add=lambda p, sums, target: fp8_dots.in_floats(p, sums, target.keeps_subnormals),
    ),
    "fma": Across(suits=always, is_aligned=always, add=lambda p, sums, target: float_dots.across(p, sums)),
}


def suitable(problem: Problem) -> Iterator[str]:
    return (name for name, method in METHODS.items() if method.suits(problem))


def method_for(p: Product, target: Target) -> Across | InParts | Along:
    """The one that the IR names, or the next that suits if the indices are not aligned for it."""
    problem = Problem(p.a.layout, p.b.layout, p.b_axis, len(p.rows), target)
    if p.method and not (p.method in METHODS and METHODS[p.method].suits(problem)):
        raise CompileError(
            f"a loop.dot of {problem.a.format} and {problem.b.format} in these layouts has no method '{p.method}' "
            f"on this target. Use one of {', '.join(suitable(problem))}, or leave it out."
        )
    names = dropwhile(lambda name: p.method and name != p.method, suitable(problem))
    return next(METHODS[name] for name in names if METHODS[name].is_aligned(p))
