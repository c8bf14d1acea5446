"""A chat whose oldest turns give way when the context is full."""

from bisect import bisect_left
from functools import partial
from typing import Any

from vyrec.engine.alone import run_alone
from vyrec.engine.generation import Generation
from vyrec.engine.keywords import RequestMaker
from vyrec.engine.model import EngineModel
from vyrec.errors import ContextError
from vyrec.runtime.device import Progress
from vyrec.text.chats.chat import Message
from vyrec.text.completion import Completion
from vyrec.text.prompts import Prompt


class Conversation:
    """An answer gets as much room as it would with no earlier turn."""

    def __init__(self, model: EngineModel, system: str | None = None, **keywords: Any) -> None:
        """The `keywords` are those of `generate`."""
        self._model, self._maker, self.system, self._forgotten = model, RequestMaker(model, keywords), system, 0
        self._sequence = model.sequence()  # It keeps the earlier turns, so only new ones are read.
        self._turns: list[tuple[str, Message]] = []
        # Room for a far limit would cost turns that most answers do not need.
        max_tokens = keywords.get("max_tokens")
        is_near = max_tokens is not None and max_tokens <= model.context // 2
        self._reserve = keywords["max_tokens"] if is_near else model.context // 8 + 1

    def ask(self, question: str, progress: Progress | None = None) -> Generation:
        """Give `remember` the answer once it is read. A question that is refused changes nothing."""
        alone = self._prompt(question, len(self._turns))
        request = self._maker.request(alone, full_prompt := self._make_room(question, self._reserve))
        request.lent = self._sequence
        shorten = partial(self._shorten, question, request.completion, full_prompt)
        return Generation(run_alone(self._model, request, progress, shorten), request)

    def remember(self, question: str, answer: Message) -> None:
        self._turns.append((question, answer))

    def take_forgotten(self) -> int:
        """How many turns have given way since the last call."""
        count, self._forgotten = self._forgotten, 0
        return count

    def clear(self) -> None:
        self._turns.clear()

    def set_system(self, system: str | None) -> None:
        """The turns stay. One that the chat format refuses, or that leaves no room, changes nothing."""
        self._maker.prompt(messages_of(system, [], "Hello"))
        self.system = system

    def _shorten(self, question: str, answer: Completion, prompt: list[int]) -> None:
        """The answer has filled the context. `prompt` is the caller's too, and is shortened in place."""
        prompt[:] = self._make_room(question, min(len(answer.tokens) + self._reserve + 1, answer.limit))

    def _make_room(self, question: str, room: int) -> list[int]:
        """Forget as few turns as leave `room` tokens after the prompt, or else all. Gives that prompt."""

        def fits(forgotten: int) -> bool:
            try:
                return len(self._prompt(question, forgotten).tokens) + room <= self._model.context
            except ContextError:
                return False

        if self._turns and not fits(0):
            count = bisect_left(range(len(self._turns)), True, lo=1, key=fits)
            del self._turns[:count]
            self._forgotten += count
        return self._prompt(question, 0).tokens

    def _prompt(self, question: str, forgotten: int) -> Prompt:
        return self._maker.prompt(messages_of(self.system, self._turns[forgotten:], question))


def messages_of(system: str | None, turns: list[tuple[str, Message]], question: str) -> list[Message]:
    messages = [] if system is None else [{"role": "system", "content": system}]
    for asked, answer in turns:
        messages += {"role": "user", "content": asked}, answer
    return [*messages, {"role": "user", "content": question}]
