"""A loaded model: from the tokens of any number of sequences to logits and other outputs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any, NoReturn, Self, overload

import numpy as np

from vyrec.errors import ContextError, Error, InputError
from vyrec.runtime.abi import BEST_LOGITS, BEST_TOKENS, LOGITS
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.budget import Budget, most_drafts, plan_budget, tokens_in
from vyrec.runtime.candidates import Candidates, LeftLogits
from vyrec.runtime.device import Device, Executable, Progress
from vyrec.runtime.forks import SHARED
from vyrec.runtime.hybrid_cache import HybridCache, HybridCaches
from vyrec.runtime.manifest import Buffer
from vyrec.runtime.pages import PagePool, WindowPagePool
from vyrec.runtime.relinking import Linked, Relinks
from vyrec.runtime.requests import checked_ids, checked_outputs, checked_remaining
from vyrec.runtime.results import Fed, Logits, Outputs, by_sequence, fed_from, logits_of
from vyrec.runtime.second_programs import SecondPrograms
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.signature import Signature
from vyrec.runtime.step import Arrays, Segment, Step, step_of
from vyrec.runtime.timeline import Timeline
from vyrec.runtime.weights import StoredWeights, WeightSource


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
        self.manifest, self.code, self.device, self.threads = artifact.manifest, artifact.code, device, device.threads
        entry = step_of(self.manifest)
        budget = loaded[1] if loaded else plan_budget(entry, device, context, self.manifest.context)
        self._executable = loaded[0] if loaded else device.load(artifact, entry.name, weights, progress)
        self._step = Step(entry, self._executable, device.largest_output)
        pool = WindowPagePool if entry.only_windows else PagePool
        self._pages = pool(self._executable, entry.page_positions, budget.pages, budget.tokens)
        sharers = self.manifest.sharing(entry)
        self._new_hybrids = HybridCaches([entry, *sharers], self._pages)
        self._context = budget.context
        self._invariant_tokens = (self._step.pipeline or entry).invariant_tokens
        self._token_limit = entry.limit_of("tokens") or self.vocab_size
        self._second = SecondPrograms(sharers, self._executable, self._pages, device.largest_output, self._token_limit)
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
        return int(self._step.outputs[LOGITS].shape[-1])

    @property
    def outputs(self) -> dict[str, Buffer]:
        """What a feed can give, by name: `logits` and any others, each with its `shape` and `dtype`."""
        return dict(self._step.outputs)

    @property
    def programs(self) -> dict[str, Signature]:
        """The second programs that `call` runs, by name, each with its `inputs` and `outputs`."""
        return self._second.signatures

    @property
    def depth(self) -> int:
        """How many feeds can be at work at once: one on each rank."""
        return self._step.pipeline.depth if self._step.pipeline else 1

    @property
    def step_tokens(self) -> int:
        """The most that one step takes. A longer feed takes several."""
        return self._step.entry.bounds["tokens"]

    @property
    def most_drafts(self) -> int:
        """The most that `Sequence.reserve_drafts` ever gives."""
        return most_drafts(self._step.entry)

    @property
    def invariant_tokens(self) -> int:
        """In any step of up to so many tokens, a token's logits have the same bits."""
        return self._invariant_tokens

    @property
    def candidate_count(self) -> int:
        """How many tokens `feed_for_candidates` lists. It is 0 on a CPU, and for a small vocabulary."""
        return self._step.rows[BEST_TOKENS].shape[0] if self._step.has_candidates else 0

    @property
    def failure(self) -> Error | None:
        """Why it can never run again, such as a lost GPU. Any thread may read it without waiting for a feed."""
        return self._executable.failure

    def limit_cache(self, size: int) -> None:
        """Let the KV cache grow to at most `size` bytes, since another model needs the rest."""
        tokens = tokens_in(entry := self._step.entry, size)
        self._pages.limit(size // max(entry.page_bytes, 1), tokens)
        self._context = min(self._context, tokens)

    def sequence(self) -> Sequence:
        self._check_open()
        return Sequence(self)

    @overload
    def feed(
        self, tokens: Mapping[Sequence, Iterable[int]], *, all_logits: bool = ..., progress: Progress | None = ...
    ) -> Logits: ...

    @overload
    def feed(
        self,
        tokens: Mapping[Sequence, Iterable[int]],
        *,
        all_logits: bool = ...,
        progress: Progress | None = ...,
        outputs: Iterable[str],
    ) -> Outputs: ...

    def feed(
        self,
        tokens: Mapping[Sequence, Iterable[int]],
        *,
        all_logits: bool = False,
        progress: Progress | None = None,
        outputs: Iterable[str] | None = None,
    ) -> Logits | Outputs:
        """Feed several sequences together, as `Sequence.feed` does one. After a failure, none has changed."""
        if outputs is None:
            return logits_of(self._begin(tokens, all_logits, [LOGITS], progress, waits=True)())
        return self._begin(tokens, all_logits, checked_outputs(outputs, self._step), progress, waits=True)()

    def start(
        self,
        tokens: Mapping[Sequence, Iterable[int]],
        *,
        all_logits: bool = False,
        remaining: Mapping[Sequence, int] = {},
    ) -> Callable[[], Logits]:
        """Begin a `feed`, and return a function that waits for its result. Up to `depth` of them overlap.

        For a prompt that is fed in chunks, `remaining` says how many of its tokens are still to come. Such a sequence
        gets no logits, and the model may skip layers that only the prompt's end needs.
        """
        finish = self._begin(tokens, all_logits, [LOGITS], None, waits=False, remaining=remaining)
        return lambda: logits_of(finish())

    def submit(
        self,
        tokens: Mapping[Sequence, Iterable[int]],
        *,
        all_logits: bool = False,
        remaining: Mapping[Sequence, int] = {},
        outputs: Collection[str] = (),
        candidates: bool = False,
        progress: Progress | None = None,
    ) -> Callable[[], dict[Sequence, Fed]]:
        """As `start`, with all that an engine needs: named `outputs`, and `candidates` in place of whole rows."""
        if candidates and not self.candidate_count:
            raise InputError("This model finds no candidates, as its candidate_count is 0. Use feed.")
        wanted = [BEST_LOGITS, BEST_TOKENS] if candidates else [LOGITS]
        if outputs:
            wanted += checked_outputs(outputs, self._step)
        left = list[LeftLogits]() if candidates else None
        finish = self._begin(tokens, all_logits, wanted, progress, not self._step.pipeline, remaining, left)

        def fed() -> dict[Sequence, Fed]:
            fetches = (partial(self._row_of, logits, row) for logits in left or () for row in range(logits.rows))
            return {sequence: fed_from(arrays, all_logits, fetches) for sequence, arrays in finish().items()}

        return fed

    def feed_for_candidates(
        self,
        tokens: Mapping[Sequence, Iterable[int]],
        *,
        progress: Progress | None = None,
        remaining: Mapping[Sequence, int] = {},
    ) -> dict[Sequence, Candidates]:
        """As `feed`, but the logits stay on the GPU until one asks for them. `remaining` is as for `start`.

        Drop the result before the next feed, which must otherwise copy them all first.
        """
        found = self.submit(tokens, remaining=remaining, candidates=True, progress=progress)()
        return {sequence: row for sequence, fed in found.items() for row in fed.rows if isinstance(row, Candidates)}

    def call(
        self,
        program: str,
        inputs: Mapping[Sequence, Mapping[str, Any]],
        *,
        start: Mapping[Sequence, int] = {},
        all_logits: bool = False,
        outputs: Iterable[str] | None = None,
    ) -> Outputs:
        """Run a second program on several sequences together, as `Sequence.call` does on one."""
        if not isinstance(inputs, Mapping) or not isinstance(start, Mapping) or not start.keys() <= inputs.keys():
            raise InputError(
                "model.call takes {sequence: inputs}, and as its start {sequence: position} for any of them."
            )
        with self._turn(inputs):
            for sequence in inputs:
                self._check_own(sequence)
            return self._second.call(program, inputs, start, all_logits, outputs, self._context, self._fill_windows)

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

    def link(self, artifact: Artifact) -> Linked:
        """For `vyrec tune`, as `Relinks` describes."""
        self._check_open()
        assert isinstance(self._executable, Relinks)
        return self._executable.link(artifact)

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._check_idle()
                self._closed = True
                self._second.close()
                self._executable.close()

    def __reduce__(self) -> NoReturn:
        """A copy would share this one's cache and workers, but not its count of who uses them."""
        raise InputError("A model cannot be copied or pickled. Share it among threads, or load it again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _turn(self, sequences: Collection[Sequence]) -> Iterator[None]:
        with self._lock:
            self._check_idle()
            try:
                self._feeding = sequences
                yield
            finally:
                self._feeding = ()

    def _begin(
        self,
        tokens: Mapping[Sequence, Iterable[int]],
        all_logits: bool,
        wanted: list[str],
        progress: Progress | None,
        waits: bool,
        remaining: Mapping[Sequence, int] = {},
        left_logits: list[LeftLogits] | None = None,
    ) -> Callable[[], Outputs]:
        if not isinstance(tokens, Mapping):
            raise InputError("model.feed takes {sequence: tokens}. For one text, use model.sequence().feed(tokens).")
        with self._turn(tokens):
            segments = {sequence: self._checked_segment(sequence, new) for sequence, new in tokens.items()}
            for sequence, count in checked_remaining(remaining, segments, all_logits).items():
                segments[sequence] = segments[sequence]._replace(remaining=count)
            finish = self._advance(segments, all_logits, wanted, progress, waits, left_logits)
        return lambda: by_sequence(finish(), segments, self._step, all_logits)

    def _advance(
        self,
        segments: dict[Sequence, Segment],
        all_logits: bool,
        wanted: list[str],
        progress: Progress | None,
        waits: bool,
        left_logits: list[LeftLogits] | None,
    ) -> Callable[[], Arrays]:
        def finish() -> Arrays:
            with self._lock:
                try:
                    return wait()
                except BaseException:
                    rewind(segments)
                    raise

        try:
            for sequence, segment in segments.items():
                # What lies in the KV cache beyond its tokens was a guess at these.
                if sequence._reached or sequence._aside:
                    sequence._rewind(segment.start)
                if segment.hybrid:
                    end = segment.start + len(segment.tokens) + segment.remaining
                    if end > segment.hybrid.drafts.stop:
                        segment.hybrid.settle()
                    every_row = all_logits or any(self._step.rows[name].per_token for name in wanted)
                    self._recompute(sequence, segment.hybrid, segment.start if every_row else end - 1, end)
                self._pages.make_writable(segment.table, segment.start, segment.start + len(segment.tokens))
            wait = self._step.start(list(segments.values()), all_logits, wanted, progress, left_logits)
            results = wait() if waits else None
            for sequence, segment in segments.items():
                sequence._tokens += segment.tokens
        except BaseException:
            rewind(segments)
            raise
        return finish if results is None else lambda: results

    def _row_of(self, logits: LeftLogits, row: int) -> np.ndarray:
        with self._turn(()):
            return logits.row(row)

    def _catch_up(self, sequence: Sequence) -> None:
        """After a rewind. Missing windows wait for the next feed, which may be so long that it fills them anyway."""
        hybrid, length = sequence._hybrid, len(sequence)
        if hybrid and hybrid.length < length and not hybrid.lacks_windows_for(length):
            self._recompute(sequence, hybrid, length, length)

    def _fill_windows(self, sequence: Sequence) -> HybridCache:
        hybrid, length = sequence._hybrid, len(sequence)
        assert hybrid
        if hybrid.length < length or hybrid.lacks_windows_for(length):
            self._recompute(sequence, hybrid, length, length)
        return hybrid

    def _recompute(self, sequence: Sequence, hybrid: HybridCache, wanted: int, end: int) -> None:
        """Run the tokens whose sliding windows or recurrent state are gone. The other arguments are for `expect`."""
        hybrid.expect(wanted, end)
        if (start := hybrid.length) < len(sequence):
            feeding = self._feeding
            try:
                self._feeding = feeding or (sequence,)  # A signal's handler may run during the step.
                self._pages.own(sequence._table, start)
                self._step.start([Segment(sequence._tokens[start:], start, sequence._table, hybrid)], False, (), None)()
            except BaseException:
                hybrid.rewind(start)
                raise
            finally:
                self._feeding = feeding

    def _check_own(self, sequence: Sequence) -> None:
        if not isinstance(sequence, Sequence) or sequence._model is not self:
            raise InputError(f"{sequence!r:.60} is not a sequence of this model. Start one with model.sequence().")
        sequence._check_open()

    def _end_of(self, sequence: Sequence, program: str) -> int:
        return self._second.end_of(sequence, program, self._context)

    def _checked_segment(self, sequence: Sequence, tokens: Iterable[int]) -> Segment:
        self._check_own(sequence)
        ids, start = checked_ids(tokens, self._token_limit), len(sequence._tokens)
        if start + len(ids) > self._context:
            raise ContextError(
                f"The sequence has {len(sequence):,} tokens and cannot take {len(ids):,} more: the context holds "
                f"{self._context:,}. Truncate it, or load the model with a larger context (--context)."
            )
        return Segment(ids, start, sequence._table, sequence._hybrid)

    def _forget_threads(self) -> None:
        self._lock, self._feeding = RLock(), ()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("The model is closed. Load it again with vyrec.load.")

    def _check_idle(self) -> None:
        self._check_open()
        if self._feeding:
            raise InputError("The model is in the middle of a feed. Do not use it from a progress callback.")


def rewind(segments: dict[Sequence, Segment]) -> None:
    for sequence, segment in segments.items():
        sequence._rewind(segment.start)
