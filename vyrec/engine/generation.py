"""From a prompt to a stream of text."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import fields
from functools import partial
from typing import Any

from vyrec.engine.alone import run_alone
from vyrec.engine.model import EngineModel
from vyrec.engine.requests import DraftCounts, EngineRequest, Update
from vyrec.errors import ConfigError, InputError
from vyrec.runtime.device import Progress
from vyrec.runtime.sequence import Sequence
from vyrec.text.chat import Messages
from vyrec.text.completion import Completion, FinishReason
from vyrec.text.language_model import tokenizer_of
from vyrec.text.prompts import checked_prompt, predicted_tokens
from vyrec.text.replies import Content, Reasoning, ReplyReader, text_in
from vyrec.text.sampling import Sampler, Sampling, check_count
from vyrec.text.tokenizer import Tokenizer


def generate(
    model: EngineModel,
    prompt: str | Messages,
    *,
    max_tokens: int | None = None,
    stop: str | Iterable[str] | None = (),
    thinking: bool | None = None,
    reasoning_effort: str | int | None = None,
    preserve_thinking: bool | None = None,
    continue_final_message: bool | None = None,
    prediction: str | None = None,
    sequence: Sequence | None = None,
    progress: Progress | None = None,
    **sampling: Any,
) -> "Generation":
    """Continue a string, or answer a list of messages. The other keywords are the fields of `Sampling`.

    The request is checked now; the model runs as the result is iterated. A `sequence` keeps the tokens that it
    shares with the prompt and is left open. `progress` gets counts of prompt tokens that add up to the whole prompt.
    """
    stops = checked_stops(stop)
    if max_tokens is not None:
        check_count("max_tokens", max_tokens)
    tokenizer = tokenizer_of(model)
    options = checked_sampling(tokenizer, sampling)
    if sequence is not None and getattr(sequence, "model", None) is not model:
        raise InputError("sequence is not one of this model's. Give one from its own sequence().")
    mode = {
        "thinking": thinking,
        "reasoning_effort": reasoning_effort,
        "preserve_thinking": preserve_thinking,
        "continue_final_message": continue_final_message,
    }
    prompt_tokens, continues, _ = checked_prompt(
        model, prompt, {name: on for name, on in mode.items() if on is not None}
    )
    sampler = Sampler(options, prompt_tokens)
    completion = Completion.to(model, prompt_tokens, sampler, max_tokens, stops, continues=continues)
    new_reader = partial(tokenizer.syntax.reasoning_reader, prompt_tokens.copy())
    completion.reader = None if isinstance(prompt, str) else new_reader(keeps_tags=True)
    request = EngineRequest(completion, prediction=checked_prediction(model, prediction), lent=sequence)
    return Generation(run_alone(model, request, progress), prompt_tokens, request.counts, new_reader)


class Generation(Iterator[str]):
    """The pieces of a completion's text. Dropping it, or `close()`, ends the work and frees its sequence."""

    def __init__(
        self,
        updates: Generator[Update, None, None],
        prompt_tokens: list[int],
        counts: DraftCounts,
        new_reader: Callable[[], ReplyReader],
    ) -> None:
        self._updates, self._counts, self._new_reader = updates, counts, new_reader
        self._read: list[str] = []
        self._reason: FinishReason | None = None
        self.prompt_tokens = prompt_tokens
        self.tokens: list[int] = []
        """The ids of what has been read so far, without the end-of-text token."""
        self.finish_reason: FinishReason | None = None
        """Set once the last piece has been read."""

    @property
    def drafted(self) -> int:
        """How many draft tokens the model has verified."""
        return self._counts.drafted

    @property
    def accepted(self) -> int:
        """How many of those it has kept. Each spared it a step."""
        return self._counts.accepted

    @property
    def message(self) -> dict[str, str]:
        """What has been read so far, as the chat's next message. Reasoning is apart, in `reasoning_content`."""
        reader = self._new_reader()
        deltas = reader.push("".join(self._read)) + reader.finish()
        message = {"role": "assistant", "content": text_in(deltas, Content)}
        if reader.has_reasoning:
            message["reasoning_content"] = text_in(deltas, Reasoning)
        return message

    def __next__(self) -> str:
        for update in self._updates:
            self._reason = update.finish_reason
            if update.token is not None:
                self.tokens.append(update.token)
            if piece := text_in(update.deltas, Reasoning, Content):
                self._read.append(piece)
                return piece
        self.finish_reason = self._reason
        raise StopIteration

    def close(self) -> None:
        self._updates.close()


def checked_prediction(model: EngineModel, text: str | None) -> list[int]:
    if not isinstance(text, str | None):
        raise ConfigError(f"prediction is {text!r:.60}, but must be a string.")
    return predicted_tokens(model, text or "")


def checked_sampling(tokenizer: Tokenizer, options: dict[str, Any]) -> Sampling:
    known = [option.name for option in fields(Sampling)]
    if unknown := sorted(options.keys() - known):
        raise ConfigError(
            f"generate has no option {unknown[0]}. It takes max_tokens, stop, thinking, reasoning_effort, "
            f"preserve_thinking, continue_final_message, prediction, sequence, progress, {', '.join(known)}."
        )
    return tokenizer.sampling_defaults.sampling(options, Sampling())


def checked_stops(stop: str | Iterable[str] | None) -> list[str]:
    if stop is None:
        return []
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    if not all(isinstance(text, str) and text for text in stops):
        raise ConfigError(f"stop is {stop!r}, but must be a non-empty string or a list of them.")
    return stops
