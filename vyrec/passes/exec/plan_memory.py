"""Give each buffer its offset: weights one after another, and scratch buffers in the memory that others have left."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import exec
from vyrec.dialects.exec.sizes import largest_size
from vyrec.dialects.shortcuts import operands_of, ops_of
from vyrec.dialects.syntax import Int
from vyrec.dialects.traversal import children
from vyrec.passes.exec.predicates import is_small_batch
from vyrec.passes.exec.sharing import content_of, held_by, sharing_with
from vyrec.passes.target import target_of

SLACK_PHASES = 4
"""A persistent kernel has no barriers, so a writer that took over memory at once would wait for its last readers."""


def lifetimes(program: exec.ProgramOp) -> dict[exec.MemoryOp, range]:
    """The phases from each scratch buffer's first use to its last. A barrier ends a phase."""
    alive, phase = dict[exec.MemoryOp, range](), 0
    for op in ops_of(program.body.block):
        phase += isinstance(op, exec.BarrierOp)
        if exec.is_scratch(op):
            alive[op] = range(0)
        elif not isinstance(op, exec.ViewOp):
            for operand in operands_of(op):
                if exec.is_scratch(alloc := exec.root_of(operand)[0].owner):
                    alive[alloc] = range(alive[alloc].start if alive[alloc] else phase, phase + 1)
    return alive


def lowest_gap(size: int, taken: Iterable[tuple[int, int]]) -> int:
    offset = 0
    for start, end in sorted(taken):
        if offset + size <= start:
            break
        offset = max(offset, end)
    return offset


def is_of_small_batch(alloc: exec.MemoryOp) -> bool:
    users = (use.operation for use in alloc.result.uses)
    return all(is_small_batch(op.when) for op in users if isinstance(op, exec.DispatchOp))


def plan_arena(program: exec.ProgramOp, slack: int) -> None:
    """The largest buffers go first, and the small ones fill the gaps between them."""
    alive = lifetimes(program)
    alive |= {op: range(own.start, own.stop + slack) for op, own in alive.items() if slack and is_of_small_batch(op)}
    sizes = {alloc: largest_size(alloc, program) for alloc in alive}
    taken = defaultdict[int, list[tuple[int, int]]](list)
    for alloc in sorted(alive, key=lambda alloc: -sizes[alloc]):
        offset = lowest_gap(sizes[alloc], {span for phase in alive[alloc] for span in taken[phase]})
        alloc.offset = Int(offset)
        for phase in alive[alloc]:
            taken[phase].append((offset, offset + sizes[alloc]))


def plan_weights(*programs: exec.ProgramOp) -> None:
    """Of programs that share them. A weight that an earlier one holds keeps its place."""
    end, earlier = 0, dict[Hashable, int]()
    for program in programs:
        for op in (held := held_by(program)):
            if earlier and (content := content_of(op)) in earlier:
                op.offset = Int(earlier[content])
            else:
                op.offset = Int(end)
                end += largest_size(op, program)
        if program is not programs[-1]:
            earlier |= {content_of(op): op.offset.data for op in held if op.offset is not None}


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in children(op, exec.ProgramOp):
            plan_arena(program, SLACK_PHASES if target_of(op).has_resident_workgroups else 0)
            sharers = [each for each in sharing_with(program) if isinstance(each, exec.ProgramOp)]
            if program is sharers[0]:
                plan_weights(*sharers)
