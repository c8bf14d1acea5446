"""On a GPU, give few tokens with long histories a second form of attention, in parts that fill the device."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.module import setting, symbols
from vyrec.dialects.syntax import Items
from vyrec.passes.kernel_library import KernelLibrary
from vyrec.targets import Gpu, from_text

FEW_TOKENS = 16
SHORT_PAGES = 2
"""Up to here, a task walks the pages sooner than another phase could start."""
TASKS_A_TOKEN, HEADS_A_TASK, FEWEST_PARTS = 128, 16, 4


def split(dispatch: exec.DispatchOp, kernel: exec.KernelOp, work: nn.AttentionOp, library: KernelLibrary) -> None:
    arguments = kernel.body.block.args
    reads = {name: dispatch.operands[arguments.index(buffer)] for name, buffer in kernel.buffers().items()}
    result = reads.pop("result")
    (tokens, heads, width), key_heads = layout_of(result).shape, nn.shape_of(work.keys)[1]
    entries = layout_of(reads["pages"]).shape[0]
    if not isinstance(tokens, str) or not isinstance(entries, str):
        return
    parts = max(TASKS_A_TOKEN // (key_heads * math.ceil(heads // key_heads / HEADS_A_TASK)), FEWEST_PARTS)

    def scratch(*shape: int) -> SSAValue:
        alloc = exec.AllocOp.of(Buffer.of(nn.Tensor.of([FEW_TOKENS, heads, *shape])))
        view = exec.ViewOp.of(Buffer.of(nn.Tensor.of([tokens, heads, *shape])), alloc.result)
        Rewriter.insert_op([alloc, view], InsertPoint.before(dispatch))
        return view.result

    partial = {"parts": scratch(parts, width), "softmax": scratch(2, parts)}
    first = library.dispatch(nn.AttentionPartsOp, work.settings(), reads, list(partial.values()))
    second = library.dispatch(nn.JoinPartsOp, {}, partial | {"positions": reads["positions"]}, [result])
    first.when = second.when = dispatch.unless = Items(((tokens, 1, FEW_TOKENS), (entries, SHORT_PAGES + 1, 2**31 - 1)))
    Rewriter.insert_op([first, exec.BarrierOp.of(None), second], InsertPoint.after(dispatch))


@dataclass(frozen=True)
class SplitAttention(ModulePass):
    name = "split-attention"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not isinstance(from_text(setting(op, "target")), Gpu):
            return
        known, library = symbols(op), KernelLibrary(op)
        for dispatch in [dispatch for dispatch in op.walk() if isinstance(dispatch, exec.DispatchOp)]:
            kernel = known[dispatch.callee.data]
            if dispatch.when.data or dispatch.unless.data or not isinstance(kernel, exec.KernelOp):
                continue
            for work in kernel.body.block.ops:
                if isinstance(work, nn.AttentionOp) and work.pages is not None:
                    split(dispatch, kernel, work, library)
        op.body.block.add_ops(library.unplaced())
