"""What Python is given of a completion."""

from collections.abc import Callable
from typing import Any

from vyrec.engine.requests import EngineRequest, Update
from vyrec.errors import Error, InputError
from vyrec.text.answer_messages import AnswerMessage
from vyrec.text.completion import FinishReason
from vyrec.text.logprobs import Score
from vyrec.text.replies import CallArguments, CallStart, Content, Reasoning, ReplyReader, text_in

Parser = Callable[[str], Any]


class Answer:
    def __init__(self, request: EngineRequest, parse: Parser | None = None) -> None:
        """It is empty until `add` is given the request's updates, and does not keep the request."""
        completion = request.completion
        syntax, self._counts, self._parse = completion.tokenizer.syntax, request.counts, parse
        self._prompt_end, self._tags = syntax.prompt_end(completion.prompt), syntax.formats.think_tags
        self._pieces: list[str] = []
        self._called = AnswerMessage(syntax.call_id)
        self._calls = self._called.calls
        self.prompt_tokens = request.full_prompt or completion.prompt
        self.tokens: list[int] = []
        """Without the end-of-text token."""
        self.logprobs: list[Score] = []
        """One for each of `tokens`, if they were asked for."""
        self.prompt_logprobs = request.prompt_scores
        """From the prompt's second token on, if they were asked for."""
        self.finish_reason: FinishReason | None = None

    def add(self, update: Update) -> str:
        """Gives its text."""
        if update.token is not None:
            self.tokens.append(update.token)
        self.logprobs += update.scores
        for delta in update.deltas:
            if isinstance(delta, CallStart | CallArguments):
                self._called.add(delta)
        self._pieces.append(text_in(update.deltas, Reasoning, Content))
        self.finish_reason = update.finish_reason
        return self._pieces[-1]

    @property
    def text(self) -> str:
        """With any reasoning and its tags, but without calls."""
        return "".join(self._pieces)

    @property
    def message(self) -> dict[str, Any]:
        """As the chat's next message. Reasoning is apart, in `reasoning_content`, and calls are in `tool_calls`."""
        reader = ReplyReader(self._prompt_end, tags=self._tags)
        message = AnswerMessage(call_id=str)  # The text has no calls.
        for delta in reader.push("".join(self._pieces)) + reader.finish():
            message.add(delta)
        message.calls = self._calls
        return message.whole() | ({"reasoning_content": message.reasoning} if reader.has_reasoning else {})

    @property
    def parsed(self) -> Any:
        """The content as an instance of the schema's class, or as JSON data. None if the model called a tool."""
        if not self._parse:
            raise InputError("This answer has no schema to be parsed by. Give schema=, or read its text.")
        text = self.text
        if self._calls:
            return None
        if self.finish_reason != "stop":
            raise Error(f"The answer was cut short at {text[-40:]!r}. Raise max_tokens or the context.")
        try:
            return self._parse(self.message["content"])
        except ValueError as error:
            raise Error(f"The answer does not fit its schema: {error}") from error

    @property
    def drafted(self) -> int:
        """How many draft tokens the model has verified."""
        return self._counts.drafted

    @property
    def accepted(self) -> int:
        """How many of those it has kept. Each spared it a step."""
        return self._counts.accepted

    def __getstate__(self) -> dict[str, Any]:
        """For `pickle` and `copy`. Only new calls need the tokenizer, for their ids."""
        return {name: value for name, value in vars(self).items() if name != "_called"}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {''.join(self._pieces)!r:.200}, finish_reason={self.finish_reason!r}>"
