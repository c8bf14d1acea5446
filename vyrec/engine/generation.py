"""From a prompt to a stream of text."""

from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

from vyrec.engine.alone import run_alone
from vyrec.engine.answers import Answer, Parser
from vyrec.engine.keywords import RequestMaker, check_callback
from vyrec.engine.model import EngineModel
from vyrec.engine.requests import EngineRequest, Update
from vyrec.errors import InputError
from vyrec.runtime.device import Progress
from vyrec.runtime.sequence import Sequence
from vyrec.text.chats.chat import Messages
from vyrec.text.prompts import TokenIds


def generate(
    model: EngineModel,
    prompt: str | TokenIds | Messages,
    *,
    sequence: Sequence | None = None,
    progress: Progress | None = None,
    **keywords: Any,
) -> "Generation":
    """Continue a string or token ids, or answer a list of messages.

    The request is checked now; the model runs as the result is iterated. A `sequence` keeps the tokens that it
    shares with the prompt and is left open. `progress` gets counts of prompt tokens that add up to the whole prompt.
    """
    check_callback("progress", progress, "a count of tokens")
    maker = RequestMaker(model, keywords)
    if sequence is not None and getattr(sequence, "model", None) is not model:
        raise InputError("sequence is not one of this model's. Give one from its own sequence().")
    request = maker.request(maker.prompt(prompt))
    request.lent = sequence
    return Generation(run_alone(model, request, progress), request, maker.parse)


class Generation(Answer, Iterator[str]):
    """The pieces of an answer's text. Dropping it, or `close()`, ends the work and frees its sequence.

    `text` and `parsed` first read what is left. All else tells of what has been read so far.
    """

    def __init__(
        self, updates: Generator[Update, None, None], request: EngineRequest, parse: Parser | None = None
    ) -> None:
        super().__init__(request, parse)
        self._updates = updates

    @property
    def text(self) -> str:
        deque(self, maxlen=0)
        return super().text

    def __next__(self) -> str:
        for update in self._updates:
            if piece := self.add(update):
                return piece
        raise StopIteration

    def updates(self) -> Iterator[Update]:
        """What is left, a token at a time, with reasoning apart from content."""
        for update in self._updates:
            self.add(update)
            yield update

    def close(self) -> None:
        self._updates.close()
