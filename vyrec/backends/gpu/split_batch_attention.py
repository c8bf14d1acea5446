"""Split-KV attention on tensor cores for batches and short prompts, whose tasks alone would leave processors idle.

Only steps with a long context split, and only those with so few tasks that the partial results stay small.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.backends.gpu.schedules import SEQUENCES_PER_BATCH, GpuSchedules, attention, gpu_schedules
from vyrec.dialects import nn
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.syntax import Items
from vyrec.kernels.attention import task_count
from vyrec.passes.backend import FEWEST_SPLITS, BackendPass
from vyrec.passes.exec.attention_forms import AttentionForms, Site
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.predicates import add_size, narrowed
from vyrec.passes.exec.sites import sites
from vyrec.runtime.abi import LONGEST_PAGES
from vyrec.targets.gpu import SMALL_BATCH

BATCHES = ((SEQUENCES_PER_BATCH, attention.for_batch), (UNBOUNDED, attention.for_attention))
"""Each schedule, after the most tokens that it takes."""
LEAST_PAGES = (8, 32)
"""For each, the context from which splits pay for their merge."""
MOST_WAVES = 2
"""With more, the last wave's idle processors cost less than the merge."""


class SplitRange(NamedTuple):
    tokens: tuple[int, int]
    """The fewest and the most."""
    least_pages: int
    splits: int


def splits_of(op: nn.AttentionOp, schedules: GpuSchedules, bound: int) -> Iterator[SplitRange]:
    """For neighbouring ranges of tokens, from the fewest on."""
    fewer = SMALL_BATCH
    for (limit, choose), least_pages in zip(BATCHES, LEAST_PAGES, strict=True):
        tiling, limit = schedules.chosen_by(choose, op), min(limit, bound)
        wave = schedules.target.processors * (1 if tiling.resident else 2)
        counts = range(fewer + 1, limit + 1)
        most = next((n - 1 for n in counts if task_count(op, tiling, n) > MOST_WAVES * wave), limit)
        if most > fewer:
            splits = min(max(wave // task_count(op, tiling, 2 * fewer), FEWEST_SPLITS), attention.FEW_SPLITS)
            yield SplitRange((fewer + 1, most), least_pages, splits)
        if most < limit:
            return
        fewer = most


def split(site: Site, forms: AttentionForms, ranges: list[SplitRange], bound: int) -> None:
    """The site's own dispatch keeps the short contexts of the first range."""
    dispatch, when = site.dispatch, site.dispatch.when

    def condition(tokens: tuple[int, int], *pages: int) -> Items:
        found = narrowed(when, "tokens", *tokens)
        assert found
        return Items((*found.data, (LONGEST_PAGES, *pages))) if pages else found

    first, *unsplit = [condition(each.tokens, 1, each.least_pages - 1) for each in ranges]
    if (most_tokens := ranges[-1].tokens[1]) < bound:
        unsplit.append(condition((most_tokens + 1, UNBOUNDED)))
    for case in unsplit:
        twin = dispatch.but(writes=[forms.result_for(site, case)], when=case)
        Rewriter.insert_op(twin, InsertPoint.after(dispatch))
    for each in ranges:
        forms.add_splits(site, each.splits, 1, condition(each.tokens, each.least_pages, UNBOUNDED))
    forms.restrict(site, first)


@dataclass(frozen=True)
class SplitBatchAttention(BackendPass):
    name = "split-batch-attention"
    changes_results = True

    def rewrite(self, module: ModuleOp) -> None:
        schedules, library = gpu_schedules(module), KernelLibrary(module)
        forms = AttentionForms(module, library)

        @cache
        def ranges_for(op: nn.AttentionOp, shares_keys: bool, bound: int) -> list[SplitRange]:
            """A back end may let keys that are also the values take shared memory once."""
            bound_alike = op.but(values=op.keys if shares_keys else op.values)
            ranges = list(splits_of(bound_alike, schedules, bound))
            bound_alike.drop_all_references()
            return ranges

        for site in [site for site in sites(module, nn.AttentionOp) if site.is_prefill]:
            op, program = site.op, site.program
            is_whole = op.window is None and not op.expanded.data and nn.shape_of(op.result)[0] == "tokens"
            if is_whole and attention.suits_tensor_cores(op, schedules.target):
                bound = program.largest["tokens"]
                if ranges := ranges_for(op, site.reads["keys"] is site.reads["values"], bound):
                    split(site, forms, ranges, bound)
                    add_size(program, LONGEST_PAGES, max(LEAST_PAGES))
        library.commit()
