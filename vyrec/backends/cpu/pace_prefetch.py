"""On a CPU, spread a task's prefetches over all its blocks of rows, so that memory is read while each one computes.

Otherwise the first block waits for all of the task's weights, and the others leave the memory idle. With this the later
blocks ask for the next task's weights, each for a share that suits its height. That pays from about 7 rows to 64: in
steps that verify drafts, in small batches, and for the experts of a prompt.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.backends.cpu.row_loops import Readers, Task, tasks_with
from vyrec.dialects import alu, loop
from vyrec.dialects.block import broadcast, index
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.locations import inherit
from vyrec.dialects.syntax import Op
from vyrec.passes.backend import BackendPass


def streams_panels(dot: loop.DotOp) -> bool:
    is_shared = broadcast(dot.b_indices.types)[0] == 1
    return bool(dot.prefetch.data and layout_of(dot.b).panels and is_shared) and dot.pace is None


def before(anchor: Operation, kind: type[Op], *operands: SSAValue | int) -> SSAValue:
    """An op on indices."""

    def put(op: Op) -> SSAValue:
        Rewriter.insert_op(inherit(op, anchor), InsertPoint.before(anchor))
        return op.results[0]

    values = [put(alu.ConstantOp.of(index, value=x)) if isinstance(x, int) else x for x in operands]
    return put(kind.of(index, *values))


def pace(task: Task, readers: Readers) -> None:
    """The first block ends where the task's own weights do, and the last where the next task's first block starts."""
    top, heights = task.first, [broadcast(dot.a_indices.types)[0] for _, dot in readers]
    ends: list[SSAValue | int] = [0]
    first_height: SSAValue | int = 0
    for (rows, _), height in zip(readers, heights, strict=True):
        count = before(top, alu.MulOp, task.iterations(rows), height)
        ends.append(before(top, alu.AddOp, ends[-1], count))
        first_height = before(top, alu.MaxOp, first_height, before(top, alu.MinOp, count, height))
    per_row = before(top, alu.DivOp, loop.WHOLE_PANEL, before(top, alu.MaxOp, ends[-1], 1))
    origin = before(top, alu.SubOp, loop.WHOLE_PANEL, before(top, alu.MulOp, first_height, per_row))
    for (rows, dot), height, earlier in zip(readers, heights, ends, strict=False):
        number = before(dot, alu.SubOp, rows.body.block.args[0], rows.lb)
        done = before(dot, alu.AddOp, earlier, before(dot, alu.MulOp, number, height))
        start = before(dot, alu.AddOp, origin, before(dot, alu.MulOp, done, per_row))
        Rewriter.replace_op(dot, dot.but(ahead=start, pace=before(dot, alu.MulOp, per_row, height)))


@dataclass(frozen=True)
class PacePrefetch(BackendPass):
    name = "pace-prefetch"

    def rewrite(self, module: ModuleOp) -> None:
        for task, groups in tasks_with(module, streams_panels):
            for readers in groups:
                if any(broadcast(dot.a_indices.types)[0] > 1 for _, dot in readers):
                    pace(task, readers)
