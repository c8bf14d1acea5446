"""Run a dispatch only near the end of a long prompt, if nothing later reads what it makes of earlier tokens.

Only caches carry anything from one step to the next. So where the last layers keep just sliding windows, each needs a
window's worth of tokens more than the layer after it. The step gets the size `remaining`, which says how far it lies
before the first token whose result is wanted.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from vyrec.dialects import exec, nn
from vyrec.dialects.exec.sizes import dispatches_of
from vyrec.dialects.module import symbols
from vyrec.dialects.syntax import Items
from vyrec.passes.exec.predicates import REMAINING
from vyrec.passes.exec.sharing import steps_among

LONGEST_WARM_UP = 4096
"""A prefix hit computes this many tokens again at most. A dispatch that needs more always runs."""
LEAST_GAIN = 0.2
"""The fraction of a prompt's arithmetic that must be saved, since prefix hits get slower."""

Summaries = Mapping[exec.DispatchOp, exec.KernelSummary | None]


def look_back(buffer: SSAValue, access: nn.Access) -> float:
    """How many tokens before its own a row reads there. Other buffers than caches do not outlast a step."""
    if not isinstance(exec.root_of(buffer)[0].owner, exec.CacheOp) or isinstance(access, nn.KvAppend):
        return 0
    return access.size - 1 if isinstance(access, nn.KvWindow) else math.inf


def tokens_needed(stages: Sequence[exec.ProgramOp], summaries: Summaries) -> Iterator[tuple[exec.DispatchOp, float]]:
    """For how many of a prompt's last tokens each dispatch must run."""
    handed_on: dict[str, float] = {}
    for stage in reversed(stages):
        arguments = dict[str, SSAValue](zip(stage.inputs.data + stage.outputs.data, stage.body.block.args, strict=True))
        needed = defaultdict[SSAValue, float](lambda: 1)
        needed.update((arguments[name], handed_on.get(name, 1)) for name in stage.outputs.data)
        windows = {name: block + back for name, block, back, _ in stage.sliding_caches.data}
        for op in stage.body.block.ops:
            if isinstance(op, exec.CacheOp) and (op.sliding is None or op.shared.data):
                needed[op.result] = windows.get(op.sliding and op.sliding.data, math.inf)  # Other programs read it.
        for op in reversed(dispatches_of(stage)):
            if not op.writes:  # A prefetch is worth as much as what it prepares.
                yield op, min((needed[root] for root, _ in map(exec.root_of, op.reads)), default=1)
                continue
            own = max(needed[exec.root_of(buffer)[0]] for buffer in op.writes)
            yield op, own
            summary = summaries[op]
            accesses = summary.accesses if summary else [nn.AllRows()] * len(op.reads)
            for buffer, access in zip(op.reads, accesses, strict=False):
                root = exec.root_of(buffer)[0]
                needed[root] = max(needed[root], own + look_back(buffer, access))
        handed_on = {name: needed[arguments[name]] for name in stage.inputs.data}


@dataclass(frozen=True)
class SkipPromptLayers(ModulePass):
    name = "skip-prompt-layers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        known, stages = symbols(op), [step for step in steps_among(op.ops) if "positions" in step.inputs.data]
        if any(REMAINING in stage.largest for stage in stages) or not any(s.sliding_caches.data for s in stages):
            return
        summary_of = cache(lambda name: exec.summary_of(known[name]) if name in known else None)
        summaries = {each: summary_of(each.callee.data) for stage in stages for each in dispatches_of(stage)}
        skipped = {each: int(count) for each, count in tokens_needed(stages, summaries) if count <= LONGEST_WARM_UP}
        work = {each: summary.operations for each, summary in summaries.items() if summary and summary.rows == "tokens"}
        saved = sum(operations for each, operations in work.items() if skipped.get(each, 1) > 1)
        if saved <= LEAST_GAIN * sum(work.values()):
            return
        for dispatch, count in skipped.items():
            dispatch.when = Items((*dispatch.when.data, (REMAINING, 1, count)))
        for stage in stages:
            stage.bounds = Items((*stage.bounds.data, (REMAINING, max(skipped.values()) + 1)))
