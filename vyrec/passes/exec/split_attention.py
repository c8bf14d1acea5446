"""Split-KV attention, as in flash decoding: in a small batch, split long contexts to give the device tasks enough.

On a batch-invariant target, the kernel for large batches goes through the same splits by itself, to get the same bits.
"""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.syntax import Int, Items
from vyrec.passes.backend import KvSplits, schedules_of
from vyrec.passes.exec.attention_forms import AttentionForms, Site
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.predicates import narrowed
from vyrec.passes.exec.sites import sites
from vyrec.targets.gpu import SMALL_BATCH

MOST_SPLIT_TOKENS = 16
"""On a batch-invariant target. More make tasks enough by themselves."""


def split_long_contexts(site: Site, forms: AttentionForms, splits: KvSplits) -> None:
    when, tokens = site.dispatch.when, nn.shape_of(site.op.result)[0]
    entries = layout_of(site.reads["pages"]).shape[0]
    is_small_batch = any(name == tokens and most <= SMALL_BATCH for name, _, most in when.data)
    short = narrowed(when, entries, 1, splits.least_pages - 1)
    long = narrowed(when, entries, splits.least_pages, UNBOUNDED)
    if is_small_batch and isinstance(entries, str) and short and long:
        forms.add_splits(site, splits.count, splits.pages_at_once, long)
        forms.restrict(site, short)


def split_all_contexts(site: Site, forms: AttentionForms, splits: KvSplits) -> None:
    if isinstance(tokens := nn.shape_of(site.op.result)[0], str) and not site.dispatch.when.data:
        small, large = Items(((tokens, 1, MOST_SPLIT_TOKENS),)), Items(((tokens, MOST_SPLIT_TOKENS + 1, UNBOUNDED),))
        forms.add_splits(site, splits.count, splits.pages_at_once, small)
        forms.restrict(site, large)
        in_one_task = {"parts": Int(splits.count), "run": Int(splits.pages_at_once)}
        site.replace(forms.library, site.op.settings() | in_one_task, site.reads)


@dataclass(frozen=True)
class SplitAttention(ModulePass):
    name = "split-attention"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        schedules = schedules_of(op)
        split = split_all_contexts if schedules.target.is_batch_invariant else split_long_contexts
        library, found = KernelLibrary(op), sites(op, nn.AttentionOp)
        forms = AttentionForms(op, library)
        for site in found:
            if site.op.pages is not None and site.op.parts.data == 1:
                splits = schedules.kv_splits(site.op)
                if (count := int(min(splits.count, site.op.most_splits(splits.pages_at_once)))) > 1:
                    split(site, forms, replace(splits, count=count))
        library.commit(site.dispatch.callee.data for site in found)
