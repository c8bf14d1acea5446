"""Times a model's prefill and decode."""

import statistics
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from vyrec.driver.model import Model
from vyrec.driver.terminal import progress_bar
from vyrec.runtime.step import step_of

Feeds = list[list[int]]


@dataclass(frozen=True)
class Phase:
    tokens: int
    tokens_per_second: float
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
    prefill: Phase
    decode: Phase


def measure(model: Model, *, prefill: int, decode: int, rounds: int, profile: bool) -> Report:
    manifest, dispatches = model.manifest, step_of(model.manifest).dispatches
    return Report(
        target=manifest.target,
        precision=manifest.precision,
        weights=manifest.weights,
        random_weights=model.checkpoint is None,
        threads=model.threads,
        bytes_per_token=sum(dispatch.weight_bytes for dispatch in dispatches),
        operations_per_token=sum(dispatch.operations for dispatch in dispatches),
        prefill=measure_phase(model, "prefill", (1, min(prefill, model.context)), rounds, profile),
        decode=measure_phase(model, "decode", (min(decode, model.context), 1), rounds, profile),
    )


def measure_phase(model: Model, name: str, shape: tuple[int, int], rounds: int, profile: bool) -> Phase:
    """`shape` is the number of feeds in a round, and of tokens in a feed."""
    # The first round is not counted: it pays for touching the arena and the cache.
    draws: list[Feeds] = np.random.default_rng(0).integers(model.vocab_size, size=(1 + rounds, *shape)).tolist()
    _, *seconds = (timed(model, feeds) for feeds in progress_bar(name, iterable=draws, unit=" rounds"))
    tokens = shape[0] * shape[1]
    return Phase(tokens, tokens / statistics.median(seconds), kernel_shares(model, draws[0]) if profile else None)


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
