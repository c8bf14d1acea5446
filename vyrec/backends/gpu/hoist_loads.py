"""On a GPU, start loads from device memory before the barriers above them, so that other work hides their latency."""

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult
from xdsl.traits import Pure

from vyrec.backends.gpu.accesses import is_barrier, is_device_load, is_device_store
from vyrec.dialects import vec
from vyrec.dialects.shortcuts import operands_of, ops_inside, ops_of
from vyrec.dialects.traversal import children
from vyrec.passes.backend import BackendPass

CROSSED_IN_LOOPS, CROSSED_ELSEWHERE = 6, 2
"""Barriers. Further up, loads would hold too many registers, or delay the first ones that a task waits for."""


def hoist(block: Block) -> None:
    """Barriers cut a block into stretches. A load goes to the head of an earlier one, with the ops that it needs."""
    ops, place = ops_of(block), dict[Operation, tuple[int, bool]]()
    """An op's stretch, and whether it stays behind the head."""
    stretch = earliest = 0
    crossed = CROSSED_IN_LOOPS if isinstance(block.parent_op(), scf.ForOp) else CROSSED_ELSEWHERE

    def collect(op: Operation, goal: tuple[int, bool], found: set[Operation]) -> bool:
        found.add(op)
        owners = (operand.op for operand in operands_of(op) if isinstance(operand, OpResult))
        later = (owner for owner in owners if place.get(owner, goal) > goal and owner not in found)
        return (op.has_trait(Pure) or is_device_load(op)) and all(collect(owner, goal, found) for owner in later)

    for op in ops:
        place[op] = stretch, True
        if is_barrier(op):
            stretch += 1
        elif is_device_load(op):
            goal, found = (max(stretch - crossed, earliest), False), set[Operation]()
            if goal[0] < stretch and collect(op, goal, found):
                place |= dict.fromkeys(found, goal)
        elif op.regions or is_device_store(op):  # A store, a loop or a branch, which no load may cross.
            earliest = stretch = stretch + 1
    if (order := sorted(ops, key=place.__getitem__)) != ops:
        block.add_ops([block.detach_op(op) for op in order])


@dataclass(frozen=True)
class HoistLoads(BackendPass):
    name = "hoist-loads"

    def rewrite(self, module: ModuleOp) -> None:
        for function in children(module, vec.FunctionOp):
            for region in [region for inner in (function, *ops_inside(function)) for region in inner.regions]:
                for block in region.blocks:
                    hoist(block)
