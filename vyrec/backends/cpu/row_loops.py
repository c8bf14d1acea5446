"""The loops of a task over blocks of rows, which all meet the same weights."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from vyrec.dialects import alu, exec, loop
from vyrec.dialects.block import index
from vyrec.dialects.traversal import children

Readers = list[tuple[scf.ForOp, loop.DotOp]]
"""Products that read the same columns of weights, in order, each with its loop."""


class Task:
    """A grid's body, whose values can be computed again before its loops."""

    def __init__(self, grid: loop.GridOp, first: Operation) -> None:
        body, self.first, self.early = grid.body.block, first, dict[Hashable, SSAValue]()
        ops = list(body.ops)
        self.late = {op for later in ops[ops.index(first) :] for op in later.walk()}

    def formula(self, value: SSAValue) -> Hashable | None:
        """Equal for values that are computed alike. None for one that a loop or a load has to give."""
        op = value.op if isinstance(value, OpResult) else value.owner.parent_op()
        if op not in self.late:
            return value
        if not (isinstance(value, OpResult) and op.has_trait(Pure)):
            return None
        operands = tuple(map(self.formula, op.operands))
        return None if None in operands else (type(op), value.type, tuple(op.properties.items()), operands)

    def put(self, op: Operation) -> SSAValue:
        Rewriter.insert_op(op, InsertPoint.before(self.first))
        return op.results[0]

    def hoisted(self, value: SSAValue) -> SSAValue:
        if (formula := self.formula(value)) is value or not isinstance(value, OpResult):
            return value
        if formula not in self.early:
            self.early[formula] = self.put(value.op.clone({old: self.hoisted(old) for old in value.op.operands}))
        return self.early[formula]

    def iterations(self, rows: scf.ForOp) -> SSAValue:
        return self.put(alu.SubOp.of(index, self.hoisted(rows.ub), self.hoisted(rows.lb)))


def tasks_with(module: ModuleOp, is_wanted: Callable[[loop.DotOp], bool]) -> Iterator[tuple[Task, list[Readers]]]:
    """Of the wanted products, those whose columns and whose loop's bounds are known before the first such loop."""
    for grid in filter(None, (kernel.grid for kernel in children(module, exec.KernelOp))):
        loops = children(grid, scf.ForOp)
        dots = [(rows, op) for rows in loops for op in children(rows, loop.DotOp)]
        if not (dots := [(rows, dot) for rows, dot in dots if is_wanted(dot)]):
            continue
        task, alike = Task(grid, dots[0][0]), defaultdict[Hashable, Readers](list)
        for rows, dot in dots:
            read = tuple(map(task.formula, filter(None, (dot.b, *dot.b_indices, dot.limit))))
            if None not in (*read, task.formula(rows.lb), task.formula(rows.ub)):
                alike[read].append((rows, dot))
        yield task, list(alike.values())
