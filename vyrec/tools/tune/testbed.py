"""Runs candidates in the loaded model itself, so that they meet its weights, its caches and their neighbours."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vyrec.driver.loading.model import Model
from vyrec.errors import CheckpointError
from vyrec.runtime.abi import PAGE_POSITIONS
from vyrec.runtime.relinking import Linked
from vyrec.runtime.sequence import Sequence as TokenSequence
from vyrec.runtime.steady_time import steady_time
from vyrec.runtime.timeline import Timeline
from vyrec.targets.gpu import SMALL_BATCH
from vyrec.tools.bench.stopwatch import WARM_SECONDS, is_gpu
from vyrec.tools.tune.budget import Budget
from vyrec.tools.tune.recompiler import Choices, Compiled
from vyrec.tools.tune.workloads import DEPTH, PROMPT, Workload, workloads_for

BURST_SECONDS, MOST_STEPS = 0.04, 16
SETTLING_SECONDS = 0.02
"""The threads of the code that ran before spin for about half as long."""
FILLING_SHARE = 1 / 25
"""Of the budget, for the KV cache."""
CHECKED_ROWS, LEAST_TOLERANCE, ROUNDINGS = 8, 1e-4, 3


@dataclass(eq=False)
class Trial:
    """The model's code with some choices."""

    choices: Choices
    code: Linked = field(default=Linked(nullcontext, lambda: None))
    keeps_bits: bool = True
    """Whether its logits must be those of the untuned model."""
    is_wrong: bool = False
    digests: dict[Workload, int] = field(default_factory=dict)


class Timing(NamedTuple):
    seconds: float
    """Of a step."""
    dispatches: np.ndarray
    """Each one's seconds of it, if it was profiled."""


