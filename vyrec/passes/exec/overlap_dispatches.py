"""Start each dispatch in the earliest phase that its buffers allow, and keep only the barrier that ends each phase.

One that reads no matrix and has time to spare waits for a phase that does, which hides its latency. One whose
data a prefetch asks for does not move up, so that the disk has time. Where workers take dispatches in order, a phase
starts with those that have the longest chain of others behind them.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from vyrec.dialects import exec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.shortcuts import operands_of, ops_of
from vyrec.passes.target import target_of

Dependencies = dict[exec.DispatchOp, list[exec.DispatchOp]]
"""The dispatches that each one waits for, in the program's order."""


def can_both_run(first: exec.DispatchOp, second: exec.DispatchOp) -> bool:
    pairs = ((one, other) for one in first.when.data for other in second.when.data if one[0] == other[0])
    return all(max(one[1], other[1]) <= min(one[2], other[2]) for one, other in pairs)


def predecessors(dispatches: Iterable[exec.DispatchOp]) -> Dependencies:
    """A read waits for the writes of its buffer; a write also waits for the reads. A view counts as its root."""
    waits_for = {}
    readers, writers = (defaultdict[SSAValue, list[exec.DispatchOp]](list) for _ in range(2))
    for dispatch in dispatches:
        reads, writes = ([exec.root_of(buffer)[0] for buffer in side] for side in (dispatch.reads, dispatch.writes))
        earlier = chain(*(writers[root] for root in reads + writes), *(readers[root] for root in writes))
        waits_for[dispatch] = [other for other in earlier if can_both_run(dispatch, other)]
        for roots, users in ((reads, readers), (writes, writers)):
            for root in roots:
                users[root].append(dispatch)
    return waits_for


def streams_weights(dispatch: exec.DispatchOp) -> bool:
    return any(layout_of(buffer).panels for buffer in dispatch.reads)


def earliest_phases(waits_for: Dependencies) -> dict[exec.DispatchOp, int]:
    """The reader of what a prefetch asks for stays behind all that came before it."""
    phase_of, prefetches = dict[exec.DispatchOp, int](), dict[SSAValue, exec.DispatchOp]()
    for dispatch, earlier in waits_for.items():
        phase = max((phase_of[other] + 1 for other in earlier), default=0)
        if not dispatch.writes:
            prefetches |= dict.fromkeys(dispatch.reads[-1:], dispatch)
        elif any(set(prefetches[each].reads) <= set(dispatch.reads) for each in dispatch.reads if each in prefetches):
            phase = max([phase, *(late for other, late in phase_of.items() if can_both_run(dispatch, other))])
        phase_of[dispatch] = phase
    return phase_of


def hide_latencies(phase_of: dict[exec.DispatchOp, int], waits_for: Dependencies) -> None:
    """Delay each dispatch with slack to the first phase that streams weights, if its readers allow."""
    streaming, deadlines = defaultdict[int, list[exec.DispatchOp]](list), dict[exec.DispatchOp, int]()
    for dispatch in filter(streams_weights, phase_of):
        streaming[phase_of[dispatch]].append(dispatch)
    for dispatch, earlier in reversed(waits_for.items()):
        slack = range(phase_of[dispatch], deadlines.get(dispatch, 0))
        hiding = (phase for phase in slack if any(can_both_run(dispatch, other) for other in streaming[phase]))
        phase_of[dispatch] = next(hiding, phase_of[dispatch])
        for other in earlier:
            deadlines[other] = min(deadlines.get(other, phase_of[dispatch]), phase_of[dispatch])


def critical_paths(waits_for: Dependencies) -> dict[exec.DispatchOp, int]:
    """The length of the longest chain of dispatches that waits for each."""
    lengths = dict.fromkeys(waits_for, 0)
    for dispatch, earlier in reversed(waits_for.items()):
        for other in earlier:
            lengths[other] = max(lengths[other], lengths[dispatch] + 1)
    return lengths


def phases_of(dispatches: Iterable[exec.DispatchOp], urgent_first: bool) -> list[list[exec.DispatchOp]]:
    waits_for = predecessors(dispatches)
    hide_latencies(phase_of := earliest_phases(waits_for), waits_for)
    urgency = critical_paths(waits_for) if urgent_first else {}
    phases = defaultdict[int, list[exec.DispatchOp]](list)
    for dispatch in sorted(phase_of, key=lambda dispatch: -urgency.get(dispatch, 0)):
        phases[phase_of[dispatch]].append(dispatch)
    return [phases[phase] for phase in sorted(phases)]


def hazards_are_visible(op: Operation) -> bool:
    """Planned buffers may share memory, and an unknown op may touch any."""
    if exec.is_scratch(op):
        return op.offset is None
    return isinstance(op, exec.MemoryOp | exec.ViewOp | exec.DispatchOp | exec.BarrierOp)


def overlap(body: Block, urgent_first: bool) -> None:
    moved = set[Operation]()

    def move_to_end(op: Operation) -> None:
        """Buffers come along, so that each is defined just before its first use."""
        for owner in (operand.owner for operand in operands_of(op)):
            if isinstance(owner, Operation) and owner not in moved:
                move_to_end(owner)
        body.add_op(body.detach_op(op))
        moved.add(op)

    ops = ops_of(body)
    for phase in phases_of((op for op in ops if isinstance(op, exec.DispatchOp)), urgent_first):
        for dispatch in phase:
            move_to_end(dispatch)
        body.add_op(exec.BarrierOp.of(None))
    for op in ops:
        if isinstance(op, exec.BarrierOp):
            body.erase_op(op)
        elif op not in moved:
            move_to_end(op)


@dataclass(frozen=True)
class OverlapDispatches(ModulePass):
    name = "overlap-dispatches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in op.ops:
            if isinstance(program, exec.ProgramOp) and all(map(hazards_are_visible, program.body.block.ops)):
                overlap(program.body.block, target_of(op).runs_task_ranges)
