"""Lay each block over the target's vectors, and turn formats and layouts into addresses and bit operations."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec
from vyrec.dialects.buffer import aligned
from vyrec.dialects.module import setting
from vyrec.errors import CompileError
from vyrec.passes.target import target_of
from vyrec.passes.vec.vectorise.blocks import KernelLowering
from vyrec.targets import from_text


def alignments_of(module: ModuleOp) -> dict[str, list[int]]:
    """For each kernel, what the address of each of its buffers is a multiple of in every dispatch."""
    known: dict[str, list[int]] = {}
    programs = (program for program in module.ops if isinstance(program, exec.ProgramOp))
    for op in (op for program in programs for op in program.body.block.ops if isinstance(op, exec.DispatchOp)):
        alignments = known.setdefault(op.callee.data, [aligned(1)] * len(op.operands))
        for number, (root, offset) in enumerate(map(exec.root_of, op.operands)):
            start = root.owner.offset if isinstance(root.owner, exec.MemoryOp) else None
            alignments[number] = math.gcd(alignments[number], offset + (start.data if start else 0))
    return known


@dataclass(frozen=True)
class Vectorise(ModulePass):
    name = "vectorise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, known = target_of(op), alignments_of(op)
        for kernel in [kernel for kernel in op.ops if isinstance(kernel, exec.KernelOp)]:
            alignments = known.get(kernel.sym_name.data, [0] * len(kernel.body.block.args))
            try:
                Rewriter.replace_op(kernel, KernelLowering(kernel, target, alignments).function())
            except CompileError as error:
                raise CompileError(f"@{kernel.sym_name.data}: {error}") from None
