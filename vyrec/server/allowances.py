"""Bounds what requests hold in memory, from when they are accepted until their clients have read the replies."""

from collections import Counter
from http import HTTPStatus

from vyrec.server.bodies import MOST_CHOICES
from vyrec.server.engine_thread import QueueFull
from vyrec.server.failures import Refusal
from vyrec.server.settings import Settings


class Allowances:
    """Only the event loop uses it. A holder is any object that stands for a request."""

    def __init__(self, settings: Settings) -> None:
        self._most_completions = settings.parallel + settings.queue + MOST_CHOICES
        self._most_logprobs = settings.max_logprobs
        self._completions, self._logprobs = Counter[object](), Counter[object]()

    def take_completions(self, holder: object, count: int) -> None:
        """The engine's queue forgets a completion once it is complete, though it may yet be unread."""
        if (held := self._completions.total()) + count > self._most_completions:
            raise QueueFull(f"The queue is full: {held} completions are unfinished or unread. Try again in a moment.")
        self._completions[holder] += count

    def take_logprobs(self, holder: object, count: int) -> None:
        limit = f"{self._most_logprobs:,} log-probabilities (--max-logprobs)"
        if self._logprobs[holder] + count > self._most_logprobs:
            message = f"The reply would have more than {limit}. Ask for fewer alternatives, choices or tokens."
            raise Refusal(message, "logprobs", "invalid_value", HTTPStatus.BAD_REQUEST)
        if self._logprobs.total() + count > self._most_logprobs:
            raise QueueFull(f"Together with other requests, this one needs more than {limit}. Try again in a moment.")
        self._logprobs[holder] += count

    def release(self, holder: object) -> None:
        del self._completions[holder], self._logprobs[holder]
