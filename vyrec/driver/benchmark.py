"""Times a model's prefill and decode."""

import statistics
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from vyrec.driver.limits import Limits, measure_limits
from vyrec.driver.model import Model
from vyrec.driver.terminal import progress_bar
from vyrec.errors import ContextError
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.step import step_of
from vyrec.targets import Gpu, from_text

Feeds = list[list[int]]

WARM_SECONDS = 0.5
"""An idle GPU lowers its clock, and takes about this long to raise it."""


@dataclass(frozen=True)
class Phase:
    tokens: int
    tokens_per_second: float
    limit: float
    """The tokens a second that the machine's arithmetic allows for prefill, and its memory for decode."""
    kernels: dict[str, float] | None
    """Each kernel's share of the workers' busy time, largest first."""
    layers: dict[str, float] | None
    """The same for the parts of each layer, as `layers.3.moe`, in the model's order."""
    kernel_microseconds: dict[str, float] | None
    """On a GPU, each kernel's time in one feed, by the device's clock, with each dispatch run alone."""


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


def measure(model: Model, *, prefill: int, decode: int, rounds: int, profile: bool, depth: int = 0) -> Report:
    manifest, dispatches, room = model.manifest, step_of(model.manifest).dispatches, model.context - depth
    if room < 1:
        raise ContextError(f"--depth {depth:,} fills the context of {model.context:,}. Lower it, or raise --context.")
    size, operations = sum(d.weight_bytes for d in dispatches), sum(d.operations for d in dispatches)
    limits = measure_limits(from_text(manifest.target), model.device)
    with model.sequence() as sequence:
        if depth:
            with progress_bar("filling the cache", total=depth, unit=" tokens") as bar:
                sequence.feed(np.random.default_rng(1).integers(model.vocab_size, size=depth), progress=bar.update)
        phase = partial(measure_phase, model, sequence, rounds=rounds, profile=profile)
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
            prefill=phase("prefill", (1, min(prefill, room)), limits.operations_per_second / operations),
            decode=phase("decode", (min(decode, room), 1), limits.bytes_per_second / size),
        )


def measure_phase(
    model: Model, sequence: Sequence, name: str, shape: tuple[int, int], limit: float, rounds: int, profile: bool
) -> Phase:
    """`shape` is the number of feeds in a round, and of tokens in a feed."""
    first, *draws = np.random.default_rng(0).integers(model.vocab_size, size=(1 + rounds, *shape)).tolist()
    is_gpu = isinstance(from_text(model.manifest.target), Gpu)
    warmed = timed(sequence, first)  # Not counted: it pays for touching the arena and the cache.
    while is_gpu and warmed < WARM_SECONDS:
        warmed += timed(sequence, first)
    seconds = [timed(sequence, feeds) for feeds in progress_bar(name, iterable=draws, unit=" rounds")]
    (kernels, layers), tokens = (
        busy_times(model, sequence, first) if profile else (Counter(), Counter()),
        shape[0] * shape[1],
    )
    times = {kernel: ticks / 1000 / shape[0] for kernel, ticks in kernels.most_common() if is_gpu}
    return Phase(
        tokens,
        tokens / statistics.median(seconds),
        limit,
        kernels={kernel: ticks / kernels.total() for kernel, ticks in kernels.most_common()} or None,
        layers={layer: ticks / layers.total() for layer, ticks in layers.items() if layer} or None,
        kernel_microseconds=times or None,
    )


def timed(sequence: Sequence, feeds: Feeds) -> float:
    """Leaves the sequence as it was."""
    length, started = len(sequence), time.perf_counter()
    for tokens in feeds:
        sequence.feed(tokens)
    seconds = time.perf_counter() - started
    sequence.truncate(length)
    return seconds


def busy_times(model: Model, sequence: Sequence, feeds: Feeds) -> tuple[Counter[str], Counter[str]]:
    """By kernel and by layer, of those that ran."""
    with model.profiling() as ticks:
        timed(sequence, feeds)
    kernels, layers = Counter[str](), Counter[str]()
    for dispatch, busy in zip(step_of(model.manifest).dispatches, ticks.tolist(), strict=True):
        kernels[dispatch.kernel] += busy
        layers[dispatch.layer] += busy
    return +kernels, +layers
