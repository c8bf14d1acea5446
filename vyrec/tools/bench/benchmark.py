"""Times a model's prefill and decode."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from vyrec.driver.loading.model import Model
from vyrec.driver.terminal import notify
from vyrec.errors import ArtifactError
from vyrec.runtime.step import step_of
from vyrec.runtime.timeline import Timeline
from vyrec.targets import describe_cpu, from_text
from vyrec.tools.bench.profile import KernelProfile, Recording, profile_kernels
from vyrec.tools.bench.stopwatch import fill, is_gpu, median_seconds, record, records_times
from vyrec.tools.bench.trace import write_trace
from vyrec.tools.bench.workload import Workload
from vyrec.tools.roofline import Peaks, measure_peaks

TOO_OLD = (
    "This code is from a vyrec of artifact format 1, whose workers record no times. "
    "Compile the model again from its checkpoint"
)


@dataclass(frozen=True)
class Phase:
    tokens: int
    tokens_per_second: float
    limit: float
    """The tokens a second that the machine's arithmetic allows for prefill, and its memory for decode."""
    kernels: dict[str, float] | None = None
    """Each kernel's fraction of the workers' busy time, largest first."""
    layers: dict[str, float] | None = None
    """The same for the parts of each layer, as `layers.3.moe`, in the model's order."""
    kernel_microseconds: dict[str, float] | None = None
    """On a GPU, each kernel's time in one feed, by the device's clock, with each dispatch run alone."""
    profile: dict[str, KernelProfile] | None = None
    """Each kernel's time and work in one feed, longest first."""
    other_microseconds: float | None = None
    """The rest of that feed: waits at barriers, and the host's work."""


@dataclass(frozen=True)
class Report:
    target: str
    device: str
    precision: str
    weights: str | None
    kv_cache: str
    random_weights: bool
    threads: int
    depth: int
    """Tokens that were in the KV cache before each phase."""
    bytes_per_token: int
    """Of weights, which bound decode."""
    operations_per_token: int
    """On weights, which bound prefill."""
    limits: Peaks
    prefill: Phase
    decode: Phase
    sequences: int = 1
    """Decoded together. `decode` counts the tokens of all."""
    host_limits: Peaks | None = None
    """Of a GPU's host, if it runs experts."""


@dataclass(frozen=True)
class Roofline:
    """What a model asks of the machine for each token, and the tokens a second that this allows."""

    peaks: Peaks
    host: Peaks | None
    """Of a GPU's host, if it runs experts."""
    bytes_per_token: int
    operations_per_token: int
    prefill: float
    decode: float


def roofline(model: Model, sequences: int) -> Roofline:
    dispatches = step_of(model.manifest).dispatches
    size, operations = sum(d.weight_bytes for d in dispatches), sum(d.operations for d in dispatches)
    peaks, host = measure_peaks(from_text(model.manifest.target), model.device, size), None
    prefill, decode = model.depth / peaks.prefill_seconds(dispatches), peaks.bandwidth / size
    if offloaded := sum(dispatch.weight_bytes for dispatch in dispatches if dispatch.on_host):
        host = measure_peaks(describe_cpu("cpu"), model.device.host, offloaded)
        decode = 1 / ((size - offloaded) / peaks.bandwidth + offloaded / host.bandwidth)
    elif sequences > 1:
        shared = sum(d.cost.weight_bytes(sequences) if d.cost else d.weight_bytes for d in dispatches if d.weight_bytes)
        decode = min(sequences * peaks.bandwidth / shared, prefill)
    return Roofline(peaks, host, size, operations, prefill, decode)


def measure(
    model: Model,
    *,
    rounds: int,
    profile: bool = False,
    trace: Path | None = None,
    closes: bool = False,
    **workload: int,
) -> Report:
    """It takes the fields of a `Workload`. If it `closes` the model, the limits are measured in the memory so freed."""
    manifest, (prefill, decode, depth, sequences) = model.manifest, astuple(Workload(**workload).within(model.context))
    if (profile or trace) and not records_times(model):
        if trace:
            raise ArtifactError(f"{TOO_OLD}, or leave out --trace.")
        notify(f"{TOO_OLD} to see more than each kernel's share.")
    speeds, records = dict[str, tuple[int, float]](), dict[str, tuple[Recording, float, int]]()
    with ExitStack() as stack:
        batch = [stack.enter_context(model.sequence()) for _ in range(sequences)]
        fill(model, batch, depth)
        plans = {"prefill": (batch[:1], 1, prefill), "decode": (batch, decode, 1)}
        for name, (fed, count, length) in plans.items():
            draws = np.random.default_rng(0).integers(model.vocab_size, size=(1 + rounds, count, len(fed), length))
            first, *others = ([dict(zip(fed, feed, strict=True)) for feed in draw] for draw in draws.tolist())
            speeds[name] = draws[0].size, draws[0].size / median_seconds(model, name, first, others)
            if profile or trace:
                records[name] = *record(model, first), count
    if trace:
        save_trace(trace, model, {name: recording.timeline for name, (recording, *_) in records.items()})
    if closes:
        model.close()
    roof = roofline(model, sequences)  # Last, as its data may push mapped weights out of the system's cache.
    phases = {"prefill": Phase(*speeds["prefill"], roof.prefill), "decode": Phase(*speeds["decode"], roof.decode)}
    if profile:
        phases = {name: with_profile(phase, model, *records[name], roof) for name, phase in phases.items()}
    return Report(
        target=manifest.target,
        device=model.device.name,
        precision=manifest.precision,
        weights=manifest.weights,
        kv_cache=manifest.kv_cache,
        random_weights=model.checkpoint is None,
        threads=model.threads,
        depth=depth,
        bytes_per_token=roof.bytes_per_token,
        operations_per_token=roof.operations_per_token,
        limits=roof.peaks,
        prefill=phases["prefill"],
        decode=phases["decode"],
        sequences=sequences,
        host_limits=roof.host,
    )


def save_trace(trace: Path, model: Model, timelines: dict[str, Timeline]) -> None:
    workers = [model.device.name] if is_gpu(model) else [f"worker {number}" for number in range(model.threads)]
    write_trace(trace, timelines, step_of(model.manifest).dispatches, workers)
    for name, timeline in timelines.items():
        if timeline.dropped:
            notify(f"{trace} lacks the last {timeline.dropped:,} spans of {name}. Lower --{name} to see them all.")


def with_profile(phase: Phase, model: Model, recording: Recording, seconds: float, feeds: int, roof: Roofline) -> Phase:
    dispatches, kernels, layers = step_of(model.manifest).dispatches, Counter[str](), Counter[str]()
    for dispatch, busy in zip(dispatches, recording.busy.tolist(), strict=True):
        kernels[dispatch.kernel] += busy
        layers[dispatch.layer] += busy
    ran, total, profile = (+kernels).most_common(), kernels.total(), None
    if recording.timeline.is_recorded:
        workers = 1 if is_gpu(model) else model.threads
        profile = profile_kernels(recording, dispatches, roof.peaks, feeds, workers, roof.host) or None
    return replace(
        phase,
        kernels={kernel: ticks / total for kernel, ticks in ran} or None,
        layers={layer: ticks / total for layer, ticks in layers.items() if layer and ticks} or None,
        kernel_microseconds={kernel: ticks / 1000 / feeds for kernel, ticks in ran if is_gpu(model)} or None,
        profile=profile,
        other_microseconds=seconds * 1e6 / feeds - sum(k.microseconds for k in profile.values()) if profile else None,
    )
