"""Dispatches between two barriers must not race, and buffers that are live together must not share memory."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.nn.tensor import CACHE_PAGES
from vyrec.dialects.rules.cases import maximal_cases
from vyrec.dialects.shortcuts import operands_of, ops_of
from vyrec.dialects.violation import Violation, name_of

Phases = list[list[exec.DispatchOp]]


class Footprint(NamedTuple):
    """`length` bytes from `start` on, repeated along each of `axes`: a stride and a count, the largest stride first."""

    start: int
    length: int
    axes: tuple[tuple[int, int], ...] = ()

    @staticmethod
    def of(buffer: SSAValue, start: int, sizes: Mapping[str, int]) -> "Footprint":
        layout = layout_of(buffer)
        sizes = {size: sizes.get(size, 1) for size in layout.shape if isinstance(size, str)}
        if layout.panels or layout.mapped:
            return Footprint(start, layout.held(sizes))
        counts = [sizes[size] if isinstance(size, str) else size for size in layout.shape]
        counts[-1] //= layout.format.weights
        axes = (axis for axis in zip(layout.byte_strides(sizes), counts, strict=True) if axis[0] and axis[1] > 1)
        return Footprint(start, layout.format.size, tuple(sorted(axes, reverse=True)))

    @property
    def end(self) -> int:
        return self.start + self.length + sum(stride * (count - 1) for stride, count in self.axes)

    def within(self, stride: int) -> "Footprint":
        """Its bytes modulo `stride`, in which interleaved views, such as two slices of columns, lie apart."""
        return Footprint(self.start % stride, self.length, tuple(axis for axis in self.axes if axis[0] % stride))

    def meets(self, other: "Footprint") -> bool:
        if self.start >= other.end or other.start >= self.end:
            return False
        if not (axes := self.axes + other.axes):
            return True
        stride = max(axes)[0]
        one, two = self.within(stride), other.within(stride)
        return max(one.end, two.end) > stride or one.meets(two)


class Access(NamedTuple):
    dispatch: exec.DispatchOp
    buffer: SSAValue
    offset: int
    writes: bool


def phases_of(program: exec.ProgramOp) -> Phases:
    phases: Phases = [[]]
    for op in ops_of(program.body.block):
        if isinstance(op, exec.BarrierOp):
            phases.append([])
        elif isinstance(op, exec.DispatchOp):
            phases[-1].append(op)
    return phases


def race_between(earlier: Access, later: Access) -> str | None:
    """What is wrong if the two touch the same bytes."""
    if earlier.dispatch is later.dispatch:
        is_in_place = not earlier.writes and (earlier.offset, earlier.buffer.type) == (later.offset, later.buffer.type)
        return None if is_in_place else f"it writes {name_of(later.buffer)}, which overlaps another of its buffers"
    if earlier.writes:
        relation = f"whose result it {'overwrites' if later.writes else 'reads'}"
    else:
        relation = "whose input it overwrites"
    return f"no barrier makes it wait for @{earlier.dispatch.callee.data}, {relation}"


def verify_races(phase: list[exec.DispatchOp], sizes: Mapping[str, int]) -> None:
    reads, writes = (defaultdict[SSAValue, list[Access]](list) for _ in range(2))
    for op in phase:
        for buffers, is_write in ((op.reads, False), (op.writes, True)):
            for buffer in buffers:
                root, offset = exec.root_of(buffer)
                access = Access(op, buffer, offset, is_write)
                for other in writes[root] + reads[root] if is_write else writes[root]:
                    problem = race_between(other, access)
                    if problem and Footprint.of(buffer, offset, sizes).meets(
                        Footprint.of(other.buffer, other.offset, sizes)
                    ):
                        raise Violation(op, problem)
                (writes if is_write else reads)[root].append(access)


class Lifetime(NamedTuple):
    memory: exec.MemoryOp
    footprint: Footprint
    first: int
    user: exec.DispatchOp


def pool_of(memory: exec.MemoryOp) -> tuple[str, str]:
    """The memory that its offset counts in. Each sliding-window cache has pages of its own."""
    if isinstance(memory, exec.CacheOp):
        pool = "recurrent state" if memory.recurrent.data else "KV cache"
        return pool, memory.sliding.data if memory.sliding else ""
    return "arena" if exec.is_scratch(memory) else "weights", ""


def verify_overlaps(phases: Phases, sizes: Mapping[str, int]) -> None:
    """Scratch buffers live from their first use to their last, and the others always."""
    first, last = dict[exec.MemoryOp, tuple[int, exec.DispatchOp]](), dict[exec.MemoryOp, int]()
    for number, phase in enumerate(phases):
        for op in phase:
            for buffer in operands_of(op):
                if isinstance(memory := exec.root_of(buffer)[0].owner, exec.MemoryOp) and memory.offset is not None:
                    first.setdefault(memory, (number, op))
                    last[memory] = number
    live = defaultdict[tuple[str, str, int], list[Lifetime]](list)
    for memory, (start, user) in first.items():
        assert memory.offset is not None
        # One page stands for all.
        footprint = Footprint.of(memory.result, memory.offset.data, {**sizes, CACHE_PAGES: 1})
        for moment in range(start, last[memory] + 1) if exec.is_scratch(memory) else [0]:
            live[*pool_of(memory), moment].append(Lifetime(memory, footprint, start, user))
    for (pool, _, _), lifetimes in sorted(live.items()):
        unfinished = list[Lifetime]()
        for one in sorted(lifetimes, key=lambda each: each.footprint.start):
            unfinished = [other for other in unfinished if other.footprint.end > one.footprint.start]
            for other in unfinished:
                if one.footprint.meets(other.footprint) and not is_same_weight(one.memory, other.memory):
                    old, new = sorted((other, one), key=lambda each: each.first)
                    raise Violation(
                        new.user,
                        f"{described(new)} in the {pool} overlaps {described(old)} "
                        f"of @{old.user.callee.data}, which is still in use",
                    )
            unfinished.append(one)


def is_same_weight(one: exec.MemoryOp, other: exec.MemoryOp) -> bool:
    is_resident = pool_of(one)[0] == "weights"
    return is_resident and one.properties == other.properties and one.result.type == other.result.type


def described(lifetime: Lifetime) -> str:
    return f"{name_of(lifetime.memory.result)} (bytes {lifetime.footprint.start} to {lifetime.footprint.end})"


def verify_hazards(program: exec.ProgramOp) -> None:
    phases = phases_of(program)
    for predicates, sizes in maximal_cases(program):
        running = [[op for op in phase if op.when.data in predicates] for phase in phases]
        for phase in running:
            verify_races(phase, sizes)
        verify_overlaps(running, sizes)
