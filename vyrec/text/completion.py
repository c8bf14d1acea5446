"""One completion, a token at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from vyrec.text.answer_forms import AnswerForm
from vyrec.text.language_model import Candidates, LanguageModel, tokenizer_of
from vyrec.text.replies import Content, Delta, ReplyReader
from vyrec.text.sampling import Sampler
from vyrec.text.streaming import StopFilter, StreamDecoder
from vyrec.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from vyrec.text.constraints import Constraint

FinishReason = Literal["stop", "length"]


@dataclass
class Completion:
    """Turns logits into tokens and text."""

    model: LanguageModel
    tokenizer: Tokenizer
    prompt: list[int]
    limit: int
    sampler: Sampler
    decoder: StreamDecoder
    stops: StopFilter
    end_ids: frozenset[int]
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
        ends: Collection[int] = (),
    ) -> "Completion":
        """It `continues` the prompt's text, or starts a text of its own. `ends` end it as the model's own end does."""
        tokenizer, room = tokenizer_of(model), model.context - len(prompt)
        limit = room if max_tokens is None else min(room, max_tokens)
        decoder = StreamDecoder(tokenizer.decode, after=prompt if continues else ())
        return cls(
            model, tokenizer, prompt, limit, sampler, decoder, StopFilter(stops), frozenset([*tokenizer.end_ids, *ends])
        )

    def follow(self, form: AnswerForm, *, keeps_tags: bool = False) -> None:
        """Hold it to `form`, and take it apart accordingly. With `keeps_tags`, reasoning includes its tags."""
        self.constraint, self.reader = form.constraint(self.prompt), form.reader(self.prompt, keeps_tags)

    @property
    def is_complete(self) -> bool:
        return self.ended or bool(self.stops.found) or len(self.tokens) >= self.limit

    @cached_property
    def takes_candidates(self) -> bool:
        """Whether the likeliest tokens will mostly do. A constraint leaves too few of them for top-k."""
        can_choose = self.sampler.can_choose_among(self.model.candidate_count)
        return can_choose and (self.sampler.is_greedy or not self.constraint)

    def choose(self, found: np.ndarray | Candidates) -> int:
        """The next token, which `append` must then get."""
        return self._choose(found) if isinstance(found, np.ndarray) else self._choose_among(found)

    def append(self, token: int) -> list[Delta]:
        """Gives what is now certain."""
        if token in self.end_ids:
            self.ended = True
            return []
        if self.constraint:
            self.constraint.accept(token)
        self.tokens.append(token)
        return self._read(self.decoder.push(token))

    def _choose(self, logits: np.ndarray) -> int:
        logits = logits[: self.tokenizer.vocab_size]  # A head may be padded with rows that are no token.
        return self.sampler.choose(self.constraint.restrict(logits) if self.constraint else logits)

    def _choose_among(self, best: Candidates) -> int:
        token, tokens, logits, count = None, best.tokens, best.logits, self.tokenizer.vocab_size
        if self.takes_candidates:
            kept = tokens < count
            if self.constraint:
                kept &= self.constraint.allowed(count).take(tokens, mode="clip")
            token = self.sampler.choose_among(tokens[kept], logits[kept], logits[-1])
        return self._choose(best.all_logits()) if token is None else token

    def finish(self) -> tuple[list[Delta], FinishReason]:
        """What was held back, and why the completion ended."""
        rest = self._read(self.decoder.finish())
        rest += self.stops.push(self.reader.finish(cut=not self.ended) if self.reader else ())
        return rest + self.stops.finish(), "stop" if self.ended or self.stops.found else "length"

    def _read(self, text: str) -> list[Delta]:
        return self.stops.push(self.reader.push(text) if self.reader else [Content(text)])
