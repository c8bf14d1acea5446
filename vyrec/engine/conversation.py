"""A chat whose oldest turns give way when the context is full."""

from bisect import bisect_left
from functools import partial
from typing import Any

from vyrec.engine.alone import run_alone
from vyrec.engine.generation import Generation
from vyrec.engine.keywords import checked_sampling, checked_stops
from vyrec.engine.model import EngineModel
from vyrec.engine.requests import EngineRequest
from vyrec.errors import ContextError
from vyrec.runtime.device import Progress
from vyrec.text.completion import Completion
from vyrec.text.language_model import tokenizer_of
from vyrec.text.prompts import checked_prompt
from vyrec.text.sampling import Sampler

Message = dict[str, Any]


class Conversation:
    """An answer gets as much room as it would with no earlier turn."""

    def __init__(
        self,
        model: EngineModel,
        system: str | None = None,
        *,
        max_tokens: int | None = None,
        stop: tuple[str, ...] = (),
        thinking: bool | None = None,
        reasoning_effort: str | int | None = None,
        **sampling: Any,
    ) -> None:
        self._model, self.system, self._forgotten = model, system, 0
        self._max_tokens, self._stops = max_tokens, checked_stops(stop)
        self._sampling = checked_sampling(tokenizer_of(model), sampling)
        mode = {"thinking": thinking, "reasoning_effort": reasoning_effort}
        self._mode = {name: value for name, value in mode.items() if value is not None}
        self._sequence = model.sequence()  # It keeps the earlier turns, so only new ones are read.
        self._turns: list[tuple[str, Message]] = []
        # Room for a far limit would cost turns that most answers do not need.
        is_near = max_tokens is not None and max_tokens <= model.context // 2
        self._reserve = max_tokens or 0 if is_near else model.context // 8 + 1

    def ask(self, question: str, progress: Progress | None = None) -> Generation:
        """Give `remember` the answer once it is read. A question that is refused changes nothing."""
        alone = self._prompt(question, len(self._turns))
        prompt = self._make_room(question, self._reserve)
        sampler, tokenizer = Sampler(self._sampling, prompt), tokenizer_of(self._model)
        answer = Completion.to(self._model, alone, sampler, self._max_tokens, self._stops, continues=False)
        answer.reader = tokenizer.syntax.reasoning_reader(alone, keeps_tags=True)
        request = EngineRequest(answer, history=prompt, lent=self._sequence)
        updates = run_alone(self._model, request, progress, partial(self._shorten, question, answer, prompt))
        return Generation(updates, request)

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
        checked_prompt(self._model, messages_of(system, [], "Hello"), self._mode)
        self.system = system

    def _shorten(self, question: str, answer: Completion, prompt: list[int]) -> None:
        """The answer has filled the context. `prompt` is the caller's too, and is shortened in place."""
        prompt[:] = self._make_room(question, min(len(answer.tokens) + self._reserve + 1, answer.limit))

    def _make_room(self, question: str, room: int) -> list[int]:
        """Forget as few turns as leave `room` tokens after the prompt, or else all. Gives that prompt."""

        def fits(forgotten: int) -> bool:
            try:
                return len(self._prompt(question, forgotten)) + room <= self._model.context
            except ContextError:
                return False

        if self._turns and not fits(0):
            count = bisect_left(range(len(self._turns)), True, lo=1, key=fits)
            del self._turns[:count]
            self._forgotten += count
        return self._prompt(question, 0)

    def _prompt(self, question: str, forgotten: int) -> list[int]:
        return checked_prompt(self._model, messages_of(self.system, self._turns[forgotten:], question), self._mode)[0]


def messages_of(system: str | None, turns: list[tuple[str, Message]], question: str) -> list[Message]:
    messages = [] if system is None else [{"role": "system", "content": system}]
    for asked, answer in turns:
        messages += {"role": "user", "content": asked}, answer
    return [*messages, {"role": "user", "content": question}]
