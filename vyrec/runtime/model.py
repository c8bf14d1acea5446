"""A loaded model: from the tokens of any number of sequences to logits."""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import Any, NoReturn, Self

import numpy as np

from vyrec.errors import ContextError, Error, InputError
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.budget import Budget, plan_budget
from vyrec.runtime.device import Device, Executable, Progress
from vyrec.runtime.forks import SHARED
from vyrec.runtime.pages import PagePool
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.step import Run, Step, step_of
from vyrec.runtime.timeline import Timeline
from vyrec.runtime.trails import SlotPool
from vyrec.runtime.weights import StoredWeights, WeightSource

Logits = dict[Sequence, np.ndarray]


class TokenModel:
    """Threads may share a model; their feeds take turns. Closing or dropping it frees its threads and memory."""

    def __init__(
        self,
        artifact: Artifact,
        weights: WeightSource,
        device: Device,
        context: int | None = None,
        progress: Progress | None = None,
        loaded: tuple[Executable, Budget] | None = None,
    ) -> None:
        """`loaded` is a step that is ready to run, as that of several ranks is."""
        self.manifest, self.device, self.threads = artifact.manifest, device, device.threads
        entry = step_of(self.manifest)
        budget = loaded[1] if loaded else plan_budget(entry, device, context, self.manifest.context)
        self._executable = loaded[0] if loaded else device.load(artifact, entry.name, weights, progress)
        self._step = Step(entry, self._executable, device.largest_output)
        self._pages = PagePool(self._executable, entry.page_positions, budget.pages, budget.tokens)
        self._slot_pools = [SlotPool(trail, self._pages, entry.page_positions) for trail in entry.trails]
        self._context = budget.context
        self._token_limit = entry.limit_of("tokens") or self.vocab_size
        self._lock = RLock()
        self._feeding: Collection[Sequence] = ()
        self._closed = False
        SHARED.add(self)
        if isinstance(weights, StoredWeights):
            try:
                weights.checkpoint.check_companions()
            except Error:
                self._executable.close()
                raise

    @property
    def context(self) -> int:
        """The most tokens that one sequence can hold."""
        return self._context

    @property
    def vocab_size(self) -> int:
        return self._step.vocab_size

    @property
    def depth(self) -> int:
        """How many feeds can be at work at once: one on each rank."""
        return self._step.pipeline.depth if self._step.pipeline else 1

    @property
    def failure(self) -> Error | None:
        """Why it can never run again, such as a lost GPU. Any thread may read it without waiting for a feed."""
        return self._executable.failure

    def sequence(self) -> Sequence:
        self._check_open()
        return Sequence(self)

    def feed(
        self, tokens: Mapping[Sequence, Iterable[int]], *, all_logits: bool = False, progress: Progress | None = None
    ) -> dict[Sequence, np.ndarray]:
        """Feed several sequences together, as `Sequence.feed` does one. After a failure, none has changed."""
        return self._begin(tokens, all_logits, progress, waits=True)()

    def start(self, tokens: Mapping[Sequence, Iterable[int]], *, all_logits: bool = False) -> Callable[[], Logits]:
        """Begin a `feed`, and return a function that waits for its result. Up to `depth` of them overlap."""
        return self._begin(tokens, all_logits, None, waits=False)

    @contextmanager
    def profiling(self, timeline: Timeline | None = None) -> Iterator[np.ndarray]:
        """An array to which feeds add the busy time of each of the step's dispatches: nanoseconds on a GPU.

        They also add each step, with its workers' spans, to `timeline`.
        """
        self._check_open()
        self._executable.profile = ticks = np.zeros(len(step_of(self.manifest).dispatches), np.int64)
        self._executable.timeline = timeline
        try:
            yield ticks
        finally:
            self._executable.profile = self._executable.timeline = None

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._check_idle()
                self._closed = True
                self._executable.close()

    def __reduce__(self) -> NoReturn:
        """A copy would share this one's cache and workers, but not its count of who uses them."""
        raise InputError("A model cannot be copied or pickled. Share it among threads, or load it again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(
        self, tokens: Mapping[Sequence, Iterable[int]], all_logits: bool, progress: Progress | None, waits: bool
    ) -> Callable[[], Logits]:
        if not isinstance(tokens, Mapping):
            raise InputError("model.feed takes {sequence: tokens}. For one text, use model.sequence().feed(tokens).")
        with self._lock:
            self._check_idle()
            try:
                self._feeding = tokens
                runs = {sequence: self._checked_run(sequence, new) for sequence, new in tokens.items()}
                finish = self._advance(runs, all_logits, progress, waits)
            finally:
                self._feeding = ()

        def result() -> Logits:
            logits = finish()
            if not all_logits:
                return {sequence: logits[row] for row, sequence in enumerate(runs)}
            ends = np.cumsum([len(run.tokens) for run in runs.values()], dtype=int)
            return dict(zip(runs, np.split(logits, ends), strict=False))

        return result

    def _advance(
        self, runs: dict[Sequence, Run], all_logits: bool, progress: Progress | None, waits: bool
    ) -> Callable[[], np.ndarray]:
        def finish() -> np.ndarray:
            with self._lock, rewinding_on_failure(runs):
                return wait()

        with rewinding_on_failure(runs):
            for sequence, run in runs.items():
                self._catch_up(sequence)
                self._pages.own(run.table, run.start)
                self._pages.extend(run.table, run.start + len(run.tokens))
            wait = self._step.start(list(runs.values()), all_logits, progress)
            logits = wait() if waits else None
            for sequence, run in runs.items():
                sequence._tokens += run.tokens
        return finish if logits is None else lambda: logits

    def _catch_up(self, sequence: Sequence) -> None:
        """Compute again the tokens whose trails a rewind found gone."""
        if sequence._trails and (start := sequence._trails.length) < len(sequence):
            feeding = self._feeding
            try:
                self._feeding = feeding or (sequence,)  # A signal's handler may run during the step.
                self._pages.own(sequence._table, start)
                self._step([Run(sequence._tokens[start:], start, sequence._table, sequence._trails)], False, None)
            except BaseException:
                sequence._trails.rewind(start)
                raise
            finally:
                self._feeding = feeding

    def _checked_run(self, sequence: Sequence, tokens: Iterable[int]) -> Run:
        if not isinstance(sequence, Sequence) or sequence.model is not self:
            raise InputError(f"{sequence!r:.60} is not a sequence of this model. Start one with model.sequence().")
        sequence._check_open()
        ids = checked_ids(tokens, self._token_limit)
        if len(sequence) + len(ids) > self._context:
            raise ContextError(
                f"The sequence has {len(sequence):,} tokens and cannot take {len(ids):,} more: the context holds "
                f"{self._context:,}. Truncate it, or load the model with a larger context (--context)."
            )
        return Run(ids, len(sequence), sequence._table, sequence._trails)

    def _forget_threads(self) -> None:
        self._lock, self._feeding = RLock(), ()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("The model is closed. Load it again with vyrec.load.")

    def _check_idle(self) -> None:
        self._check_open()
        if self._feeding:
            raise InputError("The model is in the middle of a feed. Do not use it from a progress callback.")


@contextmanager
def rewinding_on_failure(runs: dict[Sequence, Run]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for sequence, run in runs.items():
            sequence._rewind(run.start)
        raise


def checked_ids(tokens: Any, limit: int) -> list[int]:
    try:
        given = [] if isinstance(tokens, str | bytes | set | dict) else list(tokens)
        ids = list(map(operator.index, given))
    except TypeError:
        ids = []
    if not ids or bool in map(type, given):
        raise InputError(
            f"feed takes a list of one or more token ids, not {tokens!r:.60}. For text, use model.tokenizer.encode."
        )
    if min(ids) < 0 or max(ids) >= limit:
        place = next(place for place, token in enumerate(ids) if not 0 <= token < limit)
        raise InputError(f"tokens[{place}] is {ids[place]}, outside the vocabulary. Use ids from 0 to {limit - 1}.")
    return ids
