"""What the replies of all APIs have in common."""

import json
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.failures import Refusal
from vyrec.server.fields import Json
from vyrec.text.logprobs import Score


class Usage(NamedTuple):
    prompt: int
    cached: int
    """Those of the prompt's tokens that were not computed."""
    generated: int


class Writer(ABC):
    """Writes one HTTP request's completions in an API's shape: as events, and as a whole that is their sum."""

    end_mark: ClassVar[str] = ""

    def __init__(self, requests: list[EngineRequest], streams: bool, choices: int = 1) -> None:
        """Each prompt has so many `choices` in a row."""
        self.requests, self.streams, self._choices_per_prompt = requests, streams, choices

    @abstractmethod
    def opening(self) -> list[Json]: ...

    @abstractmethod
    def push(self, index: int, update: Update) -> list[Json]: ...

    @abstractmethod
    def closing(self) -> list[Json]: ...

    @abstractmethod
    def failure(self, refusal: Refusal) -> list[Json]:
        """In place of the closing."""

    @abstractmethod
    def keep_alive(self) -> str: ...

    @abstractmethod
    def whole(self) -> Json: ...

    def framed(self, event: Json) -> str:
        return f"event: {event['type']}\ndata: {written(event)}\n\n"

    def usage(self) -> Usage:
        """A prompt counts once, however many choices it has."""
        n = self._choices_per_prompt
        groups = [self.requests[first : first + n] for first in range(0, len(self.requests), n)]
        return Usage(
            sum(len(group[0].completion.prompt) for group in groups),
            sum(min(request.cached_tokens for request in group) for group in groups),
            sum(len(request.completion.tokens) for request in self.requests),
        )


def written(data: object) -> str:
    """In ASCII: some clients also break lines at U+2028 and U+0085, and a model's JSON may spell half a character."""
    return json.dumps(data, separators=(",", ":"))


def logprob_entry(request: EngineRequest, score: Score) -> Json:
    """As OpenAI's chats and responses have it."""

    def entry(token: int, logprob: float) -> Json:
        spelling = request.completion.tokenizer.token_bytes(token)
        return {"token": spelling.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(spelling)}

    return entry(score.token, score.logprob) | {"top_logprobs": [entry(*pair) for pair in score.likeliest.items()]}