class Testbed:
    __test__ = False

    def __init__(self, model: Model, budget: Budget, clock: Callable[[], float] = steady_time) -> None:
        self.model, self.untuned, self._budget, self._clock = model, Trial({}), budget, clock
        self._last: Trial | None = None
        """That ran. It is None after a pause."""
        self._warmed: dict[tuple[Workload, bool], set[Trial]] = {}
        """For the latest kind of step only, since a GPU keeps few recordings."""
        self._steps, self._expected = dict[Workload, int](), dict[Workload, np.ndarray]()
        self._empty, self._deep = model.sequence(), model.sequence()
        largest = max(min(model.step_tokens, model.context // 2), 1)
        self._tokens = np.random.default_rng(0).integers(model.vocab_size, size=DEPTH + largest * MOST_STEPS).tolist()
        self._fill(prompt := min(largest, PROMPT))
        self.workloads = workloads_for(prompt, largest, len(self._deep))

    def link(self, compiled: Sequence[Compiled], keeps_bits: Callable[[Choices], bool]) -> list[Trial]:
        """A GPU's driver compiles them side by side."""
        self._last, self._warmed = None, {}
        with ThreadPoolExecutor(max(len(compiled), 1), "vyrec-link") as threads:
            codes = threads.map(self.model.link, (each.artifact for each in compiled))
            return [
                Trial(each.choices, code, keeps_bits(each.choices)) for each, code in zip(compiled, codes, strict=True)
            ]

    def time(self, trial: Trial, workload: Workload, profiled: bool) -> Timing:
        """The median of a few steps. Their logits must repeat, or the trial `is_wrong`."""
        with self._running(trial):
            self._warmed = {(workload, profiled): (warmed := self._warmed.get((workload, profiled), set()))}
            if trial not in warmed and (is_gpu(self.model) or workload not in self._steps):
                for _ in range(1 + is_gpu(self.model)):  # A GPU records a step, and then makes a graph of it.
                    seconds = self._burst(workload, 1, profiled)[0].seconds
                warmed.add(trial)
                most = min(MOST_STEPS, (self.model.context - workload.depth) // workload.tokens)
                self._steps.setdefault(workload, max(min(round(BURST_SECONDS / seconds), most), 1))
            timing, digest = self._burst(workload, self._steps[workload], profiled)
            trial.is_wrong |= (self.untuned if trial.keeps_bits else trial).digests.setdefault(
                workload, digest
            ) != digest
            return timing
        return Timing(np.nan, np.array(np.nan))

    def check(self, trial: Trial, workloads: Sequence[Workload]) -> None:
        """Where sums may have another order, logits may differ as much as decoding and prefill do without tuning."""
        if trial.keeps_bits:
            return
        with self._running(self.untuned):
            self._expected |= {each: self._rows(each) for each in workloads if each not in self._expected}
            tolerance = self._tolerance
        with self._running(trial):
            trial.is_wrong |= any(distance(self._rows(each), self._expected[each]) > tolerance for each in workloads)

    def check_batch_invariance(self, trial: Trial) -> None:
        """Tokens of a long and of a short sequence have the bits that they have alone, in each small batch."""
        model = self.model
        most = min(model.invariant_tokens, SMALL_BATCH, model.context - len(self._deep))
        with self._running(trial):
            long, short = (self._decoded(depth, most) for depth in (len(self._deep), 0))
            for tokens in range(2, most + 1):
                with self._deep.fork() as first, self._empty.fork() as second:
                    feeds = {first: self._tokens[: tokens // 2], second: self._tokens[: tokens - tokens // 2]}
                    found = model.feed(feeds, all_logits=True).values()
                for own, alone in zip(found, (long, short), strict=True):
                    trial.is_wrong |= not np.array_equal(own, alone[: len(own)])

    @cached_property
    def _tolerance(self) -> float:
        count = min(2 * CHECKED_ROWS, self.model.context)
        with self._empty.fork() as sequence:
            together = sequence.feed(self._tokens[:count], all_logits=True)
        return max(ROUNDINGS * distance(self._decoded(0, count), together), LEAST_TOLERANCE)

    @contextmanager
    def _running(self, trial: Trial) -> Iterator[None]:
        self._budget.check()
        try:
            with trial.code.running():
                if trial is not self._last:
                    is_idle, start = self._last is None and self.model.device.is_accelerator, self._clock()
                    while self._clock() - start < (WARM_SECONDS if is_idle else SETTLING_SECONDS):
                        self._decoded(0, 1)
                    self._last = trial
                yield
        except CheckpointError:  # Its logits are not finite.
            if trial is self.untuned or self.model.failure:
                raise
            trial.is_wrong = True

    def _fill(self, chunk: int) -> None:
        depth = min(DEPTH, self.model.context // 2 - chunk) // PAGE_POSITIONS * PAGE_POSITIONS
        end = self._budget.spent + FILLING_SHARE * self._budget.seconds
        while len(self._deep) < depth and self._budget.spent < end:
            self._deep.feed(self._tokens[-depth:][len(self._deep) :][:chunk])
            self._budget.check()

    def _fork(self, depth: int) -> TokenSequence:
        return (self._deep if depth else self._empty).fork()

    def _decoded(self, depth: int, count: int) -> np.ndarray:
        with self._fork(depth) as sequence:
            return np.stack([sequence.feed([token]).copy() for token in self._tokens[:count]])

    def _rows(self, workload: Workload) -> np.ndarray:
        """Several rows of logits from steps of its size, since one may differ by a near tie in a router."""
        if workload.tokens == 1:
            return self._decoded(workload.depth, min(CHECKED_ROWS, self.model.context - workload.depth))
        parts = np.array_split(self._tokens[: workload.tokens], min(CHECKED_ROWS, workload.tokens))
        rounds = CHECKED_ROWS // len(parts)
        rows = list[np.ndarray]()
        for shift in range(rounds):
            with ExitStack() as stack:
                feeds = {
                    stack.enter_context(self._fork(workload.depth)): (part + shift) % self.model.vocab_size
                    for part in parts
                }
                rows += (row.copy() for row in self.model.feed(feeds).values())
        return np.stack(rows)

    def _burst(self, workload: Workload, steps: int, profiled: bool) -> tuple[Timing, int]:
        """Each step has other tokens, so it reads other experts."""
        seconds, profiles, size = list[float](), list[np.ndarray](), workload.tokens
        with self._fork(workload.depth) as sequence:
            for step in range(steps):
                tokens, timeline = self._tokens[step * size :][:size], Timeline()
                with self.model.profiling(timeline) if profiled else nullcontext() as busy:
                    start = self._clock()
                    logits = sequence.feed(tokens, all_logits=not workload.is_prompt)
                    seconds.append(self._clock() - start)
                profiles.append(np.zeros(0) if busy is None else self._shares(busy, timeline, seconds[-1]))
        return Timing(float(np.median(seconds)), np.median(profiles, axis=0)), zlib.crc32(logits.data)

    def _shares(self, busy: np.ndarray, timeline: Timeline, seconds: float) -> np.ndarray:
        """On a CPU, a dispatch takes the time by which it ends after all earlier ones. That counts idle workers too."""
        if is_gpu(self.model):
            return busy / 1e9
        if not timeline.dropped:
            busy = np.zeros_like(busy)
            for call in timeline.calls:
                np.maximum.at(ends := np.zeros_like(busy), call.spans[:, 1], call.spans[:, 3])
                busy += np.diff(np.maximum.accumulate(ends), prepend=0)
        return busy * seconds / busy.sum()


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    """The median over the rows, relative to their spread."""
    return float(np.median((found - expected).std(axis=1) / expected.std(axis=1).clip(1e-30)))
