"""The seconds of one step, from the costs that its ops state, by what they are spent on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from vyrec.driver.placement.experts import MAPPED_BYTES
from vyrec.driver.placement.hot_experts import shares_of
from vyrec.driver.placement.moe_layers import routed_fraction
from vyrec.driver.placement.residency import Residency
from vyrec.driver.placement.routing_counts import Counts
from vyrec.runtime.abi import LOGITS, PAGE_POSITIONS, REMAINING, SEGMENTS
from vyrec.runtime.context_sizes import context_sizes
from vyrec.runtime.manifest import Cost, Dispatch, Entry, Manifest
from vyrec.runtime.signature import WANTS
from vyrec.targets.gpu import SMALL_BATCH
from vyrec.tools.bench.profile import rows_read
from vyrec.tools.plan.efficiency import Efficiency, efficiency_of
from vyrec.tools.plan.figures import Machine
from vyrec.tools.roofline import Peaks

Seconds = dict[str, float]
"""By their cause: the figure that would shorten them, `dispatches` or `hand_overs`."""


def summed(parts: Iterable[tuple[str, float]]) -> Seconds:
    total = defaultdict[str, float](float)
    for cause, seconds in parts:
        total[cause] += seconds
    return {cause: seconds for cause, seconds in total.items() if seconds > 0}


def overlapped(first: Seconds, second: Seconds, share: float) -> list[tuple[str, float]]:
    """So much of the shorter hides behind the longer."""
    shorter, longer = sorted((first, second), key=lambda each: sum(each.values()))
    return [*longer.items(), *((cause, seconds * (1 - share)) for cause, seconds in shorter.items())]


@dataclass(frozen=True)
class Batch:
    """What a step takes."""

    segments: list[range]
    """The positions of each sequence's tokens."""
    remaining: int = 0
    """The tokens of a prompt that later steps bring."""

    def sizes(self, step: Entry) -> dict[str, int]:
        """As the runtime sets them."""
        positions = np.concatenate(self.segments)
        entries = sum(-(-segment.stop // PAGE_POSITIONS) for segment in self.segments)
        sizes = {name: int(not name.startswith(WANTS)) for name in step.bounds}
        sizes |= {
            "tokens": len(positions),
            "outputs": len(self.segments),
            "page_entries": entries,
            SEGMENTS: len(self.segments),
        }
        sizes |= {WANTS + LOGITS: int(not self.remaining), REMAINING: min(self.remaining, step.warm_up) + 1}
        return sizes | dict(context_sizes(positions, entries, step.bounds))


@dataclass(frozen=True)
class Processor:
    prefix: str
    """Of its figures' names."""
    peaks: Peaks
    efficiency: Efficiency

    def seconds(self, cost: Cost, rows: float, segments: list[range]) -> Iterator[tuple[str, float]]:
        """Of a dispatch."""
        peaks, share = self.peaks, self.efficiency
        size = cost.weight_bytes(rows) + len(segments) * cost.state_bytes + share.activations * rows * cost.row_bytes
        # A small batch leaves tensor cores idle, and has no tiles to fill.
        is_small = cost.arithmetic == "matrices" and sum(map(len, segments)) <= SMALL_BATCH
        matrices = 0 if is_small else cost.weight_bytes(rows) / max(cost.weight_bytes(1), 1)
        peak, floats = peaks.peak("f32" if is_small else cost.arithmetic, cost.weight_bits), peaks.peak("f32")
        products = min(share.products * peak, share.most_products * floats)
        attention = min(share.attention * peak, share.most_attention * floats)
        computing = (rows + share.extra_rows * matrices) * cost.row_operations / products
        for read, segment in product(cost.kv_reads, segments):
            total, distinct = rows_read(read, segment)
            size, computing = size + distinct * read.row_bytes, computing + total * read.operations / attention
        reading = size / peaks.bandwidth / share.reading
        yield from overlapped(
            {self.prefix + "bandwidth": reading}, {self.prefix + "arithmetic": computing}, share.overlap
        )
        yield "dispatches", share.dispatch


@dataclass(frozen=True)
class Stage:
    """The step of one rank, or of the only process, on its machine."""

    manifest: Manifest
    step: Entry
    machine: Machine
    counts: Counts | None = None
    """Without them, all experts are chosen equally often."""

    @cached_property
    def cold_shares(self) -> dict[str, float]:
        """For each program of the host whose layer has hot experts, the share of the routes that miss them."""
        found = {}
        for weight in (each for each in self.step.weights if each.is_held and each.picks and self.manifest.host):
            assert self.manifest.host and weight.layer_number is not None
            experts = max(each.matrices for each in self.manifest.host.programs[weight.host_program].weights)
            shares = np.full(experts, 1 / experts)
            if self.counts is not None:
                shares = shares_of(experts, self.counts, weight.layer_number)
            found[weight.host_program] = 1 - shares[list(weight.picks)].sum()
        return found

    @cached_property
    def residency(self) -> Residency:
        return Residency.of(self.manifest, self.step)

    def disk_bytes(self, rows: int) -> float:
        """Of the mapped experts that so many rows choose evenly, those that the spare memory cannot cache."""
        own, device = self.residency, self.machine.device
        held = own.host_bytes + device.taken_from_host(own.device_bytes) if own.host_layers else own.device_bytes
        if not (uncached := max(own.mapped_bytes - max(device.host.free_memory() - held, 0), 0)):
            return 0
        return uncached * (1 - (1 - routed_fraction(self.step)) ** rows)

    def seconds(self, batch: Batch, is_ideal: bool = False) -> Seconds:
        sizes, own = batch.sizes(self.step), self._processor(self.machine.target.is_host, is_ideal)
        running = {number: each for number, each in enumerate(self.step.dispatches) if each.cost.condition.holds(sizes)}
        parts = [("dispatches", own.efficiency.step)]
        for cost, count in Counter(each.cost for each in running.values() if not each.on_host).items():
            once = own.seconds(cost, sizes.get(cost.rows, 1), batch.segments)
            parts += ((cause, count * time) for cause, time in once)
        parts = overlapped(summed(parts), summed(self._streamed(running, own, is_ideal)), own.efficiency.copy_overlap)
        for call in (each for each in running.values() if each.on_host):
            parts += self._on_host(call, sizes.get(call.cost.rows, 1), is_ideal)
            parts.append(("hand_overs", own.efficiency.hand_over))
        if disk := self.disk_bytes(sizes["tokens"]):
            parts.append(("disk_bandwidth", disk / self.machine.disk_bandwidth))
        return summed(parts)

    def _streamed(self, running: Collection[int], gpu: Processor, is_ideal: bool) -> Iterator[tuple[str, float]]:
        for weight in (each for each in self.step.weights if any(number in running for number in each.streamed_for)):
            rate = self.machine.pcie_bandwidth * gpu.efficiency.streaming
            is_staged = weight.layer_number in self.residency.mapped_layers and not is_ideal
            yield "pcie_bandwidth", weight.size / (min(rate, MAPPED_BYTES) if is_staged else rate)

    def _on_host(self, call: Dispatch, rows: int, is_ideal: bool) -> Iterator[tuple[str, float]]:
        assert self.manifest.host
        host, cold = self._processor(True, is_ideal), self.cold_shares.get(call.kernel, 1)
        for dispatch in self.manifest.host.programs[call.kernel].dispatches:
            yield from host.seconds(dispatch.cost, rows * cold, [])

    def _processor(self, is_cpu: bool, is_ideal: bool) -> Processor:
        machine = self.machine
        prefix, target, peaks = (
            ("", machine.cpu_target, machine.cpu) if is_cpu else ("gpu_", machine.target, machine.gpu)
        )
        return Processor(
            prefix, peaks, Efficiency() if is_ideal else efficiency_of(target, machine.device.host.threads)
        )
