"""From a prompt to a stream of text."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from vyrec.errors import CheckpointError, ConfigError, ContextError, InputError
from vyrec.text.chat import Chat, Messages
from vyrec.text.replies import Content, Delta, Reasoning, ReplyReader, text_in
from vyrec.text.sampling import Sampler, Sampling, check_count
from vyrec.text.streaming import StopFilter, StreamDecoder
from vyrec.text.tokenizer import CONTEXT_CURE, Tokenizer

if TYPE_CHECKING:
    from vyrec.text.constraints import Constraint

FinishReason = Literal["stop", "length"]
Progress = Callable[[int], Any]


class TokenSequence(Protocol):
    @property
    def tokens(self) -> Sequence[int]: ...

    def feed(self, tokens: list[int], *, progress: Progress | None = None) -> np.ndarray: ...

    def truncate(self, length: int, /) -> None: ...

    def close(self) -> None: ...


class LanguageModel(Protocol):
    @property
    def tokenizer(self) -> Tokenizer | None: ...

    @property
    def context(self) -> int: ...

    @property
    def vocab_size(self) -> int: ...

    def sequence(self) -> TokenSequence: ...


def generate(
    model: LanguageModel,
    prompt: str | Messages,
    *,
    max_tokens: int | None = None,
    stop: str | Iterable[str] | None = (),
    thinking: bool | None = None,
    reasoning_effort: str | None = None,
    continue_final_message: bool | None = None,
    sequence: TokenSequence | None = None,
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
        "continue_final_message": continue_final_message,
    }
    prompt_tokens, continues = checked_prompt(model, prompt, {name: on for name, on in mode.items() if on is not None})
    sampler = Sampler(options, prompt_tokens)
    answer = Answer.to(model, prompt_tokens, sampler, max_tokens, stops, continues=continues)
    prompt_end = tokenizer.syntax.prompt_end(prompt_tokens)
    answer.reader = None if isinstance(prompt, str) else ReplyReader(prompt_end, keeps_tags=True)
    return Generation(pieces_on(answer, sequence, progress), prompt_tokens, answer.tokens, prompt_end)


class Generation(Iterator[str]):
    """The pieces of an answer's text. Dropping it, or `close()`, ends the work and frees its sequence."""

    def __init__(
        self,
        pieces: Generator[str, None, FinishReason],
        prompt_tokens: list[int],
        tokens: list[int],
        prompt_end: str,
    ) -> None:
        self._pieces = pieces
        self._prompt_end = prompt_end
        self._read: list[str] = []
        self.prompt_tokens = prompt_tokens
        self.tokens = tokens
        """The ids chosen so far, without the end-of-text token."""
        self.finish_reason: FinishReason | None = None
        """Set once the last piece has been read."""

    @property
    def message(self) -> dict[str, str]:
        """What has been read so far, as the chat's next message. Reasoning is apart, in `reasoning_content`."""
        reader = ReplyReader(self._prompt_end)
        deltas = reader.push("".join(self._read)) + reader.finish()
        message = {"role": "assistant", "content": text_in(deltas, Content)}
        if reader.has_reasoning:
            message["reasoning_content"] = text_in(deltas, Reasoning)
        return message

    def __next__(self) -> str:
        try:
            self._read.append(next(self._pieces))
        except StopIteration as end:
            self.finish_reason = self.finish_reason or end.value
            raise
        return self._read[-1]

    def close(self) -> None:
        self._pieces.close()


@dataclass
class Answer:
    """Turns logits into tokens and text. It is apart from `Generation`, since a cycle would delay freeing."""

    model: LanguageModel
    tokenizer: Tokenizer
    prompt: list[int]
    limit: int
    sampler: Sampler
    decoder: StreamDecoder
    stops: StopFilter
    tokens: list[int] = field(default_factory=list)
    constraint: "Constraint | None" = None
    reader: ReplyReader | None = None
    """Without one, all of the text is content."""
    ended: bool = False
    """Whether the model chose to end the text."""

    @classmethod
    def to(
        cls,
        model: LanguageModel,
        prompt: list[int],
        sampler: Sampler,
        max_tokens: int | None,
        stops: Sequence[str],
        *,
        continues: bool,
    ) -> "Answer":
        """It `continues` the prompt's text, or starts a text of its own."""
        tokenizer, room = tokenizer_of(model), model.context - len(prompt)
        limit = room if max_tokens is None else min(room, max_tokens)
        decoder = StreamDecoder(tokenizer.decode, after=prompt if continues else ())
        return cls(model, tokenizer, prompt, limit, sampler, decoder, StopFilter(stops))

    @property
    def is_complete(self) -> bool:
        return self.ended or self.stops.stopped or len(self.tokens) >= self.limit

    def advance(self, logits: np.ndarray) -> list[Delta]:
        """Choose the next token, and give what is now certain."""
        logits = logits[: self.tokenizer.vocab_size]  # A head may be padded with rows that are no token.
        token = self.sampler.choose(self.constraint.restrict(logits) if self.constraint else logits)
        if token in self.tokenizer.end_ids:
            self.ended = True
            return []
        if self.constraint:
            self.constraint.accept(token)
        self.tokens.append(token)
        return self._read(self.decoder.push(token))

    def finish(self) -> tuple[list[Delta], FinishReason]:
        """What was held back, and why the answer ended."""
        rest = self._read(self.decoder.finish())
        rest += self.stops.push(self.reader.finish(cut=not self.ended) if self.reader else ())
        return rest + self.stops.finish(), "stop" if self.ended or self.stops.stopped else "length"

    def _read(self, text: str) -> list[Delta]:
        return self.stops.push(self.reader.push(text) if self.reader else [Content(text)])

    def pieces(self, next_logits: Callable[[], np.ndarray]) -> Generator[str, None, FinishReason]:
        while not self.is_complete:
            if piece := text_in(self.advance(next_logits()), Reasoning, Content):
                yield piece
        rest, reason = self.finish()
        if piece := text_in(rest, Reasoning, Content):
            yield piece
        return reason


