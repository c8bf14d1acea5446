"""Replace the op in each kernel with its algorithm, on blocks of the sizes that the kernel's schedule gives."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec, loop
from vyrec.dialects.origins import inherit
from vyrec.errors import CompileError
from vyrec.kernels import KERNELS
from vyrec.kernels.language import Kernel, Ref


def tiled(kernel: exec.KernelOp) -> exec.KernelOp:
    work, old = kernel.work, kernel.body.block
    if type(work) not in KERNELS:
        raise CompileError(f"{work.name} has no kernel; decompose it first")
    if kernel.schedule is None:
        raise CompileError("the kernel has no schedule; run choose-schedule first")
    k, refs = Kernel(Block(arg_types=old.arg_types), kernel.schedule.data), {}
    for name, buffer in kernel.buffers().items():
        argument = k.root.args[old.args.index(buffer)]
        refs[name], argument.name_hint = Ref(k, argument), name
    KERNELS[type(work)](k, work, **refs)
    return inherit(exec.KernelOp.of(None, sym_name=kernel.sym_name, body=k.root), kernel)


@dataclass(frozen=True)
class Tile(ModulePass):
    name = "tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in [kernel for kernel in op.ops if isinstance(kernel, exec.KernelOp)]:
            if not isinstance(kernel.body.block.last_op, loop.GridOp):
                try:
                    Rewriter.replace_op(kernel, tiled(kernel))
                except CompileError as error:
                    raise CompileError(f"@{kernel.sym_name.data}: {error}") from None
