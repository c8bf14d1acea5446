"""Pick the rows that want logits as early as possible, so that only they pass through the last layer's MLP."""

from collections.abc import Container
from dataclasses import dataclass
from typing import TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.passes.patterns import rewrite_graphs


def is_row_wise(op: nn.NnOp, tokens: str) -> bool:
    """Whether it gives the same rows when those of the other tokens are left out of its operands."""
    accesses = op.accesses()
    for name, operand in op.named_operands().items():
        if operand is None:
            continue
        if not isinstance(operand, SSAValue):
            return False
        allowed = nn.SameRow if nn.shape_of(operand)[0] == tokens else nn.AllRows | nn.Gathered
        if not isinstance(accesses.get(name, nn.AllRows()), allowed):
            return False
    return len(op.results) == 1


def can_take_rows(value: SSAValue) -> bool:
    return len(nn.shape_of(value)) == 2 and not nn.format_of(value).is_integer


def could_fuse(values: Container[SSAValue], readers: list[nn.NnOp]) -> bool:
    return any(op.named_operands()[name] in values for op in readers for name in op.block_operands())


def takes_same_rows(op: Operation | None, take: nn.TakeRowsOp) -> TypeGuard[nn.TakeRowsOp]:
    return isinstance(op, nn.TakeRowsOp) and (op.rows, op.back) == (take.rows, take.back)


def takes_beside(take: nn.TakeRowsOp) -> list[nn.TakeRowsOp]:
    """With those just before it that take the same rows, in order. A head may read several values."""
    earlier = take.prev_op
    return [*takes_beside(earlier), take] if takes_same_rows(earlier, take) else [take]


def row_wise_tail(takes: list[nn.TakeRowsOp]) -> tuple[list[SSAValue], list[nn.NnOp]]:
    """The longest run of row-wise ops that feeds only `takes` and gets its rows from as few values, and those values.

    Going further would need more of `nn.take_rows`, or would part an add from its matmul.
    """
    tokens = nn.shape_of(takes[0].x)[0]
    sources, tail = dict.fromkeys(take.x for take in takes), list[nn.NnOp]()
    best, length = list(sources), 0
    op: Operation = takes[0]
    while (earlier := op.prev_op) is not None:
        op = earlier
        if not isinstance(op, nn.NnOp) or op.result not in sources or not is_row_wise(op, tokens):
            continue
        if all(use.operation in takes or use.operation in tail for use in op.result.uses):
            tail.append(op)
            del sources[op.result]
            sources |= dict.fromkeys(operand for operand in op.operands if nn.shape_of(operand)[0] == tokens)
            is_few = len(sources) == 1 or (1 < len(sources) <= len(takes) and not could_fuse(sources, tail))
            if is_few and all(map(can_take_rows, sources)):
                best, length = list(sources), len(tail)
    return best, tail[:length][::-1]


class HoistAboveTail(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.TakeRowsOp, rewriter: PatternRewriter) -> None:
        if isinstance(nn.shape_of(op.x)[0], int):
            return  # A weight could have that first size too, and would pass for rows.
        if takes_same_rows(op.next_op, op):
            return  # They move together, when the last is reached.
        sources, tail = row_wise_tail(takes := takes_beside(op))
        rounds = any(nn.format_of(take.result) is not nn.format_of(take.x) for take in takes)
        if not tail or rounds or any(nn.format_of(source).is_quantised for source in sources):
            return

        def shortened(value: SSAValue) -> nn.Tensor:
            return nn.Tensor.of([nn.shape_of(op.rows)[0], *nn.shape_of(value)[1:]], nn.format_of(value))

        taken = {source: rewriter.insert(op.but(shortened(source), x=source)).result for source in sources}
        for member in tail:
            operands = {name: taken.get(value, value) for name, value in member.named_operands().items()}
            taken[member.result] = rewriter.insert(member.but(shortened(member.result), **operands)).result
        for take in takes:
            rewriter.replace(take, [], [taken[take.x]])
        for member in reversed(tail):
            rewriter.erase(member)


@dataclass(frozen=True)
class HoistTakeRows(ModulePass):
    name = "hoist-take-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, HoistAboveTail())
