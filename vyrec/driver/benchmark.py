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
from vyrec.runtime.step import step_of
from vyrec.targets import from_text

Feeds = list[list[int]]


@dataclass(frozen=True)
class Phase:
    tokens: int
    tokens_per_second: float
    limit: float
    """The tokens a second that the machine's arithmetic allows for prefill, and its memory for decode."""
    kernels: dict[str, float] | None
    """Each kernel's share of the workers' busy time, largest first."""


@dataclass(frozen=True)
class Report:
    target: str
    precision: str
    weights: str | None
    random_weights: bool
    threads: int
    bytes_per_token: int
    """Of weights, which bound decode."""
    operations_per_token: int
    """On weights, which bound prefill."""
    limits: Limits
    prefill: Phase
    decode: Phase


def measure(model: Model, *, prefill: int, decode: int, rounds: int, profile: bool) -> Report:
    manifest, dispatches = model.manifest, step_of(model.manifest).dispatches
    size, operations = sum(d.weight_bytes for d in dispatches), sum(d.operations for d in dispatches)
    limits = measure_limits(from_text(manifest.target), model.threads)
    phase = partial(measure_phase, model, rounds=rounds, profile=profile)
    return Report(
        target=manifest.target,
        precision=manifest.precision,
        weights=manifest.weights,
        random_weights=model.checkpoint is None,
        threads=model.threads,
        bytes_per_token=size,
        operations_per_token=operations,
        limits=limits,
        prefill=phase("prefill", (1, min(prefill, model.context)), limits.operations_per_second / operations),
        decode=phase("decode", (min(decode, model.context), 1), limits.bytes_per_second / size),
    )


def measure_phase(model: Model, name: str, shape: tuple[int, int], limit: float, rounds: int, profile: bool) -> Phase:
    """`shape` is the number of feeds in a round, and of tokens in a feed."""
    # The first round is not counted: it pays for touching the arena and the cache.
    draws: list[Feeds] = np.random.default_rng(0).integers(model.vocab_size, size=(1 + rounds, *shape)).tolist()
    _, *seconds = (timed(model, feeds) for feeds in progress_bar(name, iterable=draws, unit=" rounds"))
    tokens = shape[0] * shape[1]
    return Phase(
        tokens, tokens / statistics.median(seconds), limit, kernel_shares(model, draws[0]) if profile else None
    )


def timed(model: Model, feeds: Feeds) -> float:
    with model.sequence() as sequence:
        started = time.perf_counter()
        for tokens in feeds:
            sequence.feed(tokens)
        return time.perf_counter() - started


def kernel_shares(model: Model, feeds: Feeds) -> dict[str, float]:
    with model.profiling() as ticks:
        timed(model, feeds)
    totals = Counter[str]()
    for dispatch, busy in zip(step_of(model.manifest).dispatches, ticks.tolist(), strict=True):
        totals[dispatch.kernel] += busy
    return {kernel: busy / max(totals.total(), 1) for kernel, busy in totals.most_common()}
