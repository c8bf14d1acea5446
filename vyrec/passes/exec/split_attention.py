"""Split-KV attention, as in flash decoding: in a small batch, split long contexts to give the device tasks enough.

On a batch-invariant target, the kernel for large batches goes through the same splits by itself, to get the same bits.
"""

from collections.abc import Container
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.syntax import Int, Items
from vyrec.passes.backend import KvSplits, schedules_of
from vyrec.passes.exec.erasing import erase_unused_kernels
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.predicates import LARGEST_SIZE, narrowed
from vyrec.passes.exec.sites import DispatchSite, sites
from vyrec.targets.gpu import SMALL_BATCH

MOST_SPLIT_TOKENS = 16
"""On a batch-invariant target. More make tasks enough by themselves."""
Site = DispatchSite[nn.AttentionOp]
Maps = Container[exec.DispatchOp]
"""The dispatches of `nn.map`."""


def split_long_contexts(site: Site, library: KernelLibrary, splits: KvSplits, maps: Maps) -> None:
    when, tokens = site.dispatch.when, nn.shape_of(site.op.result)[0]
    entries = layout_of(site.reads["pages"]).shape[0]
    is_small_batch = any(name == tokens and most <= SMALL_BATCH for name, _, most in when.data)
    short = narrowed(when, entries, 1, splits.least_pages - 1)
    long = narrowed(when, entries, splits.least_pages, LARGEST_SIZE)
    if is_small_batch and isinstance(entries, str) and short and long:
        add_splits(site, library, splits.count, splits.pages_at_once, long, maps)
        restrict(site, short, maps)


def split_all_contexts(site: Site, library: KernelLibrary, splits: KvSplits, maps: Maps) -> None:
    if isinstance(tokens := nn.shape_of(site.op.result)[0], str) and not site.dispatch.when.data:
        parts, run = splits.count, splits.pages_at_once
        small, large = Items(((tokens, 1, MOST_SPLIT_TOKENS),)), Items(((tokens, MOST_SPLIT_TOKENS + 1, LARGEST_SIZE),))
        add_splits(site, library, parts, run, small, maps)
        restrict(site, large, maps)
        site.replace(library, site.op.settings() | {"parts": Int(parts), "run": Int(run)}, site.reads)


def add_splits(site: Site, library: KernelLibrary, parts: int, run: int, when: Items, maps: Maps) -> None:
    """They run `when`. `restrict` must then leave the site's own dispatch the other cases."""
    dispatch, reads, result = site.dispatch, site.reads, site.writes["result"]
    (tokens, heads, width), runs = layout_of(result).shape, {"run": Int(run)}
    most = next(most for name, _, most in when.data if name == tokens)

    def scratch(*shape: int) -> SSAValue:
        alloc = exec.AllocOp.of(Buffer.of(nn.Tensor.of([most, heads, *shape])))
        view = exec.ViewOp.of(Buffer.of(nn.Tensor.of([tokens, heads, *shape])), alloc.result)
        Rewriter.insert_op([alloc, view], InsertPoint.before(dispatch))
        return view.result

    partial = {"parts": scratch(parts, width), "softmax": scratch(2, parts)}
    settings = {name: value for name, value in site.op.settings().items() if name in ("scale", "window")} | runs
    first = library.dispatch(nn.AttentionSplitsOp, settings, reads, list(partial.values()), dispatch)
    merged = own_result(site, when, maps)
    second = library.dispatch(nn.MergeSplitsOp, runs, partial | {"positions": reads["positions"]}, [merged], dispatch)
    first.when = second.when = when
    Rewriter.insert_op([first, exec.BarrierOp.of(None), second], InsertPoint.after(dispatch))


def gate_of(site: Site, maps: Maps) -> exec.DispatchOp | None:
    """The `nn.map` that alone reads its result."""
    result, dispatch = site.writes["result"], site.dispatch
    reader, *others = [use.operation for use in result.uses if use.operation is not dispatch] or [None]
    is_gate = isinstance(reader, exec.DispatchOp) and reader in maps and not others and reader.when == dispatch.when
    return reader if is_gate and isinstance(reader, exec.DispatchOp) and exec.is_scratch(result.owner) else None


def own_result(site: Site, when: Items, maps: Maps) -> SSAValue:
    """The buffer for another way of attending. Each has its own before an output gate, so that this can be fused."""
    result, gate = site.writes["result"], gate_of(site, maps)
    if gate is None or not isinstance(result.owner, exec.AllocOp):
        return result
    Rewriter.insert_op(alloc := result.owner.clone(), InsertPoint.after(result.owner))
    twin = gate.clone_without_regions({result: alloc.result})
    twin.when = when
    Rewriter.insert_op(twin, InsertPoint.after(gate))
    return alloc.result


def restrict(site: Site, when: Items, maps: Maps) -> None:
    for dispatch in filter(None, (gate_of(site, maps), site.dispatch)):
        dispatch.when = when


@dataclass(frozen=True)
class SplitAttention(ModulePass):
    name = "split-attention"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        schedules = schedules_of(op)
        split = split_all_contexts if schedules.target.is_batch_invariant else split_long_contexts
        library, found = KernelLibrary(op), list(sites(op, nn.AttentionOp))
        maps = {site.dispatch for site in sites(op, nn.MapOp)}
        for site in found:
            if site.op.pages is not None and site.op.parts.data == 1:
                splits = schedules.kv_splits(site.op)
                if (count := int(min(splits.count, site.op.most_splits(splits.pages_at_once)))) > 1:
                    split(site, library, replace(splits, count=count), maps)
        op.body.block.add_ops(library.unplaced())
        erase_unused_kernels(op, {site.dispatch.callee.data for site in found})
