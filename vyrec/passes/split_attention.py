"""With few tokens and long histories, compute attention in parts, so that there are tasks enough to fill a GPU."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.passes.kernel_library import KernelLibrary
from vyrec.passes.sites import FEW_ROWS, LARGEST_SIZE, Site, narrowed, sites

SHORT_PAGES = 2
"""Up to here, a task walks the pages sooner than another phase could start."""
TASKS_A_TOKEN, HEADS_A_TASK, FEWEST_PARTS = 128, 16, 4


def split(site: Site[nn.AttentionOp], library: KernelLibrary) -> None:
    dispatch, work, reads, result = site.dispatch, site.work, site.reads, site.writes["result"]
    (tokens, heads, width), key_heads = layout_of(result).shape, nn.shape_of(work.keys)[1]
    entries = layout_of(reads["pages"]).shape[0]
    few = any(name == tokens and most <= FEW_ROWS for name, _, most in dispatch.when.data)
    short = narrowed(dispatch.when, entries, 1, SHORT_PAGES)
    long = narrowed(dispatch.when, entries, SHORT_PAGES + 1, LARGEST_SIZE)
    if not (few and isinstance(entries, str) and short and long):
        return
    parts = max(TASKS_A_TOKEN // (key_heads * math.ceil(heads // key_heads / HEADS_A_TASK)), FEWEST_PARTS)

    def scratch(*shape: int) -> SSAValue:
        alloc = exec.AllocOp.of(Buffer.of(nn.Tensor.of([FEW_ROWS, heads, *shape])))
        view = exec.ViewOp.of(Buffer.of(nn.Tensor.of([tokens, heads, *shape])), alloc.result)
        Rewriter.insert_op([alloc, view], InsertPoint.before(dispatch))
        return view.result

    partial = {"parts": scratch(parts, width), "softmax": scratch(2, parts)}
    first = library.dispatch(nn.AttentionPartsOp, work.settings(), reads, list(partial.values()), dispatch)
    second = library.dispatch(nn.JoinPartsOp, {}, partial | {"positions": reads["positions"]}, [result], dispatch)
    dispatch.when, first.when, second.when = short, long, long
    Rewriter.insert_op([first, exec.BarrierOp.of(None), second], InsertPoint.after(dispatch))


@dataclass(frozen=True)
class SplitAttention(ModulePass):
    name = "split-attention"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        library = KernelLibrary(op)
        for site in list(sites(op, nn.AttentionOp)):
            if site.work.pages is not None:
                split(site, library)
        op.body.block.add_ops(library.unplaced())
