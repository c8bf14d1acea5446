"""The values that a program's named sizes can take, and where its dispatch predicates divide them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects.buffer import aligned, layout_of
from vyrec.dialects.exec.memory import MemoryOp
from vyrec.dialects.exec.program import DispatchOp, ProgramOp
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError

Ranges = dict[str, range]
Predicate = tuple[tuple[str, int, int], ...]
"""A dispatch's `when`: named sizes, each with its least and its largest value."""
UNBOUNDED = 2**31 - 1
"""The end of a range that has none. A program with this bound leaves the size to its caller, as a loader does."""


def extremes(values: range) -> set[int]:
    return {values[0]} if values[-1] >= UNBOUNDED else {values[0], values[-1]}


def dispatches_of(program: ProgramOp) -> list[DispatchOp]:
    return children(program, DispatchOp)


def all_dispatches(module: ModuleOp) -> list[DispatchOp]:
    """Of its own programs, not those of a nested module."""
    return [op for program in children(module, ProgramOp) for op in dispatches_of(program)]


def ranges_of(dispatch: DispatchOp, bounds: Mapping[str, int]) -> Ranges | None:
    """The sizes for which it runs, or None if it never does."""
    ranges = {name: range(1, most + 1) for name, most in bounds.items()}
    for name, least, most in dispatch.when.data:
        old = ranges.get(name, range(1, most + 1))
        ranges[name] = range(max(old.start, least), min(old.stop, most + 1))
    return ranges if all(ranges.values()) else None


def holds(when: Predicate, sizes: Mapping[str, int]) -> bool:
    """As far as the given sizes decide."""
    return all(least <= sizes.get(name, least) <= most for name, least, most in when)


def predicate_edges(program: ProgramOp) -> dict[str, set[int]]:
    """For each size, the last values before another set of dispatches runs."""
    edges = defaultdict[str, set[int]](set)
    for name, least, most in {limits for op in dispatches_of(program) for limits in op.when.data}:
        edges[name] |= {least - 1, most}
    return edges


def divided(bound: int, edges: Iterable[int]) -> list[range]:
    """The values from 1 to `bound`, cut after each edge."""
    ends = sorted({0, bound, *(edge for edge in edges if 0 < edge < bound)})
    return [range(before + 1, last + 1) for before, last in pairwise(ends)]


def largest_size(op: MemoryOp, program: ProgramOp) -> int:
    layout, bounds = layout_of(op.result), program.largest
    for size in layout.shape:
        if isinstance(size, str) and size not in bounds:
            raise CompileError(f"@{program.sym_name.data}: {op.name} needs a limit for '{size}'. Add it to `bounds`.")
    return aligned(layout.held(bounds))
