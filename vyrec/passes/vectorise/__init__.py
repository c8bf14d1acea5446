"""Lay each block over the target's vectors, and turn formats and layouts into addresses and bit operations."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec
from vyrec.dialects.module import setting
from vyrec.errors import CompileError
from vyrec.passes.vectorise.blocks import KernelLowering
from vyrec.targets import from_text


@dataclass(frozen=True)
class Vectorise(ModulePass):
    name = "vectorise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = from_text(setting(op, "target"))
        for kernel in [kernel for kernel in op.ops if isinstance(kernel, exec.KernelOp)]:
            try:
                Rewriter.replace_op(kernel, KernelLowering(kernel, target).function())
            except CompileError as error:
                raise CompileError(f"@{kernel.sym_name.data}: {error}") from None
