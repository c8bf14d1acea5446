"""Decides how many tokens a step takes on a GPU that holds the whole model. Large steps make long prompts faster."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from vyrec.driver.options import Options
from vyrec.driver.placement.experts import BATCHES, Compiled, Needs, Placement, is_placed
from vyrec.runtime.budget import tokens_in
from vyrec.runtime.device import Device
from vyrec.runtime.gpu.regions import split_overhead
from vyrec.runtime.manifest import Entry, Manifest

MARGIN = 1 / 32
"""Of the free memory. A step is chosen to leave this much, so that it still fits when a little less is free."""


@dataclass(frozen=True)
class Enlarging:
    """The larger steps of the model that `options` give, beside the KV cache for `context` tokens."""

    options: Options
    step: Entry
    context: int
    compiled: Compiled
    cap: int
    """The device's largest allocation."""

    def to(self, batch: int) -> Options:
        return Placement(batch=batch * (batch != self.step.bounds["tokens"])).added_to(self.options)

    def largest_in(self, room: float) -> int:
        usual = self.step.bounds["tokens"]
        return next((batch for batch in BATCHES if batch > usual and self._fits(batch, room)), usual)

    def _fits(self, batch: int, room: float) -> bool:
        needs = Needs(self.step, self.context, is_gpu=True)
        if needs.whole(batch) > room or not needs.are_within(self.cap, batch):
            return False
        if needs.whole(batch) + self.step.arena_bytes * batch // self.step.bounds["tokens"] <= room:
            return True
        # Buffers of other sizes leave other gaps, so a close case needs its own plan of memory.
        step = self.compiled(self.to(batch))[1]
        return Needs(step, self.context, is_gpu=True).whole(batch) + split_overhead(step, self.cap) <= room


def with_large_steps(
    options: Options,
    whole: tuple[Manifest, Entry],
    context: int | None,
    compiled: Compiled,
    device: Device,
    room: int,
    is_cached: Callable[[Options], bool],
) -> Options:
    """`whole` is what `options` compile to. The model and `context`, or else its own, come first in `room`."""
    manifest, step = whole
    if not device.is_accelerator or is_placed(options) or "place-experts" in options.disable_passes:
        return options
    if not (longest := manifest.context) or longest <= step.bounds["tokens"]:
        return options
    # One allocation may hold less than the model's context. The rest is then no loss.
    kept = context or min(longest, tokens_in(step, device.largest_buffer))
    steps = Enlarging(options, step, kept, compiled, device.largest_buffer)
    least, best, most = (steps.largest_in(room * (1 - margins * MARGIN)) for margins in (2, 1, 0))
    if least < most:  # The last run may have had a little more memory, or a little less.
        best = next((batch for batch in BATCHES if least <= batch <= most and is_cached(steps.to(batch))), best)
    if best < BATCHES[0] and context and not options.context and step.limit_of("positions"):
        # An indexer's scores take less room if it is compiled for this context.
        sized = replace(options, context=context)
        if (found := with_large_steps(sized, compiled(sized), context, compiled, device, room, is_cached)) != sized:
            return max(steps.to(best), found, key=lambda each: compiled(each)[1].bounds["tokens"])
    return steps.to(best)
