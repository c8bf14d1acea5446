"""The ways to compute a `loop.dot` in vector registers, fastest first. A new instruction is a row of METHODS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from vyrec.dialects.buffer import Layout
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.formats.catalogue import ACTIVATIONS, BF16, F32
from vyrec.passes.vec.vectorise import cache_dots, float_dots, fp8_dots, integer_dots
from vyrec.passes.vec.vectorise.memory import Position
from vyrec.passes.vec.vectorise.product import Accumulators, Product, has_whole_vectors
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
class Along(Method):
    """Lanes run along K, and are summed at the end."""

    partial_sums: Callable[[Product, Sequence[Position]], list[list[Value]]]


def is_contiguous(layout: Layout, axis: int = -1) -> bool:
    sizes = {size: SOME_SIZE for size in layout.shape if isinstance(size, str)}
    return layout.panels is None and layout.byte_strides(sizes)[axis] == layout.format.size


def is_packed(d: Problem) -> bool:
    return d.b.panels is not None and is_contiguous(d.a)


def suits_int8(d: Problem) -> bool:
    format = d.b.format
    has_integers = format.is_quantised and not format.has_float_quants and d.a.format is ACTIVATIONS.get(format.group)
    return has_integers and bool(d.b.mapped or d.b.panels) and is_contiguous(d.a)


def suits_quantised_keys(d: Problem) -> bool:
    is_rounded = d.a.format is ACTIVATIONS.get(d.b.format.group) and is_contiguous(d.a)
    fits = cache_dots.can_transpose(d.b, d.target) and not d.b.format.has_float_quants
    return fits and is_rounded and d.b_axis == len(d.b.shape) - 1


def suits_quantised_values(d: Problem) -> bool:
    fits = cache_dots.can_transpose(d.b, d.target) and d.b.format.group >= d.target.lanes
    return fits and d.a.format is F32 and d.a.shape[-1] == d.b.shape[-2] and d.b_axis == len(d.b.shape) - 2


def suits_bf16(d: Problem) -> bool:
    return d.a.format is d.b.format is BF16 and d.target.has_bf16_dot and is_contiguous(d.a)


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


def always(_: object) -> bool:
    return True


METHODS: dict[str, Across | Along] = {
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
    "fma_values": Across(
        suits=suits_quantised_values,
        is_aligned=cache_dots.has_whole_values,
        add=lambda p, sums, target: cache_dots.with_values(p, sums),
    ),
    "bf16_along_k": Along(
        suits=lambda d: suits_bf16(d) and suits_along(d),
        is_aligned=lambda p: p.depth.is_multiple_of(2 * p.e.lanes),
        partial_sums=float_dots.along_bf16_pairs,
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


def method_for(p: Product, target: Target) -> Across | Along:
    """The one that the IR names, or the next that suits if the indices are not aligned for it."""
    problem = Problem(p.a.layout, p.b.layout, p.b_axis, len(p.rows), target)
    if p.method and not (p.method in METHODS and METHODS[p.method].suits(problem)):
        raise CompileError(
            f"a loop.dot of {problem.a.format} and {problem.b.format} in these layouts has no method '{p.method}' "
            f"on this target. Use one of {', '.join(suitable(problem))}, or leave it out."
        )
    names = dropwhile(lambda name: p.method and name != p.method, suitable(problem))
    return next(METHODS[name] for name in names if METHODS[name].is_aligned(p))
