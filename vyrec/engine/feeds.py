"""One feed of the model for some requests: their drafts, the step, sampling and rollback."""

from collections.abc import Callable

from vyrec.engine.model import EngineModel
from vyrec.engine.requests import EngineRequest, Update
from vyrec.runtime.device import Progress
from vyrec.runtime.results import Fed
from vyrec.runtime.sequence import Sequence

Chunks = dict[EngineRequest, list[int]]
"""The next tokens of each."""


class Feed:
    """If `start` or `finish` raises an `Error`, no request has changed."""

    def __init__(self, model: EngineModel, chunks: Chunks) -> None:
        self._model, self._speculator, self.chunks = model, model.speculator, chunks
        self._clock = model.speculator.policy.clock if model.speculator else float
        self.prefilling = [request for request in chunks if request.tokens_to_prefill]
        self.drafts: Chunks = {}
        self.updates: dict[EngineRequest, list[Update]] = {}
        self.failures: dict[EngineRequest, Exception] = {}
        """Of requests that could not use their logits. Each follows that one's updates."""
        self._result: Callable[[], dict[Sequence, Fed]] = dict
        self._seconds = 0.0
        """Of the step and the rollback. Sampling takes as long for a token in any round."""

    def add_drafts(self, make_room: Callable[[], object]) -> None:
        """A step with a prefill chunk has no arithmetic to spare, and would need logits for all of its tokens."""
        if self._speculator and not self.prefilling:
            requests = {request.speculation: request for request in self.chunks if request.speculation}
            limits = {each: request.room_for_drafts for each, request in requests.items()}
            drafts = self._speculator.propose(limits, make_room)
            self.drafts = {requests[each]: draft for each, draft in drafts.items()}

    def start(self, progress: Progress | None) -> None:
        """With several ranks, it is still at work when this returns."""
        tokens, remaining, outputs = {}, {}, set[str]()
        all_logits, for_candidates = bool(self.drafts), 0
        for request, chunk in self.chunks.items():
            tokens[request.sequence] = chunk + self.drafts.get(request, [])
            if request.speculation:
                outputs |= request.speculation.outputs
            for_candidates += request.takes_candidates
        for request in self.prefilling:
            if request.wants_all_logits:
                all_logits = True
            else:
                remaining[request.sequence] = request.tokens_to_checkpoint - len(self.chunks[request])
        self._seconds = -self._clock()
        self._result = self._model.submit(
            tokens,
            all_logits=all_logits,
            remaining=remaining,
            outputs=outputs,
            # A row that is fetched by itself costs about two of a whole batch.
            candidates=2 * for_candidates > len(tokens),
            progress=progress if len(self.prefilling) == len(tokens) else None,
        )

    def finish(self) -> None:
        self._sample()
        self._seconds -= self._clock()
        for request in self.drafts:
            try:
                request.roll_back()
            except Exception as error:
                self.updates[request], self.failures[request] = [], error
        if self._speculator and self.prefilling:
            self._speculator.policy.prefilled()
        elif self._speculator:
            drafts, seconds = sum(map(len, self.drafts.values())), self._seconds + self._clock()
            self._speculator.policy.stepped(len(self.chunks), drafts, seconds)

    def without_drafts(self) -> "Feed":
        """After it has failed. That also frees the room that was reserved for them."""
        for request in self.drafts:
            request.sequence.truncate(len(request.sequence))
        return Feed(self._model, self.chunks)

    def _sample(self) -> None:
        """It lets go of the logits, which a GPU would otherwise have to copy before its next step."""
        result, self._result = self._result, dict
        found = result()
        self._seconds += self._clock()
        for request in self.chunks:
            updates = self.updates[request] = []
            try:
                updates += request.take(found[request.sequence], self.drafts.get(request, []))
            except Exception as error:
                self.failures[request] = error