def pieces_on(
    answer: Answer, given: TokenSequence | None, progress: Progress | None
) -> Generator[str, None, FinishReason]:
    """Of an answer that is computed on the `given` sequence, or on one of its own."""

    def next_logits() -> np.ndarray:
        if not answer.tokens:
            return prefill(sequence, answer.prompt, progress)
        if given is not None and [*given.tokens] != answer.prompt + answer.tokens[:-1]:
            raise InputError(
                "The sequence was changed while this answer was using it. "
                "Give each unfinished answer its own, such as sequence.fork()."
            )
        return sequence.feed(answer.tokens[-1:])

    with closing(answer.model.sequence()) if given is None else nullcontext(given) as sequence:
        return (yield from answer.pieces(next_logits))


def tokenizer_of(model: LanguageModel) -> Tokenizer:
    if model.tokenizer is None:
        raise CheckpointError(
            "This model has no tokenizer, so it cannot read or write text. Use a checkpoint with a tokenizer.json, "
            "a tiktoken.model or a GGUF vocabulary, or feed token ids to model.sequence()."
        )
    return model.tokenizer


def prefill(sequence: TokenSequence, prompt: list[int], progress: Progress | None) -> np.ndarray:
    """Make `sequence` hold `prompt`, feeding only what it lacks, and return the logits that follow."""
    shared = 0
    for held, wanted in zip(sequence.tokens, prompt[:-1], strict=False):  # The last token is fed for its logits.
        if held != wanted:
            break
        shared += 1
    sequence.truncate(shared)
    if progress and shared:
        progress(shared)
    return sequence.feed(prompt[shared:], progress=progress)


def checked_prompt(model: LanguageModel, prompt: str | Messages, mode: dict[str, Any]) -> tuple[list[int], bool]:
    """Its tokens, and whether the answer continues its text. `mode` has the options that only a chat takes."""
    if not isinstance(prompt, str):
        chat = tokenizer_of(model).checked_chat(prompt, **mode)
        return chat_prompt(model, chat), chat.continues
    if mode:
        raise ConfigError(f"{min(mode)} is an option of a chat, but the prompt is a string. Give a list of messages.")
    return text_prompt(model, prompt), True


def text_prompt(model: LanguageModel, text: str) -> list[int]:
    return fitting_prompt(model, tokenizer_of(model).encode_prompt(text, context=model.context) if text else [])


def chat_prompt(model: LanguageModel, chat: Chat) -> list[int]:
    return fitting_prompt(model, tokenizer_of(model).encode_checked(chat, model.context))


def fitting_prompt(model: LanguageModel, tokens: list[int]) -> list[int]:
    if not tokens:
        raise InputError("The prompt is empty. Give some text to continue.")
    if len(tokens) > model.context:
        raise ContextError(
            f"The prompt has {len(tokens):,} tokens, but the context holds {model.context:,}. {CONTEXT_CURE}"
        )
    if max(tokens) >= model.vocab_size:
        raise CheckpointError(
            f"The prompt holds token {max(tokens)}, but the model has only {model.vocab_size} tokens. "
            "Use the tokenizer that came with these weights."
        )
    return tokens


def checked_sampling(tokenizer: Tokenizer, options: dict[str, Any]) -> Sampling:
    known = [option.name for option in fields(Sampling)]
    if unknown := sorted(options.keys() - known):
        raise ConfigError(
            f"generate has no option {unknown[0]}. It takes max_tokens, stop, thinking, reasoning_effort, "
            f"continue_final_message, sequence, progress, {', '.join(known)}."
        )
    return tokenizer.sampling_defaults.sampling(options, Sampling())


def checked_stops(stop: str | Iterable[str] | None) -> list[str]:
    if stop is None:
        return []
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    if not all(isinstance(text, str) and text for text in stops):
        raise ConfigError(f"stop is {stop!r}, but must be a non-empty string or a list of them.")
    return stops
