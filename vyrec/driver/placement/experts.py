"""Decides which routed experts leave the device, so that the rest fits."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from vyrec.driver.options import Options
from vyrec.driver.placement.hot_experts import HotExperts, Layer, hot_experts
from vyrec.driver.placement.moe_layers import (
    expert_bytes,
    expert_stacks,
    held_experts,
    moe_dispatches,
    routed_fraction,
    routed_layers,
)
from vyrec.driver.placement.routing_counts import Counts, read_counts
from vyrec.errors import ConfigError
from vyrec.formats.packings import PackedScales
from vyrec.runtime.abi import EXPANDED_PAGES
from vyrec.runtime.budget import largest_context, pages_for, tokens_in
from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.device import Device, Host
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Allocation, Entry, Manifest
from vyrec.targets import describe_cpu
from vyrec.targets.gpu import MOST_SLICES, SLICE_BYTES

LEAST_CONTEXT = 4096
"""A model that leaves room for this much stays whole."""
CONTEXTS = (32_768, LEAST_CONTEXT, 512, 64)
"""A placed model gets the first of these that fits, unless it is told another."""
BATCHES = (4096, 2048, 1024, 512, 128, 32)
PINNED_BYTES, MAPPED_BYTES, LANE_OPERATIONS = 25e9, 12e9, 8e9
"""Usual rates a second: to a GPU over PCIe 4.0, and from a file's cached pages; of a thread's lane on 8-bit products.

They are not measured, since a GPU's runs would then not repeat exactly.
"""
ATTEMPTS = 4

Compiled = Callable[[Options], tuple[Manifest, Entry]]
"""Gives the manifest for some options, and this process's step in it."""


@dataclass(frozen=True)
class Placement:
    """The options of `place-experts`."""

    host: tuple[int, ...] = ()
    mapped: tuple[int, ...] = ()
    stream_from: int = 0
    batch: int = 0
    hot: tuple[int, ...] = ()

    def added_to(self, options: Options) -> Options:
        given = {name: ",".join(map(str, v)) if isinstance(v, tuple) else v for name, v in vars(self).items() if v}
        given |= {"cpu": f'"{describe_cpu("cpu")}"'} if self.host else {}
        text = " ".join(f"{name}={value}" for name, value in given.items())
        return replace(options, passes=(*options.passes, f"place-experts{{{text}}}")) if given else options


def is_placed(options: Options) -> bool:
    return any(text.startswith("place-experts") for text in options.passes)


def last_layers(sizes: Counter[int], excess: float) -> tuple[int, ...]:
    """The fewest that hold `excess` bytes. The very last costs a prompt least, as only rows with logits reach it."""
    layers = []
    for number in sorted(sizes, reverse=True):
        if excess > 0:
            layers.append(number)
            excess -= sizes[number]
    return tuple(reversed(layers))


