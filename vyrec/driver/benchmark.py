"""Times a model's prefill and decode."""

import statistics
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vyrec.driver.limits import Limits, measure_limits
from vyrec.driver.model import Model
from vyrec.driver.profile import KernelProfile, Recording, profile_kernels, weight_bytes
from vyrec.driver.terminal import notify, progress_bar
from vyrec.driver.trace import write_trace
from vyrec.errors import ArtifactError, ContextError
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.step import step_of
from vyrec.runtime.timeline import Timeline
from vyrec.targets import Gpu, describe_cpu, from_text

Feeds = list[dict[Sequence, list[int]]]

TOO_OLD = (
    "This code is from a vyrec of artifact format 1, whose workers record no times. "
    "Compile the model again from its checkpoint"
)
WARM_SECONDS = 0.5
"""An idle GPU lowers its clock, and takes about this long to raise it."""


@dataclass(frozen=True)
class Phase:
    tokens: int
    tokens_per_second: float
    limit: float
    """The tokens a second that the machine's arithmetic allows for prefill, and its memory for decode."""
    kernels: dict[str, float] | None = None
    """Each kernel's share of the workers' busy time, largest first."""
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
    random_weights: bool
    threads: int
    depth: int
    """Tokens that were in the cache before each phase."""
    bytes_per_token: int
    """Of weights, which bound decode."""
    operations_per_token: int
    """On weights, which bound prefill."""
    limits: Limits
    prefill: Phase
    decode: Phase
    sequences: int = 1
    """Decoded together. `decode` counts the tokens of all."""


def measure(
    model: Model,
    *,
    prefill: int,
    decode: int,
    rounds: int,
    profile: bool,
    depth: int = 0,
    sequences: int = 1,
    trace: Path | None = None,
) -> Report:
    manifest, dispatches, room = model.manifest, step_of(model.manifest).dispatches, model.context - depth
    if room < 1:
        raise ContextError(f"--depth {depth:,} fills the context of {model.context:,}. Lower it, or raise --context.")
    if (profile or trace) and not records_times(model):
        if trace:
            raise ArtifactError(f"{TOO_OLD}, or leave out --trace.")
        notify(f"{TOO_OLD} to see more than each kernel's share.")
    size, operations = sum(d.weight_bytes for d in dispatches), sum(d.operations for d in dispatches)
    limits = measure_limits(from_text(manifest.target), model.device)
    prefill_limit, decode_limit = (
        model.depth * limits.operations_per_second / operations,
        limits.bytes_per_second / size,
    )
    host = None
    if hosted := sum(dispatch.weight_bytes for dispatch in dispatches if dispatch.on_host):
        host = measure_limits(describe_cpu("cpu"), model.device.host)
        decode_limit = 1 / ((size - hosted) / limits.bytes_per_second + hosted / host.bytes_per_second)
    elif sequences > 1:
        shared = sum(
            weight_bytes(d.cost, sequences) if d.cost else d.weight_bytes for d in dispatches if d.weight_bytes
        )
        decode_limit = min(sequences * limits.bytes_per_second / shared, prefill_limit)
    phases, timelines = dict[str, Phase](), dict[str, Timeline]()
    with ExitStack() as stack:
        batch = [stack.enter_context(model.sequence()) for _ in range(sequences)]
        fill(model, batch, depth)
        plans = {
            "prefill": (batch[:1], (1, min(prefill, room)), prefill_limit),
            "decode": (batch, (min(decode, room), 1), decode_limit),
        }
        for name, (fed, (count, length), limit) in plans.items():
            draws = np.random.default_rng(0).integers(model.vocab_size, size=(1 + rounds, count, len(fed), length))
            first, *others = ([dict(zip(fed, feed, strict=True)) for feed in draw] for draw in draws.tolist())
            phases[name] = Phase(draws[0].size, draws[0].size / median_seconds(model, name, first, others), limit)
            if profile or trace:
                recording, seconds = record(model, first)
                timelines[name] = recording.timeline
                if profile:
                    phases[name] = with_profile(phases[name], model, recording, seconds, count, limits, host)
    if trace:
        workers = [model.device.name] if is_gpu(model) else [f"worker {number}" for number in range(model.threads)]
        write_trace(trace, timelines, dispatches, workers)
        for name, timeline in timelines.items():
            if timeline.dropped:
                notify(f"{trace} lacks the last {timeline.dropped:,} spans of {name}. Lower --{name} to see them all.")
    return Report(
        target=manifest.target,
        device=model.device.name,
        precision=manifest.precision,
        weights=manifest.weights,
        random_weights=model.checkpoint is None,
        threads=model.threads,
        depth=depth,
        bytes_per_token=size,
        operations_per_token=operations,
        limits=limits,
        prefill=phases["prefill"],
        decode=phases["decode"],
        sequences=sequences,
    )


