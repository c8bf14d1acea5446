"""Continuous batching: a model's steps serve the requests that come and go."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from threading import Condition

from vyrec.engine.disk_reads import DiskReads
from vyrec.engine.feeds import Chunks, Feed
from vyrec.engine.model import EngineModel
from vyrec.engine.observer import Observer
from vyrec.engine.prefix_cache import PrefixCache, last_branch, longest_match
from vyrec.engine.requests import EngineRequest, Update
from vyrec.errors import ContextError, Error
from vyrec.runtime.device import Progress
from vyrec.runtime.disk_cache.prefixes import DiskCache
from vyrec.runtime.sequence import Sequence, shared_length

WORTH_WAITING = 16
"""A request sits out a step in which another computes this many of its next tokens."""
WORTH_A_CHECKPOINT = 128
"""If a request must compute this many tokens of a cached prefix again, later ones are spared that."""


class CacheFull(ContextError):
    """The KV cache cannot hold a request, even alone."""


@dataclass(frozen=True)
class SchedulerConfig:
    parallel: int = 1
    """The most requests in a batch."""
    prefill_chunk: int = 128
    """The prompt tokens in a step while completions are running."""
    prefix_cache_tokens: int = 0
    """The tokens of ended requests in the prefix cache."""
    idle_prefill_chunk: int = 512
    """The prompt tokens in a feed while no completion is waiting for it, unless the model's steps are larger."""