def slice_bytes(step: Entry) -> int:
    """About the largest that `slice-experts` makes of a stack."""
    largest = max(weight.size for _, weight in held_experts(step))
    return min(largest, max(SLICE_BYTES, largest // MOST_SLICES))


def rows_worth_streaming(step: Entry, device: Device, bus: float = PINNED_BYTES) -> int:
    """From how many rows on a layer's experts reach the GPU sooner than the host computes them. 0 for never."""
    if not device.is_accelerator:
        return 0
    cpu, sizes = describe_cpu("cpu"), expert_bytes(step)
    size = sum(sizes[layer] for layer in routed_layers(step))  # A drafter's must not move the threshold.
    operations = sum(dispatch.operations for dispatch in moe_dispatches(step))
    rate = device.host.threads * cpu.lanes * LANE_OPERATIONS / (2 if cpu.byte_dot == "maddubs" else 1)
    return 32 * math.ceil(size / bus / (operations / rate) / 32)


def covered(spans: Iterable[Allocation]) -> int:
    """The bytes that lie in any of them."""
    total = end = 0
    for span in sorted(spans, key=lambda span: span.offset):
        total, end = total + max(span.end - max(span.offset, end), 0), max(end, span.end)
    return total


def expansion_crowds_out(options: Options, whole: tuple[Manifest, Entry], device: Device) -> bool:
    """Whether the scratch memory of expanded MLA would take that of experts, or of an ordinary context's KV cache."""
    manifest, step = whole
    if EXPANDED_PAGES not in step.bounds:
        return False
    ordinary = min(manifest.context or CONTEXTS[0], CONTEXTS[0], tokens_in(step, device.largest_buffer))
    is_too_large = any(each.size > device.largest_buffer for each in step.scratch)
    return is_too_large or largest_context(step, device, is_compiled=False) < (options.context or ordinary)


@dataclass(frozen=True)
class Needs:
    """Estimates from the step that holds everything."""

    step: Entry
    context: int
    is_gpu: bool
    counts: Counts | None = None
    """With them, or even with none of them, single experts may stay on a GPU."""

    def arena(self, batch: int) -> int:
        fixed = covered(each for each in self.step.scratch if each.is_fixed)
        return fixed + (self.step.arena_bytes - fixed) * batch // self.step.bounds["tokens"]

    def _step_of(self, batch: int) -> Entry:
        return self.step.model_copy(update={"bounds": self.step.bounds | {"tokens": batch}})

    def cache(self, batch: int) -> int:
        """A GPU's is there twice while it grows."""
        return (1 + self.is_gpu) * pages_for(self._step_of(batch), self.context) * self.step.page_bytes

    def whole(self, batch: int) -> int:
        return self.step.weight_bytes + self.arena(batch) + self.cache(batch)

    def are_within(self, cap: int, batch: int) -> bool:
        """Whether the KV cache and each scratch buffer fit one allocation."""
        usual = self.step.bounds["tokens"]
        sizes = (each.size if each.is_fixed else each.size * batch // usual for each in self.step.scratch)
        return max(sizes, default=0) <= cap and self.context <= tokens_in(self._step_of(batch), cap)


def mapped_among(sizes: Counter[int], host: Host, room: float) -> tuple[int, ...]:
    """Without a budget it is all or none, and the rest of the memory caches the experts that are used most."""
    if host.budget and host.budget <= host.available_memory():
        return last_layers(sizes, sizes.total() - room)
    return tuple(sorted(sizes)) if sizes.total() > room else ()


def offloading(sizes: Counter[int], oversized: set[int], excess: int) -> Counter[int]:
    """The layers that must leave a GPU, and enough others."""
    forced = Counter({layer: sizes[layer] for layer in oversized})
    layers = (*forced, *last_layers(sizes - forced, excess - forced.total()))
    return Counter({layer: sizes[layer] for layer in sorted(layers)})


def beside_gpu(needs: Needs, device: Device, oversized: set[int], excess: int, batch: int, stream: int) -> Placement:
    """`stream` is the rows from which experts are streamed, or 0."""
    sizes, host, free = expert_bytes(needs.step), device.host, device.host.free_memory()
    whole = needs.whole(batch) + bool(stream) * 2 * slice_bytes(needs.step)

    def leaving(excess: int, with_hot: bool = False) -> Placement:
        offloaded, hot = offloading(sizes, oversized, excess), tuple[int, ...]()
        left = min(host.available_memory(), free - device.taken_from_host(whole - offloaded.total()))
        if with_hot and (found := hot_among(needs, device, oversized, excess)):
            offloaded, hot = Counter({layer: sizes[layer] for layer in found.host}), found.hot
        mapped = mapped_among(offloaded, host, left - needs.arena(stream or batch))
        rows = rows_worth_streaming(needs.step, device, MAPPED_BYTES) if mapped and stream else stream
        return Placement(tuple(offloaded), mapped, min(rows, batch), hot=hot)

    # An integrated GPU leaves half of the memory that it shares to cache mapped experts.
    surplus = device.taken_from_host(whole - excess) - free // 2
    if (layers := leaving(excess)).mapped and surplus > 0:
        excess += surplus
        layers = leaving(excess)
    # The host holds hot experts too. They are not worth its having to map any.
    single = leaving(excess, with_hot=True)
    return single if single.hot and (layers.mapped or not single.mapped) else layers


def hot_among(needs: Needs, device: Device, oversized: set[int], excess: int) -> HotExperts | None:
    """None without counts, and for experts in act-order, each of which wants its input in another order."""
    stacks, sizes = dict(held_experts(needs.step)), expert_bytes(needs.step)
    scales = (weight.scales for _, weight in held_experts(needs.step))
    if needs.counts is None or any(isinstance(each, PackedScales) and each.g_idx == "sorted" for each in scales):
        return None
    fraction, largest = routed_fraction(needs.step), max(weight.size for weight in stacks.values())
    layers = {layer: Layer(stacks[layer].matrices, size, size * fraction) for layer, size in sizes.items()}
    return hot_experts(layers, needs.counts, excess, device.largest_buffer / largest, oversized)


def placements(needs: Needs, device: Device, room: int, can_map: bool) -> Iterator[Placement]:
    """Those that should fit in `room`, the best first."""
    sizes, usual, host = expert_bytes(needs.step), needs.step.bounds["tokens"], device.host
    # A stack that no allocation holds cannot stay on a GPU.
    oversized = {layer for layer, weight in held_experts(needs.step) if weight.size > device.largest_buffer}
    threshold = rows_worth_streaming(needs.step, device) * (slice_bytes(needs.step) <= device.largest_buffer)
    for batch in (batch for batch in BATCHES if needs.are_within(device.largest_buffer, batch)):
        for streams in (True, False) if 0 < threshold <= batch else (False,):
            excess = needs.whole(batch) + streams * 2 * slice_bytes(needs.step) - room
            # A larger batch must not push many more experts off the GPU.
            is_wasteful = batch > usual and not (streams and 4 * (needs.arena(batch) - needs.arena(usual)) < excess)
            if is_wasteful or excess > sizes.total():
                continue
            if needs.is_gpu:
                found = beside_gpu(needs, device, oversized, excess, batch, threshold * streams)
            else:
                found = Placement(mapped=mapped_among(sizes, host, sizes.total() - excess))
            if can_map or not found.mapped:
                yield replace(found, batch=batch * (batch != usual))


def counts_for(options: Options, whole: tuple[Manifest, Entry]) -> Counts | None:
    manifest, step = whole
    if options.routing_counts:
        if is_placed(options):
            raise ConfigError("routing_counts cannot change a placement by hand. List the experts in its `hot`.")
        return read_counts(options.routing_counts, routed_layers(step), are_all=not manifest.stages)
    return {} if options.expert_cache == "adaptive" else None


def placed(
    options: Options, whole: tuple[Manifest, Entry], compiled: Compiled, device: Device, can_map: bool
) -> Options:
    """The options with which the model fits: the same, if it does already or nothing can help."""
    manifest, step = whole
    longest = max(min(manifest.context or CONTEXTS[0], tokens_in(step, device.largest_buffer)), 1)
    enough = options.context or min(longest, LEAST_CONTEXT)
    counts = counts_for(options, whole)
    if is_placed(options) or not expert_bytes(step) or largest_context(step, device, is_compiled=False) >= enough:
        return options
    available = device.available_memory()
    if not isinstance(device, CpuDevice):  # Its host may still hold experts that cannot be read in place.
        can_map &= all(weight.scales.can_be_mapped for _, weight in expert_stacks(step) if weight.scales)
    for context in [options.context] if options.context else dict.fromkeys(min(size, longest) for size in CONTEXTS):
        sized, room = replace(options, context=context), available
        own = compiled(sized)[1] if step.limit_of("positions") else step
        needs = Needs(own, context, not isinstance(device, CpuDevice), counts)
        tried: dict[Placement, int] = {}
        while len(tried) < ATTEMPTS and (placement := next(placements(needs, device, room, can_map), None)):
            if placement not in tried:
                found = compiled(placement.added_to(sized))[1]
                cache = Needs(found, context, needs.is_gpu).cache(found.bounds["tokens"])
                tried[placement] = device.memory_for(found) + cache - available
            if tried[placement] <= 0:
                return placement.added_to(sized)
            room -= max(tried[placement], available - room)
    least = needs.whole(BATCHES[-1]) - expert_bytes(step).total()
    if least <= available or options.context or largest_context(step, device):
        return options
    raise ConfigError(
        f"The model needs {show_bytes(least)} of {'GPU ' * needs.is_gpu}memory even without its routed experts, but "
        f"{show_bytes(available)} is available. Free some memory, raise --{'gpu-' * needs.is_gpu}memory, or use "
        "smaller weights (--weights q4_0) or a smaller model."
    )
