"""Replace the ops in each kernel with their joined algorithms, on blocks of the sizes that its schedule gives."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec
from vyrec.dialects.diagnostics import in_symbol
from vyrec.dialects.locations import inherit
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError
from vyrec.kernels.composition import Composition
from vyrec.kernels.language import Kernel, Ref


def tiled(kernel: exec.KernelOp) -> exec.KernelOp:
    root, old = kernel.root, kernel.body.block
    if kernel.schedule is None:
        raise CompileError("the kernel has no schedule; run choose-schedule first")
    k = Kernel(Block(arg_types=old.arg_types), kernel.schedule.data)
    for name, buffer in kernel.buffers().items():
        k.root.args[old.args.index(buffer)].name_hint = name
    Composition(k, {theirs: Ref(k, own) for theirs, own in zip(old.args, k.root.args, strict=True)}).emit(root)
    new = inherit(exec.KernelOp.of(None, sym_name=kernel.sym_name, body=k.root), kernel)
    if summary := exec.summary_of(kernel):
        new.attributes[exec.SUMMARY] = exec.Summary(summary)
    return new


@dataclass(frozen=True)
class Tile(ModulePass):
    name = "tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in children(op, exec.KernelOp):
            if kernel.grid is None:
                with in_symbol(kernel.sym_name.data):
                    Rewriter.replace_op(kernel, tiled(kernel))
