"""Shares a model's steps among the jobs that come and go."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Condition, Thread
from time import monotonic
from typing import Self

from vyrec.errors import ContextError, Error
from vyrec.runtime.model import Logits, TokenModel
from vyrec.server.jobs import Job, Update
from vyrec.server.metrics import Metrics
from vyrec.server.prefixes import KeptPrefixes, longest_match, shared_length
from vyrec.server.settings import Settings

FULL_PIECE = 512
"""The tokens of prompts that a step takes while no answer is waiting for it."""
WORTH_WAITING = 16
"""A job sits out a step in which another computes this many of its next tokens."""

Feeds = dict[Job, list[int]]
log = logging.getLogger("vyrec.server")


class QueueFull(Error):
    """Every slot and every place in the queue is taken."""


class Engine:
    """A thread that owns the model. Each step feeds a token of every answer, and a piece of the waiting prompts."""

    def __init__(self, model: TokenModel, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._kept = KeptPrefixes(settings.kept_tokens)
        self._waiting = deque[Job]()
        self._running: list[Job] = []
        """The oldest first."""
        self._depth = model.depth
        self._started = deque[tuple[Feeds, bool, Callable[[], Logits]]]()
        """With several ranks, a feed is at work on each."""
        self._is_cache_full = self._is_closing = False
        self._death: Error | None = None
        self._changed = Condition()
        self.metrics = Metrics()
        self.metrics.running.set_function(lambda: len(self._running))
        self.metrics.waiting.set_function(lambda: len(self._waiting))
        self.metrics.kept_tokens.set_function(lambda: self._kept.tokens)
        self._thread = Thread(target=self._live, name="vyrec-engine", daemon=True)
        self._thread.start()

    @property
    def failure(self) -> Error | None:
        """Why no job can be served any more."""
        return self._death or self._model.failure

    def check_room(self, jobs: int = 1) -> None:
        """An idle engine takes any request, so that none is refused for ever."""
        taken = len(self._running) + len(self._waiting)
        if taken and taken + jobs > self._settings.parallel + self._settings.queue:
            raise QueueFull(f"The queue is full: {taken} answers are running or waiting. Try again in a moment.")

    def submit(self, jobs: Sequence[Job]) -> None:
        """Takes all of `jobs` or none."""
        with self._changed:
            if self._death:
                raise Error(str(self._death))
            self.check_room(len(jobs))
            self._waiting += jobs
            self._changed.notify()

    def cancel(self, job: Job) -> None:
        """It leaves the queue now, or its slot when the current step ends."""
        with self._changed:
            job.is_cancelled = True
            if job in self._waiting:
                self._waiting.remove(job)
                self.metrics.answers.labels("cancelled").inc()

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _live(self) -> None:
        try:
            self._serve()
        except BaseException as error:  # Without this thread, every client would wait for ever.
            with self._changed:
                self._death = Error("The server's engine has stopped. Restart the server; its log has the cause.")
                jobs, self._running, self._waiting = [*self._running, *self._waiting], [], deque()
            for job in jobs:
                job.deliver(self._death)
            log.error("The engine has stopped.", exc_info=error)

    def _serve(self) -> None:
        while not self._is_closing:
            try:
                if not self._admit():
                    return
                with self.metrics.step.time():
                    self._step()
            except Exception as error:  # Its clients must hear of it, and later ones must still be served.
                self._started.clear()
                for job in self._running.copy():
                    self._fail(job, error)

    def _admit(self) -> bool:
        """Wait until some job can run. False once the engine is closed."""
        with self._changed:
            for job in [job for job in self._resting() if job.is_cancelled]:
                self._end(job, "cancelled")
            self._changed.wait_for(lambda: self._running or self._waiting or self._is_closing)
            while self._waiting and len(self._running) < self._settings.parallel and not self._is_cache_full:
                self._start_job(self._waiting.popleft())
            return not self._is_closing

    def _start_job(self, job: Job) -> None:
        try:
            job.start(self._model.sequence())
            self._running.append(job)
        except Exception as error:
            job.deliver(error)

    def _resting(self) -> list[Job]:
        return [job for job in self._running if not any(job in feeds for feeds, _, _ in self._started)]

    def _step(self) -> None:
        resting = self._resting()
        answering = [job for job in resting if not job.lacking][: math.ceil(len(self._running) / self._depth)]
        feeds = {job: job.next_tokens() for job in answering}
        if reading := [job for job in resting if job.lacking]:
            is_short = any(job.wants_all_logits or not job.lacking for job in self._running)
            feeds |= self._pieces(reading, self._settings.prompt_piece if is_short else FULL_PIECE * self._depth**2)
        groups: dict[bool, Feeds] = {}
        for job, tokens in feeds.items():
            groups.setdefault(job.wants_all_logits, {})[job] = tokens
        try:
            for all_logits, group in groups.items():
                self._start(group, all_logits)
                while len(self._started) >= self._depth:
                    self._finish(*self._started.popleft())
            if self._started and not self._resting():
                self._finish(*self._started.popleft())
        except ContextError:
            busy = self._running.copy()
            while self._started:
                self._finish(*self._started.popleft())
            if self._running == busy:  # One that has ended may have left room.
                self._make_room()

    def _pieces(self, reading: list[Job], budget: int) -> Feeds:
        """The oldest prompt gets half of `budget`, so that it ends. The shortest get the rest, so they end soon."""
        for job in reading:
            self._reuse(job)
        oldest = reading[0]
        counts = {oldest: min(oldest.lacking, (budget + 1) // 2)}
        for job in sorted(reading, key=lambda job: job.lacking):
            left = budget - sum(counts.values())
            if left and (job is oldest or not any(repeats(job, other) for other in counts)):
                counts[job] = min(job.lacking, counts.get(job, 0) + left)
        return {job: job.next_tokens(count) for job, count in counts.items()}

    def _reuse(self, job: Job) -> None:
        """Jump ahead if any sequence, kept or running, holds more of the prompt."""
        prefix, length = longest_match([*self._kept, *(other.prefix for other in self._running)], job.reusable)
        if prefix and length > len(job.sequence):
            job.adopt(prefix.sequence.fork(length))

    def _start(self, feeds: Feeds, all_logits: bool) -> None:
        tokens = {job.sequence: new for job, new in feeds.items()}
        with self._blaming(feeds, all_logits):
            self._started.append((feeds, all_logits, self._model.start(tokens, all_logits=all_logits)))

    def _finish(self, feeds: Feeds, all_logits: bool, result: Callable[[], Logits]) -> None:
        with self._blaming(feeds, all_logits):
            self._hand_out(feeds, result())

    @contextmanager
    def _blaming(self, feeds: Feeds, all_logits: bool) -> Iterator[None]:
        """A failed feed changes nothing, so each of its jobs can show whether it is to blame."""
        try:
            yield
        except ContextError:
            raise
        except Error as error:
            for job, tokens in feeds.items():
                if len(feeds) > 1:
                    alone = partial(self._model.feed, {job.sequence: tokens}, all_logits=all_logits)
                    self._finish({job: tokens}, all_logits, alone)
                else:
                    self._fail(job, error)

    def _hand_out(self, feeds: Feeds, logits: Logits) -> None:
        for job in feeds:
            was_reading, before = not job.has_read_prompt, len(job.answer.tokens)
            try:
                update = job.take(logits[job.sequence])
            except Exception as error:
                self._fail(job, error)
                continue
            if update:
                self.metrics.generated_tokens.inc(len(job.answer.tokens) - before)
                self._report(job, update, was_reading)

    def _report(self, job: Job, update: Update, is_first: bool) -> None:
        if is_first:
            self.metrics.first_token.observe(monotonic() - job.arrived)
            self.metrics.prompt_tokens.inc(len(job.answer.prompt))
            self.metrics.cached_tokens.inc(job.cached_tokens)
            # The next turn may part from this one where the answer begins, and a window will have moved on by then.
            self._kept.keep(job.sequence.fork())
        if update.finish_reason:
            self._end(job, update.finish_reason)
        job.deliver(update)

    def _make_room(self) -> None:
        """The youngest job gives way, and reads its prompt and answer again later."""
        if self._kept.forget_oldest():
            return
        if len(self._running) == 1:
            self._fail(self._running[0], ContextError("The server's memory cannot hold this request. Make it shorter."))
            return
        with self._changed:
            if (youngest := self._running[-1]).is_cancelled:
                self._end(youngest, "cancelled")
                return
            self._waiting.appendleft(self._running.pop())
        youngest.sequence.close()
        self._is_cache_full = True
        self.metrics.preemptions.inc()

    def _end(self, job: Job, reason: str) -> None:
        self._kept.keep(job.sequence)
        self._running.remove(job)
        self._is_cache_full = False
        self.metrics.answers.labels(reason).inc()

    def _fail(self, job: Job, error: Exception) -> None:
        log.error("An answer failed: %s", error, exc_info=None if isinstance(error, Error) else error)
        job.sequence.close()
        self._end(job, "error")
        job.deliver(error)


def repeats(job: Job, other: Job) -> bool:
    """Whether `other` is about to compute tokens that `job` can then take over."""
    needed = len(job.sequence) + WORTH_WAITING
    return len(other.sequence) < needed <= shared_length(job.reusable, other.wanted)