def is_gpu(model: Model) -> bool:
    return isinstance(from_text(model.manifest.target), Gpu)


def records_times(model: Model) -> bool:
    """Only running tells: `vec` text holds the workers of the vyrec that printed it."""
    with model.sequence() as sequence:
        return record(model, [{sequence: [0]}])[0].timeline.is_recorded


def fill(model: Model, batch: list[Sequence], depth: int) -> None:
    if depth:
        histories = np.random.default_rng(1).integers(model.vocab_size, size=(len(batch), depth))
        with progress_bar("filling the cache", total=histories.size, unit=" tokens") as bar:
            model.feed(dict(zip(batch, histories, strict=True)), progress=bar.update)


def median_seconds(model: Model, name: str, first: Feeds, rounds: list[Feeds]) -> float:
    warmed = timed(model, first)  # Not counted: it pays for touching the arena and the cache.
    while is_gpu(model) and warmed < WARM_SECONDS:
        warmed += timed(model, first)
    return statistics.median(timed(model, feeds) for feeds in progress_bar(name, iterable=rounds, unit=" rounds"))


def timed(model: Model, feeds: Feeds) -> float:
    """Leaves the sequences as they were."""
    with rewinding(feeds):
        return feed_all(model, feeds)


@contextmanager
def rewinding(feeds: Feeds) -> Iterator[None]:
    lengths = {sequence: len(sequence) for sequence in feeds[0]}
    yield
    for sequence, length in lengths.items():
        sequence.truncate(length)


def feed_all(model: Model, feeds: Feeds) -> float:
    """On several ranks, the sequences go in as many groups, and each waits only for its own logits."""
    started, depth = time.perf_counter(), min(model.depth, len(feeds[0]))
    waits = deque[Callable[[], object]]()
    for tokens in feeds:
        for group in range(depth):
            if len(waits) == depth:
                waits.popleft()()
            waits.append(model.start(dict(list(tokens.items())[group::depth])))
    for wait in waits:
        wait()
    return time.perf_counter() - started


def record(model: Model, feeds: Feeds) -> tuple[Recording, float]:
    """With its seconds. A rewind may run steps of its own, which are left out."""
    runs, ends = [], {sequence: len(sequence) for sequence in feeds[0]}
    for sequence, tokens in (item for feed in feeds for item in feed.items()):
        runs.append(range(ends[sequence], ends[sequence] + len(tokens)))
        ends[sequence] += len(tokens)
    with rewinding(feeds), model.profiling(timeline := Timeline()) as busy:
        return Recording(busy, timeline, runs), feed_all(model, feeds)


def with_profile(
    phase: Phase, model: Model, recording: Recording, seconds: float, feeds: int, limits: Limits, host: Limits | None
) -> Phase:
    dispatches, kernels, layers = step_of(model.manifest).dispatches, Counter[str](), Counter[str]()
    for dispatch, busy in zip(dispatches, recording.busy.tolist(), strict=True):
        kernels[dispatch.kernel] += busy
        layers[dispatch.layer] += busy
    ran, total, profile = (+kernels).most_common(), kernels.total(), None
    if recording.timeline.is_recorded:
        workers = 1 if is_gpu(model) else model.threads
        profile = profile_kernels(recording, dispatches, limits, feeds, workers, host) or None
    return replace(
        phase,
        kernels={kernel: ticks / total for kernel, ticks in ran} or None,
        layers={layer: ticks / total for layer, ticks in layers.items() if layer and ticks} or None,
        kernel_microseconds={kernel: ticks / 1000 / feeds for kernel, ticks in ran if is_gpu(model)} or None,
        profile=profile,
        other_microseconds=seconds * 1e6 / feeds - sum(k.microseconds for k in profile.values()) if profile else None,
    )
