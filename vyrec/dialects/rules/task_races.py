"""The tasks of one dispatch run at the same time, so none may write what another reads or writes."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.dialects import alu, exec, loop, nn
from vyrec.dialects.exec.sizes import dispatches_of
from vyrec.dialects.module import symbols
from vyrec.dialects.shortcuts import operands_of, ops_of
from vyrec.dialects.violation import Violation, name_of


def shared_arguments(kernel: exec.KernelOp) -> Iterator[int]:
    """Those of an untiled kernel of which a task reads other elements than it writes."""
    for op in (op for op in kernel.ops if isinstance(op, nn.NnOp)):
        gathered = [name for name, access in op.accesses().items() if isinstance(access, nn.Gathered)]
        operands = (op.x, *op.matrices()) if isinstance(op, nn.ProductOp) else map(op.named_operands().get, gathered)
        for read in (operand.owner for operand in operands if isinstance(operand, SSAValue)):
            if isinstance(read, exec.ReadOp) and read.buffer in kernel.body.block.args:
                yield kernel.body.block.args.index(read.buffer)


def verify_in_place(op: exec.DispatchOp, kernel: exec.KernelOp) -> None:
    written = set(map(exec.root_of, op.writes))
    if written.intersection(map(exec.root_of, op.reads)):
        for buffer in (op.operands[number] for number in shared_arguments(kernel)):
            if exec.root_of(buffer) in written:
                raise Violation(op, f"@{op.callee.data} cannot update {name_of(buffer)} in place: its tasks would race")


def is_one(count: SSAValue) -> bool:
    return isinstance(count.owner, alu.ConstantOp) and count.owner.value.data == 1


def verify_stores(grid: loop.GridOp, kernel: exec.KernelOp) -> None:
    """Refuse a store of each task's own value to one place. Inside a region, it might run in only one of them."""
    counters = zip(grid.body.block.args, grid.counts, strict=True)
    own, unknown = set[SSAValue](counter for counter, count in counters if not is_one(count)), set[SSAValue]()
    for op in ops_of(grid.body.block):
        operands = operands_of(op)
        if isinstance(op, loop.StoreOp) and op.buffer in kernel.body.block.args:
            place = operands[1:]
            if op.value in own and own.isdisjoint(place) and unknown.isdisjoint(place):
                raise Violation(op, f"the tasks race: all store to the same elements of {name_of(op.buffer)}")
        elif op.regions or isinstance(op, loop.LocalOp) or not unknown.isdisjoint(operands):
            unknown.update(op.results)
        elif not own.isdisjoint(operands):
            own.update(op.results)


def verify_task_races(module: ModuleOp) -> None:
    known = symbols(module)
    for holder in known.values():
        if isinstance(holder, exec.KernelOp) and (grid := holder.grid):
            verify_stores(grid, holder)
        elif isinstance(holder, exec.ProgramOp):
            for op in dispatches_of(holder):
                if not op.host_rows.data and isinstance(kernel := known[op.callee.data], exec.KernelOp):
                    verify_in_place(op, kernel)
