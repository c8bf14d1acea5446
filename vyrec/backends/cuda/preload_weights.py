"""Let a task start before its inputs are ready: it loads weights into registers, and only then waits for them.

Where an input says which weights those are, as the routing does, the task first waits for that one alone.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import is_not

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from vyrec.backends.cuda.fixed_arguments import dispatched_functions
from vyrec.backends.gpu.accesses import is_device_access, is_device_load, is_device_store
from vyrec.dialects import alu, matrix, simt, vec
from vyrec.dialects.shortcuts import operands_of, ops_inside, ops_of
from vyrec.dialects.traversal import following
from vyrec.passes.backend import BackendPass

MOST_REGISTERS = 80
"""Of a lane, for what it loads early."""


def needs_inputs(op: Operation, fixed: set[SSAValue]) -> bool:
    return any(
        isinstance(each, vec.CallOp)
        or (isinstance(each, simt.CopyOp) and each.source not in fixed)
        or (is_device_access(each) and each.operands[0] not in fixed and not isinstance(each, simt.PrefetchOp))
        for each in (op, *ops_inside(op))
    )


def selectors(function: vec.FunctionOp, fixed: set[SSAValue]) -> set[SSAValue]:
    """The other arguments whose contents decide which bytes of the fixed ones are read.

    One that the kernel also writes is left out, as a store must wait for every earlier reader of that memory.
    """
    accesses = (op for op in ops_inside(function) if is_device_access(op) and op.operands[0] in fixed)
    pending, seen, found = [operand for op in accesses for operand in op.operands], set[Operation](), set[SSAValue]()
    while pending:
        if isinstance(value := pending.pop(), OpResult) and value.op not in seen:
            seen.update(ops := [value.op, *ops_inside(value.op)])
            pending += (operand for op in ops for operand in op.operands)
            found.update(op.operands[0] for op in ops if is_device_load(op))
    written = {op.operands[0] for op in ops_inside(function) if is_device_store(op)}
    return found.intersection(function.body.block.args) - fixed - written


def is_task_guard(op: Operation) -> bool:
    """The branch that a workgroup without a task skips. A launch here has none such."""
    test = op.cond.owner if isinstance(op, scf.IfOp) else None
    asked = test.operands[0].owner if isinstance(test, Operation) and test.operands else None
    return isinstance(asked, vec.SystemOp) and asked.kind.data == "task"


def multiplies(op: Operation) -> bool:
    return any(isinstance(inner, vec.DotOp | matrix.FmaOp) for inner in ops_inside(op))


def hoist_prefetches(block: Block) -> None:
    """Each goes up to the last op that its address needs and that cannot come along."""
    for prefetch in [op for op in block.ops if isinstance(op, simt.PrefetchOp)]:
        moving, needed, anchor = list[Operation]([prefetch]), set(operands_of(prefetch)), None
        for op in reversed(ops_of(block)[: block.get_operation_index(prefetch)]):
            if not needed.isdisjoint(op.results):
                if not op.has_trait(Pure):
                    anchor = op
                    break
                moving.append(op)
                needed.update(operands_of(op))
        detached = [block.detach_op(op) for op in reversed(moving)]
        Rewriter.insert_op(detached, InsertPoint.after(anchor) if anchor else InsertPoint.at_start(block))


def decode_early(wait: simt.AwaitInputsOp, loaded: set[SSAValue]) -> None:
    """Moves arithmetic on what was `loaded` above the wait: all that registers have room for, or else the scales'."""
    block, later = wait.parent_block(), following(wait)
    assert block
    movable, known, unknown = dict[Operation, None](), set(loaded), set[SSAValue]()
    for op in later:
        if op.regions or not op.has_trait(Pure) or not unknown.isdisjoint(operands_of(op)):
            unknown.update(op.results)
        else:
            movable[op] = None
            known.update(op.results if not known.isdisjoint(operands_of(op)) else ())

    def needed_by(values: Iterable[SSAValue]) -> set[Operation]:
        wanted, found = set(values), set[Operation]()
        for op in reversed(movable):
            if not wanted.isdisjoint(op.results):
                found.add(op)
                wanted.update(operands_of(op))
        return found

    for moving in needed_by(known), needed_by(value for value in known if alu.is_float(value.type)):
        early = (value for value in known if value in loaded or value.owner in moving)
        if sum(any(use.operation not in moving for use in value.uses) for value in early) <= MOST_REGISTERS:
            Rewriter.insert_op([block.detach_op(op) for op in movable if op in moving], InsertPoint.before(wait))
            return


def preload(block: Block, fixed: set[SSAValue]) -> simt.AwaitInputsOp:
    hoist_prefetches(block)
    ops = ops_of(block)
    first = next((op for op in ops if needs_inputs(op, fixed)), ops[-1])
    if is_task_guard(first) and not any(needs_inputs(op, fixed) for op in ops[ops.index(first) + 1 :]):
        return preload(first.regions[0].block, fixed)
    Rewriter.insert_op(wait := simt.AwaitInputsOp.of(None), InsertPoint.before(first))
    late, room = dict.fromkeys(ops[ops.index(first) :]), MOST_REGISTERS

    def collect(op: Operation, found: dict[Operation, None]) -> bool:
        """Adds what must move with it, each op after those that it needs."""
        owners = (operand.op for operand in operands_of(op) if isinstance(operand, OpResult))
        can_move = op.has_trait(Pure) or (is_device_load(op) and op.operands[0] in fixed)
        can_move = can_move and all(owner in found or collect(owner, found) for owner in owners if owner in late)
        found[op] = None
        return can_move

    for op in list(late):
        if multiplies(op):  # That loop needs the registers.
            break
        found: dict[Operation, None] = {}
        if op in late and is_device_load(op) and len(op.results) <= room and collect(op, found):
            room -= len(op.results)
            for moved in found:
                block.insert_op_before(block.detach_op(moved), wait)
                del late[moved]
    loads = (op for op in takewhile(partial(is_not, wait), block.ops) if is_device_load(op))
    decode_early(wait, {value for op in loads for value in op.results})
    return wait


def wait_for_selectors(function: vec.FunctionOp, fixed: set[SSAValue], early: set[SSAValue]) -> None:
    """Before the first op that reads one, if that comes before the wait for all inputs."""
    outer: Operation = (wait := preload(function.body.block, fixed | early))
    readers: list[Operation] = []
    while outer is not function and outer.parent and (parent := outer.parent_op()):
        readers[:0] = (op for op in takewhile(partial(is_not, outer), outer.parent.ops) if needs_inputs(op, fixed))
        outer = parent
    if readers:
        only = [argument.index for argument in function.body.block.args if argument in early]
        Rewriter.insert_op(wait.but(only=only), InsertPoint.before(readers[0]))


@dataclass(frozen=True)
class PreloadWeights(BackendPass):
    name = "preload-weights"

    def rewrite(self, module: ModuleOp) -> None:
        for function, fixed in dispatched_functions(module):
            if not simt.awaits_inputs(function):
                wait_for_selectors(function, fixed, selectors(function, fixed))
