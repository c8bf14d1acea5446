"""On a GPU, make a workgroup wait wherever it turns from writing some scratch memory to reading it, or back."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import MemoryWriteEffect

from vyrec.dialects import vec
from vyrec.dialects.shortcuts import ops_inside, ops_of
from vyrec.passes.backend import BackendPass

Accesses = set[tuple[SSAValue, bool]]
"""Locals, and whether they are written."""


def accesses(op: Operation) -> Accesses:
    ops = (inner for inner in (op, *ops_inside(op)) if isinstance(inner, vec.AccessOp))
    return {(op.base, op.has_trait(MemoryWriteEffect)) for op in ops if isinstance(op.base.owner, vec.LocalOp)}


def conflict(earlier: Accesses, later: Accesses) -> bool:
    return any((local, not writes) in earlier for local, writes in later)


def separate(block: Block, pending: Accesses) -> Accesses:
    """Add barriers to a block that starts with `pending` accesses, and give those that it ends with."""
    for op in ops_of(block):
        if not op.regions and not isinstance(op, vec.AccessOp | vec.SystemOp):
            continue
        own = accesses(op)
        if isinstance(op, vec.SystemOp) and op.kind.data == "barrier":
            pending = set()
        elif conflict(own, own):
            # A body may be skipped, and may follow its own last iteration.
            for region in op.regions:
                pending = pending | separate(region.block, pending | separate(region.block, pending))
        else:
            # A region with no conflict inside stays whole: subgroups may take it differently.
            if conflict(pending, own):
                block.insert_op_before(vec.SystemOp.of(None, kind="barrier"), op)
                pending = set()
            pending = pending | own
    return pending


@dataclass(frozen=True)
class InsertBarriers(BackendPass):
    name = "insert-barriers"
    is_required = True

    def rewrite(self, module: ModuleOp) -> None:
        for function in [op for op in module.ops if isinstance(op, vec.FunctionOp)]:
            separate(function.body.block, set())
