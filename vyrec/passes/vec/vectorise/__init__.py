"""Lay each block over the target's vectors, and turn formats and layouts into addresses and bit operations."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec
from vyrec.dialects.buffer import ALIGNMENT
from vyrec.dialects.diagnostics import in_symbol
from vyrec.dialects.exec.sizes import all_dispatches
from vyrec.dialects.traversal import children
from vyrec.passes.target import target_of
from vyrec.passes.vec.vectorise.blocks import KernelLowering


def alignments_of(module: ModuleOp) -> dict[str, list[int]]:
    """For each kernel, what the address of each of its buffers is a multiple of in every dispatch."""
    known: dict[str, list[int]] = {}
    for op in all_dispatches(module):
        alignments = known.setdefault(op.callee.data, [ALIGNMENT] * len(op.operands))
        for number, (root, offset) in enumerate(map(exec.root_of, op.operands)):
            start = root.owner.offset if isinstance(root.owner, exec.MemoryOp) else None
            alignments[number] = math.gcd(alignments[number], offset + (start.data if start else 0))
    return known


@dataclass(frozen=True)
class Vectorise(ModulePass):
    name = "vectorise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, known = target_of(op), alignments_of(op)
        for kernel in children(op, exec.KernelOp):
            alignments = known.get(kernel.sym_name.data, [0] * len(kernel.body.block.args))
            with in_symbol(kernel.sym_name.data):
                Rewriter.replace_op(kernel, KernelLowering(kernel, target, alignments).function())
