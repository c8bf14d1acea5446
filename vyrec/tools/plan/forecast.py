"""The placement that a run would choose, and how fast it could be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.loading.load import fitted
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import BUS_BYTES
from vyrec.driver.placement.layers import split, starts_for
from vyrec.driver.placement.residency import Residency
from vyrec.driver.sources.kinds import Source
from vyrec.runtime import machine
from vyrec.runtime.budget import plan_budget
from vyrec.runtime.device import Device
from vyrec.runtime.manifest import Entry, Manifest
from vyrec.runtime.step import step_of
from vyrec.targets import describe_cpu
from vyrec.tools.roofline import Peaks, measure_peaks

DISK_BYTES = 3e9
"""A second, of a usual NVMe disk."""


@dataclass(frozen=True)
class Forecast:
    """Speeds are roofline bounds in tokens a second, at the start of the context."""

    shares: list[Residency]
    """One for each rank."""
    context: int
    decode: float
    prefill: float
    disk_bytes_per_token: int
    """The fraction of the mapped experts that the memory cannot cache, if all are chosen equally often."""


@dataclass(frozen=True)
class Times:
    decode: float
    prefill: float
    disk_bytes: int


def step_at(rank: int, manifest: Manifest) -> Entry:
    return manifest.stages[rank] if manifest.stages else step_of(manifest)


def times_of(
    manifest: Manifest, step: Entry, residency: Residency, device: Device, peaks: Peaks, host: Callable[[], Peaks]
) -> Times:
    """Seconds for a token."""
    called = {dispatch.kernel for dispatch in step.dispatches if dispatch.on_host}
    offloaded = [entry for entry in manifest.offloaded_by(step) if entry.name in called]
    own = [dispatch for dispatch in step.dispatches if not dispatch.on_host]
    decode = sum(dispatch.weight_bytes for dispatch in own) / peaks.bytes_per_second
    prefill = sum(dispatch.operations for dispatch in own) / peaks.operations_per_second
    if on_host := [dispatch for entry in offloaded for dispatch in entry.dispatches]:
        decode += sum(dispatch.weight_bytes for dispatch in on_host) / host().bytes_per_second
        streamed = sum(weight.size for weight in step.weights if weight.streamed_for) / BUS_BYTES / residency.batch
        prefill += streamed or sum(dispatch.operations for dispatch in on_host) / host().operations_per_second
    held = residency.host_bytes if step.launches and residency.host_layers else residency.device_bytes
    held += device.taken_from_host(residency.device_bytes) if residency.host_layers else 0
    uncached = max(residency.mapped_bytes - max(machine.available_memory() - held, 0), 0)
    uses = [use for d in (*own, *on_host) if d.cost and d.layer.endswith(".moe") for use in d.cost.weights]
    disk = round(uncached * max(uses).fraction) if uncached else 0  # The largest is a stack of experts.
    return Times(decode + disk / DISK_BYTES, prefill + uncached / DISK_BYTES / residency.batch, disk)


def forecast_for(
    source: Source, options: Options, whole: Manifest, device: Device, peaks: Peaks, ranks: int
) -> Forecast | None:
    """None for a model that stays whole. Each of several `ranks` is taken to have a machine like this one."""
    if ranks > 1:
        options = split(options, starts_for(step_of(whole), [device.available_memory()] * ranks))
    parted = manifest_for(source, replace(options, context=None))
    shares, times, contexts = list[Residency](), list[Times](), list[int]()
    host = cache(partial(measure_peaks, describe_cpu("cpu"), device.host))
    for rank in range(len(parted.stages) or 1):
        manifest = manifest_for(source, fitted(source, options, parted, device, own_step=partial(step_at, rank)))
        shares.append(residency := Residency.of(manifest, step := step_at(rank, manifest)))
        if ranks == 1 and not residency.remarks():
            return None
        contexts.append(plan_budget(step, device, options.context, manifest.context).context)
        times.append(times_of(manifest, step, residency, device, peaks, host))
    decode, prefill = sum(each.decode for each in times), max(each.prefill for each in times)
    return Forecast(shares, min(contexts), 1 / decode, 1 / prefill, sum(each.disk_bytes for each in times))
