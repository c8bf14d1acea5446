"""Times and records feeds of a model, and leaves its sequences as they were."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from vyrec.driver.loading.model import Model
from vyrec.driver.terminal import progress_bar
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.timeline import Timeline
from vyrec.targets import from_text
from vyrec.tools.bench.profile import Recording

Feeds = list[dict[Sequence, list[int]]]

WARM_SECONDS = 0.5
"""An idle GPU lowers its clock, and takes about this long to raise it."""


def is_gpu(model: Model) -> bool:
    return not from_text(model.manifest.target).is_host


def records_times(model: Model) -> bool:
    """Only running tells: `vec` text holds the workers of the vyrec that printed it."""
    with model.sequence() as sequence:
        return record(model, [{sequence: [0]}])[0].timeline.is_recorded


def fill(model: Model, batch: list[Sequence], depth: int) -> None:
    if depth:
        contexts = np.random.default_rng(1).integers(model.vocab_size, size=(len(batch), depth))
        with progress_bar("filling the KV cache", total=contexts.size, unit=" tokens") as bar:
            model.feed(dict(zip(batch, contexts, strict=True)), progress=bar.update)


def median_seconds(model: Model, name: str, first: Feeds, rounds: list[Feeds]) -> float:
    warmed = timed(model, first)  # Not counted: it pays for touching the arena and the KV cache.
    while is_gpu(model) and warmed < WARM_SECONDS:
        warmed += timed(model, first)
    return statistics.median(timed(model, feeds) for feeds in progress_bar(name, iterable=rounds, unit=" rounds"))


def timed(model: Model, feeds: Feeds) -> float:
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
    segments, ends = [], {sequence: len(sequence) for sequence in feeds[0]}
    for sequence, tokens in (item for feed in feeds for item in feed.items()):
        segments.append(range(ends[sequence], ends[sequence] + len(tokens)))
        ends[sequence] += len(tokens)
    with rewinding(feeds), model.profiling(timeline := Timeline()) as busy:
        return Recording(busy, timeline, segments), feed_all(model, feeds)
