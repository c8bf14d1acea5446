"""Writes the replies that have choices: those of chat and text completions."""

import time
from abc import ABC, abstractmethod
from typing import ClassVar
from uuid import uuid4

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.bodies import Body
from vyrec.server.failures import Refusal
from vyrec.server.fields import Json
from vyrec.server.writers import Writer, written


class Choice(ABC):
    """Writes a request's updates as OpenAI does: in chunks, and as a whole that is the sum of those chunks."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, request: EngineRequest) -> None:
        self.request = request

    def opening(self) -> list[Json]:
        return []

    @abstractmethod
    def push(self, update: Update) -> list[Json]: ...

    @abstractmethod
    def whole(self) -> Json: ...


class ChoicesWriter(Writer):
    end_mark = "data: [DONE]\n\n"

    def __init__(self, name: str, body: Body, choices: list[Choice]) -> None:
        """It does not keep the body, which may be megabytes that no completion needs."""
        super().__init__([choice.request for choice in choices], body.stream, body.n)
        self._choices, self._with_usage = choices, body.stream_options.include_usage
        self._head = {"id": f"{choices[0].id_prefix}-{uuid4().hex}", "created": int(time.time()), "model": name}
        self._chunk_head = self._head | {"object": choices[0].chunk_object}
        if self._with_usage:
            self._chunk_head["usage"] = None

    def opening(self) -> list[Json]:
        return [self._chunk(index, part) for index, choice in enumerate(self._choices) for part in choice.opening()]

    def push(self, index: int, update: Update) -> list[Json]:
        return [self._chunk(index, part) for part in self._choices[index].push(update)]

    def closing(self) -> list[Json]:
        return [self._chunk_head | {"choices": [], "usage": self._usage()}] if self._with_usage else []

    def failure(self, refusal: Refusal) -> list[Json]:
        return [refusal.for_openai()]

    def keep_alive(self) -> str:
        return ": waiting\n\n"

    def whole(self) -> Json:
        choices = [{"index": index, **choice.whole()} for index, choice in enumerate(self._choices)]
        return self._head | {"object": self._choices[0].whole_object, "choices": choices, "usage": self._usage()}

    def framed(self, event: Json) -> str:
        return f"data: {written(event)}\n\n"

    def _chunk(self, index: int, part: Json) -> Json:
        return self._chunk_head | {"choices": [{"index": index, **part}]}

    def _usage(self) -> Json:
        prompt, cached, generated = self.usage()
        usage: Json = {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        if predicted := sum(len(request.prediction) for request in self.requests):
            accepted = sum(request.counts.predicted for request in self.requests)
            usage["completion_tokens_details"] = {
                "accepted_prediction_tokens": accepted,
                "rejected_prediction_tokens": predicted - accepted,
            }
        return usage