class Engine:
    """Each step decodes some tokens of every completion, and prefills a chunk of the prompts.

    It has no thread of its own: its owner calls `admit` and `step` in turn. Other threads may submit and cancel.
    """

    def __init__(
        self,
        model: EngineModel,
        config: SchedulerConfig,
        observer: Observer | None = None,
        progress: Progress | None = None,
        disk: DiskCache | None = None,
    ) -> None:
        """`progress` counts the tokens of the steps that only prefill."""
        self._model, self._config, self._observer, self._progress = model, config, observer or Observer(), progress
        self.prefix_cache = PrefixCache(config.prefix_cache_tokens)
        self._disk, self._caches_prefixes = disk, bool(disk or config.prefix_cache_tokens)
        self._disk_reads = DiskReads(disk, model.speculator, self._evict_some) if disk else None
        self.changed = Condition()
        """It guards the queue, and tells of new requests."""
        self.waiting = deque[EngineRequest]()
        self.running: list[EngineRequest] = []
        """The oldest first."""
        self._depth = depth = model.depth
        self._full_chunk = depth * max(config.idle_prefill_chunk * depth, model.step_tokens)
        self._in_flight = deque[Feed]()
        """With several ranks, a feed is at work on each."""
        self._is_cache_full = False

    def submit(self, requests: Iterable[EngineRequest]) -> None:
        with self.changed:
            self.waiting += requests
            self.changed.notify()

    def cancel(self, request: EngineRequest) -> None:
        """It leaves the queue now, or its slot when the current step ends."""
        with self.changed:
            request.is_cancelled = True
            if request in self.waiting:
                self.waiting.remove(request)
                self._observer.ended("cancelled")

    def admit(self) -> bool:
        """Give the slots of cancelled requests, and all free ones, to those that wait. Whether any is running."""
        with self.changed:
            for request in [request for request in self._schedulable() if request.is_cancelled]:
                if self._model.speculator and request.speculation:
                    self._model.speculator.catch_up([request.speculation])
                self._end(request, "cancelled")
            while self.waiting and len(self.running) < self._config.parallel and not self._is_cache_full:
                self._start_request(self.waiting.popleft())
            return bool(self.running)

    def step(self) -> None:
        """An `Error` ends the requests that are to blame for it. After any other exception, abandon or fail all."""
        try:
            for chunks in self._next_chunks():
                (feed := Feed(self._model, chunks)).add_drafts(self._evict_some)
                self._start(feed)
                while len(self._in_flight) >= self._depth:
                    self._finish(self._in_flight.popleft())
            if self._in_flight and not self._schedulable():
                self._finish(self._in_flight.popleft())
        except ContextError as error:
            busy = self.running.copy()
            while self._in_flight:
                self._finish(self._in_flight.popleft())
            if self.running == busy:  # One that has ended may have left room.
                self._make_room(error)

    def fail_running(self, error: Exception) -> None:
        self._in_flight.clear()
        for request in self.running.copy():
            self._fail(request, error)

    def abandon(self) -> None:
        """Let go of the running requests, and tell nobody. The garbage collector may call this."""
        self._in_flight.clear()
        while self.running:
            self.running.pop().release()

    def _start_request(self, request: EngineRequest) -> None:
        try:
            request.start(self._model.sequence() if request.lent is None else request.lent, self._model.speculator)
            self.running.append(request)
        except Exception as error:
            self._observer.failed(error)
            self._observer.ended("error")
            request.deliver(error)

    def _schedulable(self) -> list[EngineRequest]:
        """The running requests that are in no feed in flight."""
        if not self._in_flight:
            return self.running
        return [request for request in self.running if not any(request in feed.chunks for feed in self._in_flight)]

    def _next_chunks(self) -> Iterable[Chunks]:
        """Those of each feed. Requests that score their prompts have their own, since it gives all logits."""
        chunks: Chunks = {}
        prefilling, per_feed = [], len(self.running) / self._depth
        for request in self._schedulable():
            if request.tokens_to_prefill:
                prefilling.append(request)
            elif len(chunks) < per_feed:
                chunks[request] = request.tokens[-1:]
        if not prefilling or not all(map(self._has_read_disk, prefilling)):
            return [chunks] if chunks else []
        groups: dict[bool, Chunks] = {}
        for request, tokens in (chunks | self._prefill_chunks(prefilling)).items():
            groups.setdefault(request.wants_all_logits, {})[request] = tokens
        return groups.values()

    def _prefill_budget(self) -> int:
        if any(request.wants_all_logits or not request.tokens_to_prefill for request in self.running):
            return self._config.prefill_chunk
        return self._full_chunk

    def _prefill_chunks(self, prefilling: list[EngineRequest]) -> Chunks:
        """The oldest prompt gets half of the budget, so that it ends. The shortest get the rest, so they end soon."""
        for request in prefilling:
            self._reuse(request)
        oldest, budget = prefilling[0], self._prefill_budget()
        counts = {oldest: min(oldest.tokens_to_checkpoint, (budget + 1) // 2)}
        for request in sorted(prefilling, key=lambda request: request.tokens_to_prefill):
            left = budget - sum(counts.values())
            if left and (request is oldest or not any(repeats(request, other) for other in counts)):
                counts[request] = min(request.tokens_to_checkpoint, counts.get(request, 0) + left)
        return {request: request.next_tokens(count) for request, count in counts.items()}

    def _has_read_disk(self, request: EngineRequest) -> bool:
        """Reading takes the place of a step's prefill chunk. It is only for what memory lacks."""
        if not self._disk_reads:
            return True
        if not request.searches:
            self._reuse(request)
        return self._disk_reads.advance(request)

    def _reuse(self, request: EngineRequest) -> None:
        """Jump ahead if any sequence, cached or running, holds more of the prompt."""
        prefixes = [*self.prefix_cache, *(other.prefix for other in self.running if other is not request)]
        prefix, length = longest_match(prefixes, request.reusable)
        if prefix and length > len(request.sequence) and (speculator := self._model.speculator):
            length = speculator.resumable(prefix.sequence, request.tokens, length)
        if prefix and length > len(request.sequence) and request.lent is None:
            request.adopt(prefix.sequence.fork(length), self._model.speculator)
        branch = max(last_branch(prefixes, request.reusable), request.known_on_disk)
        if self._caches_prefixes and branch >= len(request.sequence) + WORTH_A_CHECKPOINT:
            request.branch = branch

    def _start(self, feed: Feed) -> None:
        try:
            feed.start(self._progress)
        except Error as error:
            self._recover(feed, error)
        else:
            self._in_flight.append(feed)

    def _finish(self, feed: Feed) -> None:
        new = [request for request in feed.prefilling if not request.is_prefilled]
        try:
            feed.finish()
        except Error as error:
            self._recover(feed, error)
        else:
            self._catch_up(feed)
            for request, updates in feed.updates.items():
                if request in feed.failures:
                    self._fail(request, feed.failures[request], updates)
                else:
                    self._report(request, updates, len(feed.drafts.get(request, ())), request in new)

    def _recover(self, feed: Feed, error: Error) -> None:
        """A failed feed changes nothing, so its drafts and each of its requests can show whether they are to blame."""
        if feed.drafts:
            self._start(feed.without_drafts())
        elif isinstance(error, ContextError):
            raise error
        elif len(feed.chunks) > 1:
            for request, tokens in feed.chunks.items():
                self._start(Feed(self._model, {request: tokens}))
        else:
            self._fail(next(iter(feed.chunks)), error)

    def _catch_up(self, feed: Feed) -> None:
        """Drafters read the outputs of sequences that may now be forked or kept, and those that have piled up."""
        if speculator := self._model.speculator:
            due = [
                request.speculation
                for request in feed.chunks
                if request.speculation and request.speculation.outputs and request not in feed.failures
                if request in feed.prefilling or request.completion.is_complete or request.speculation.is_behind
            ]
            if due:
                speculator.catch_up(due)

    def _report(self, request: EngineRequest, updates: list[Update], drafted: int, is_new: bool) -> None:
        is_first = is_new and bool(updates)
        # The next turn may part from this one where the completion begins, and a window will have moved on by then.
        if self._caches_prefixes and (is_first or len(request.sequence) == request.branch):
            self._keep(request.sequence.fork())
        if not updates:
            return
        if is_first:
            self._observer.prefilled(request)
        self._observer.advanced(len(updates) - (updates[-1].token is None), drafted, len(updates) - 1)
        if reason := updates[-1].finish_reason:
            self._end(request, reason)
        for update in updates:
            request.deliver(update)

    def _keep(self, sequence: Sequence) -> None:
        if self._disk:
            self._disk.save(sequence)
        self.prefix_cache.keep(sequence)

    def _evict_some(self) -> bool:
        """Of the KV cache that no request holds. False if there is none."""
        return self.prefix_cache.evict_oldest() or bool(self._disk and self._disk.give_up_oldest())

    def _make_room(self, error: ContextError) -> None:
        """The youngest request is preempted, and prefills its prompt and completion again later."""
        if self._evict_some():
            return
        if len(self.running) == 1:
            self._fail(self.running[0], CacheFull(str(error)))
            return
        with self.changed:
            if (youngest := self.running[-1]).is_cancelled:
                self._end(youngest, "cancelled")
                return
            self.waiting.appendleft(self.running.pop())
        youngest.release()
        self._is_cache_full = True
        self._observer.preempted()

    def _end(self, request: EngineRequest, reason: str) -> None:
        request.release(None if reason == "error" else self._keep)
        self.running.remove(request)
        self._is_cache_full = False
        self._observer.ended(reason)

    def _fail(self, request: EngineRequest, error: Exception, updates: Iterable[Update] = ()) -> None:
        self._observer.failed(error)
        self._end(request, "error")
        for update in updates:
            request.deliver(update)
        request.deliver(error)


def repeats(request: EngineRequest, other: EngineRequest) -> bool:
    """Whether `other` is about to compute tokens that `request` can then take over."""
    needed = len(request.sequence) + WORTH_WAITING
    return len(other.sequence) < needed <= shared_length(request.reusable, other.wanted)
