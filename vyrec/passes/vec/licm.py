"""Move out of loops what does not change in them.

This does what xDSL's pass of the same name does, in one sweep and without asking each pure op for its effects. A
loop may run no iteration, as that of `only_if` does, so an integer division stays unless its divisor cannot be 0.
"""

from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import (
    ConditionallySpeculatable,
    IsTerminator,
    MemoryEffect,
    Pure,
    is_side_effect_free,
    is_speculatable,
)

from vyrec.dialects import alu
from vyrec.dialects.shortcuts import operands_of, ops_inside, ops_of

DIVISIONS = (alu.DivOp, alu.ExactDivOp, alu.RemOp)


@cache
def always_moves(kind: type[Operation]) -> bool | None:
    """None where that depends on the op."""
    if kind.has_trait(IsTerminator) or not kind.has_trait(ConditionallySpeculatable):
        return False
    return True if kind.get_traits_of_type(MemoryEffect) == [Pure()] else None  # type: ignore[type-abstract]


def may_trap(op: Operation) -> bool:
    if not isinstance(op, DIVISIONS) or alu.is_float(op.results[0].type):
        return False
    return not (isinstance(divisor := op.operands[1].owner, alu.ConstantOp) and divisor.value.data)


def can_move(op: Operation) -> bool:
    if may_trap(op):
        return False
    verdict = always_moves(type(op))
    return is_speculatable(op) and is_side_effect_free(op) if verdict is None else verdict


def hoist(loop: scf.ForOp, outer: Block) -> None:
    body = loop.body.block
    varying = set[SSAValue](body.args)
    for op in ops_of(body):
        is_invariant = varying.isdisjoint(operands_of(op)) and can_move(op)
        if is_invariant and all(
            varying.isdisjoint(operands_of(each)) and not may_trap(each) for each in ops_inside(op)
        ):
            outer.insert_op_before(body.detach_op(op), loop)
        else:
            varying.update(op.results)


def hoist_inside(outer: Operation) -> None:
    """Inner loops go first, so that what leaves them can leave the next too."""
    for block in (block for region in outer.regions for block in region.blocks):
        for op in ops_of(block):
            if op.regions:
                hoist_inside(op)
                if isinstance(op, scf.ForOp):
                    hoist(op, block)


@dataclass(frozen=True)
class Licm(ModulePass):
    name = "licm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hoist_inside(op)
