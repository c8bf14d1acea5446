"""On a GPU, software-pipeline loops with barriers: each iteration loads the next one's data while it works.

Merely placing a load early is not enough: drivers move its first use up beside it, but never across iterations.
"""

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from vyrec.backends.gpu.accesses import is_barrier, is_device_load, is_device_store
from vyrec.dialects import alu
from vyrec.dialects.shortcuts import ops_of
from vyrec.dialects.traversal import descendants
from vyrec.passes.backend import BackendPass


def can_rotate(loop: scf.ForOp) -> bool:
    """The first iteration's loads will stand before the loop, so it must be sure to run."""
    start, end, step = (b.owner.value.data if isinstance(b.owner, alu.ConstantOp) else None for b in loop.operands[:3])
    ops = ops_of(loop.body.block)
    only_reads = not any(op.regions or is_device_store(op) for op in ops)
    waits = any(map(is_barrier, ops))
    return start is not None and end is not None and start < end and step == 1 and only_reads and waits


def follows_counter(value: SSAValue, body: Block) -> bool:
    """Whether arithmetic alone gives it, from the counter and from values outside the loop."""
    if not isinstance(value, OpResult):
        return value.owner is not body or value is body.args[0]
    return value.op.parent is not body or (
        value.op.has_trait(Pure) and all(follows_counter(operand, body) for operand in value.op.operands)
    )


def repeat(op: Operation, body: Block, known: dict[SSAValue, SSAValue], place: InsertPoint) -> Operation:
    """A copy of `op`, and of what it needs from `body`, for the counter that `known` gives."""
    for operand in op.operands:
        if operand not in known and isinstance(operand, OpResult) and operand.op.parent is body:
            repeat(operand.op, body, known, place)
    Rewriter.insert_op(copy := op.clone(known), place)
    return copy


def rotate(loop: scf.ForOp) -> None:
    body, type = loop.body.block, loop.lb.type
    counter, ops = body.args[0], list(body.ops)
    loads = [op for op in ops if is_device_load(op) and all(follows_counter(v, body) for v in op.operands)]
    order = {op: number for number, op in enumerate(ops)}
    # Each starts when the value that it replaces has been used, so that both fit one register.
    last_uses = {load: max((order[use.operation] for v in load.results for use in v.uses), default=0) for load in loads}
    if not loads or max(last_uses.values()) == len(ops) - 1:
        return
    # One that is in use after the last barrier starts there, in registers of its own.
    last_barrier = max(number for number, op in enumerate(ops) if is_barrier(op))
    last_uses = {load: min(number, last_barrier) for load, number in last_uses.items()}
    following = alu.AddOp.of(type, counter, loop.step)
    last = alu.SubOp.of(type, loop.ub, loop.step)
    ahead = alu.MinOp.of(type, following.result, last.result)
    Rewriter.insert_op([following, last, ahead], InsertPoint.at_start(body))

    first_iteration, next_iteration = (dict[SSAValue, SSAValue]({counter: at}) for at in (loop.lb, ahead.result))
    initial, passed = list[SSAValue](), list[SSAValue]()
    for load in sorted(loads, key=last_uses.__getitem__):
        initial += repeat(load, body, first_iteration, InsertPoint.before(loop)).results
        passed += repeat(load, body, next_iteration, InsertPoint.before(ops[last_uses[load] + 1])).results
    for load in sorted(loads, key=last_uses.__getitem__):
        Rewriter.replace_op(load, [], [body.insert_arg(result.type, len(body.args)) for result in load.results])
    Rewriter.replace_op(ops[-1], scf.YieldOp(*ops[-1].operands, *passed))
    rotated = scf.ForOp(loop.lb, loop.ub, loop.step, [*loop.iter_args, *initial], loop.detach_region(loop.body))
    Rewriter.replace_op(loop, rotated, rotated.results[: len(loop.results)])


@dataclass(frozen=True)
class PipelineLoads(BackendPass):
    name = "pipeline-loads"

    def rewrite(self, module: ModuleOp) -> None:
        for loop in [loop for loop in descendants(module, scf.ForOp) if can_rotate(loop)]:
            rotate(loop)
