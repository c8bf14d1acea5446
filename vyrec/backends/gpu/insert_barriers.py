"""On a GPU, make a workgroup wait wherever it turns from writing some shared memory to reading it, or back."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import vec
from vyrec.dialects.rules.barriers import separate
from vyrec.dialects.traversal import children
from vyrec.passes.backend import BackendPass


def insert_before(op: Operation) -> None:
    Rewriter.insert_op(vec.SystemOp.of(None, kind="barrier"), InsertPoint.before(op))


@dataclass(frozen=True)
class InsertBarriers(BackendPass):
    name = "insert-barriers"
    is_required = True

    def rewrite(self, module: ModuleOp) -> None:
        for function in children(module, vec.FunctionOp):
            separate(function.body.block, set(), insert_before)
