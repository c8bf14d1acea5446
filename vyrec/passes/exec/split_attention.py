"""With few tokens and long histories, compute attention in parts, so that there are tasks enough for the device.

On a CPU, the kernel for many tokens then goes through the same parts by itself, so that a token's bits stay the same.
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.syntax import Int, Items
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.sites import FEW_ROWS, LARGEST_SIZE, Site, erase_unused_kernels, narrowed, sites
from vyrec.passes.target import target_of
from vyrec.targets import Cpu

SHORT_PAGES = 2
"""Up to here, a GPU's task walks the pages sooner than another phase could start."""
TASKS_A_TOKEN, HEADS_A_TASK, FEWEST_PARTS = 128, 16, 4
CPU_HEADS_A_TASK, CPU_MOST_PARTS, CPU_RUN = 8, 32, 4
"""A run of pages is long enough that joining costs about a hundredth of it."""


def count_parts(work: nn.AttentionOp, heads_a_task: int) -> int:
    heads, key_heads = nn.shape_of(work.result)[1], nn.shape_of(work.keys)[1]
    return max(TASKS_A_TOKEN // (key_heads * math.ceil(heads // key_heads / heads_a_task)), FEWEST_PARTS)


def split_for_gpu(site: Site[nn.AttentionOp], library: KernelLibrary) -> None:
    when, tokens = site.dispatch.when, nn.shape_of(site.work.result)[0]
    entries = layout_of(site.reads["pages"]).shape[0]
    few = any(name == tokens and most <= FEW_ROWS for name, _, most in when.data)
    short, long = narrowed(when, entries, 1, SHORT_PAGES), narrowed(when, entries, SHORT_PAGES + 1, LARGEST_SIZE)
    if few and isinstance(entries, str) and short and long:
        add_parts(site, library, count_parts(site.work, HEADS_A_TASK), 1, long)
        site.dispatch.when = short


def split_for_cpu(site: Site[nn.AttentionOp], library: KernelLibrary) -> None:
    if isinstance(tokens := nn.shape_of(site.work.result)[0], str) and not site.dispatch.when.data:
        parts = min(count_parts(site.work, CPU_HEADS_A_TASK), CPU_MOST_PARTS)
        add_parts(site, library, parts, CPU_RUN, Items(((tokens, 1, FEW_ROWS),)))
        site.dispatch.when = Items(((tokens, FEW_ROWS + 1, LARGEST_SIZE),))
        site.replace(library, site.work.settings() | {"parts": Int(parts), "run": Int(CPU_RUN)}, site.reads)


def add_parts(site: Site[nn.AttentionOp], library: KernelLibrary, parts: int, run: int, when: Items) -> None:
    dispatch, reads, result = site.dispatch, site.reads, site.writes["result"]
    (tokens, heads, width), runs = layout_of(result).shape, {"run": Int(run)}

    def scratch(*shape: int) -> SSAValue:
        alloc = exec.AllocOp.of(Buffer.of(nn.Tensor.of([FEW_ROWS, heads, *shape])))
        view = exec.ViewOp.of(Buffer.of(nn.Tensor.of([tokens, heads, *shape])), alloc.result)
        Rewriter.insert_op([alloc, view], InsertPoint.before(dispatch))
        return view.result

    partial = {"parts": scratch(parts, width), "softmax": scratch(2, parts)}
    first = library.dispatch(
        nn.AttentionPartsOp, {"scale": site.work.scale} | runs, reads, list(partial.values()), dispatch
    )
    second = library.dispatch(nn.JoinPartsOp, runs, partial | {"positions": reads["positions"]}, [result], dispatch)
    first.when = second.when = when
    Rewriter.insert_op([first, exec.BarrierOp.of(None), second], InsertPoint.after(dispatch))


@dataclass(frozen=True)
class SplitAttention(ModulePass):
    name = "split-attention"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        split = split_for_cpu if isinstance(target_of(op), Cpu) else split_for_gpu
        library, found = KernelLibrary(op), list(sites(op, nn.AttentionOp))
        for site in found:
            if site.work.pages is not None and site.work.parts.data == 1:
                split(site, library)
        op.body.block.add_ops(library.unplaced())
        erase_unused_kernels(op, {site.dispatch.callee.data for site in found})
