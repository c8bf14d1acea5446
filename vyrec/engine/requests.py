"""A request to the engine for one completion."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from time import monotonic
from typing import NamedTuple

import numpy as np

from vyrec.engine.prefix_cache import Prefix
from vyrec.runtime.candidates import Candidates
from vyrec.runtime.disk_cache.restoration import Restoration
from vyrec.runtime.results import Fed
from vyrec.runtime.sequence import Sequence
from vyrec.speculation.matching import count_appeared
from vyrec.speculation.speculator import Speculation, Speculator
from vyrec.text.completion import Completion, FinishReason
from vyrec.text.logprobs import Score, score
from vyrec.text.replies import Delta


class Update(NamedTuple):
    """What one row of logits has added to a completion.

    The scores may be ahead of the text, which waits for whole characters and stops.
    """

    deltas: list[Delta]
    token: int | None = None
    """None at the end of the text."""
    scores: tuple[Score, ...] = ()
    finish_reason: FinishReason | None = None


@dataclass
class DraftCounts:
    drafted: int = 0
    """The draft tokens that steps have verified."""
    accepted: int = 0
    """Those of them that were kept."""
    predicted: int = 0
    """Once the completion has ended: the tokens of its prediction that appear in it."""


@dataclass(eq=False)
class EngineRequest:
    """Once it is submitted, only the engine changes it."""

    completion: Completion
    alternatives: int | None = None
    """How many of the likeliest tokens each score lists. None asks for no scores."""
    scores_prompt: bool = False
    deliver: Callable[[Update | Exception], object] = lambda update: None
    """Called during a step. An exception, or an update with a reason, is the last."""
    prediction: list[int] = field(default_factory=list)
    """What the completion is expected to resemble."""
    full_prompt: list[int] | None = None
    """What the model reads before the completion, if that is not its prompt."""
    lent: Sequence | None = None
    """A sequence to work on, which holds a prefix of what the model reads. It stays the lender's."""
    reuses_prefix: bool = True
    """Whether it may take over tokens that others have computed."""
    counts: DraftCounts = field(default_factory=DraftCounts)
    cached_tokens: int = 0
    """Those of the prompt that it did not compute."""
    restored_tokens: int = 0
    """Those of them that came from disk."""
    prompt_scores: list[Score] = field(default_factory=list)
    """From the prompt's second token on."""
    arrived: float = field(default_factory=monotonic)
    is_cancelled: bool = False
    is_prefilled: bool = False
    branch: int = 0
    """Where its prompt parts from another that has no state checkpoint there. The prefix cache gets one from it."""
    searches: int = 0
    """Of the disk cache, since it started."""
    known_on_disk: int = 0
    """Where its prompt parts from those on disk."""
    restoration: Restoration | None = None
    speculation: Speculation | None = None
    sequence: Sequence = field(init=False)
    tokens: list[int] = field(init=False)
    """All that it has read or chosen. After its prefill, `sequence` holds all but the last."""
    wanted: np.ndarray = field(init=False)
    """All that `sequence` must hold before the next token can be chosen, as it was when the request started."""

    def start(self, sequence: Sequence, speculator: Speculator | None) -> None:
        """A request that had to give up its KV cache starts again, with its completion so far."""
        self.tokens = (self.full_prompt or self.completion.prompt) + self.completion.tokens
        self.wanted, self.searches = np.array(self.tokens, np.uint32), 0
        self._work_on(sequence, speculator)

    def adopt(self, fork: Sequence, speculator: Speculator | None) -> None:
        if not self.is_prefilled:
            self.cached_tokens = min(self.cached_tokens + len(fork) - len(self.sequence), len(fork))
        self.release()
        self._work_on(fork, speculator)

    def release(self, keep: Callable[[Sequence], object] | None = None) -> None:
        """Its own sequence is closed, unless `keep` takes it over. The garbage collector may call this."""
        if self.speculation:
            self.speculation.end()
        if self.restoration:
            self.restoration.sequence.close()
            self.restoration = None
        if self.sequence is self.lent:
            return
        if keep:
            keep(self.sequence)
        else:
            self.sequence.close()

    @property
    def tokens_to_prefill(self) -> int:
        """How many tokens of its prompt are still to be fed."""
        return max(len(self.wanted) - len(self.sequence), 0)

    @property
    def tokens_to_checkpoint(self) -> int:
        """How many of those come before its branch, or else all."""
        return max(self.branch - len(self.sequence), 0) or self.tokens_to_prefill

    @property
    def room_for_drafts(self) -> int:
        """A round gives one token more than it accepts."""
        completion = self.completion
        return min(completion.limit - len(completion.tokens), completion.model.context - len(self.tokens)) - 1

    @property
    def wants_all_logits(self) -> bool:
        return self.scores_prompt and not self.is_prefilled

    @cached_property
    def takes_candidates(self) -> bool:
        """A log-probability needs the sum over all tokens."""
        return self.alternatives is None and self.completion.takes_candidates

    @property
    def prefix(self) -> Prefix:
        return Prefix(self.sequence, self.wanted[: len(self.sequence)])

    @property
    def reusable(self) -> np.ndarray:
        """The first tokens, whose logits it does not need."""
        if not self.reuses_prefix:
            return self.wanted[:0]
        return self.wanted[: len(self.prompt_scores) if self.wants_all_logits else -1]

    def next_tokens(self, most: int) -> list[int]:
        return self.tokens[len(self.sequence) : len(self.sequence) + most]

    def take(self, fed: Fed, draft: list[int]) -> Iterator[Update]:
        """Sample from the rows of a feed, for as long as each sample is the draft's token.

        A row after a wrong token is never looked at, so the sampler sees just what it would without drafts.
        """
        rows, known = fed.rows, len(self.tokens)
        if self.wants_all_logits:
            self._score_prompt([whole_row(row) for row in rows])
            rows = rows[-1:]
        accepted = 0
        for row in () if self.tokens_to_prefill else rows:
            yield (update := self.choose(row))
            if update.finish_reason or draft[accepted : accepted + 1] != [update.token]:
                break
            accepted += 1
        self.counts.drafted += len(draft)
        self.counts.accepted += accepted
        if self.speculation:
            self.speculation.advance(self.tokens[known:], fed.outputs and self._verified(fed, len(draft) - accepted))

    def roll_back(self) -> None:
        """Take the rejected drafts off. A lender may stop at any accepted one, so it is left to settle those."""
        if self.sequence is self.lent:
            self.sequence.set_aside(len(self.sequence) - len(self.tokens) + 1)
        else:
            self.sequence.truncate(len(self.tokens) - 1)

    def choose(self, row: np.ndarray | Candidates) -> Update:
        completion, self.is_prefilled = self.completion, True
        if completion.is_complete:  # It wants no tokens.
            return self._finished(Update([]))
        if not self.takes_candidates:
            row = whole_row(row)
        self.tokens.append(token := completion.choose(row))
        deltas = completion.append(token)
        if completion.ended:
            return self._finished(Update(deltas))
        update = Update(deltas, token, () if self.alternatives is None else self._scores([whole_row(row)], [token]))
        return self._finished(update) if completion.is_complete else update

    def _verified(self, fed: Fed, rejected: int) -> dict[str, np.ndarray]:
        """The outputs for drafters, who get a position only together with the token after it."""
        is_followed = len(self.sequence) - rejected < len(self.tokens)
        return {name: rows[: len(rows) - rejected] for name, rows in fed.outputs.items() if is_followed}

    def _work_on(self, sequence: Sequence, speculator: Speculator | None) -> None:
        self.sequence, prompt_length = sequence, len(self.tokens) - len(self.completion.tokens)
        if speculator:
            self.speculation = speculator.begin(sequence, self.tokens, prompt_length, self.prediction)

    def _finished(self, update: Update) -> Update:
        rest, reason = self.completion.finish()
        if self.prediction:
            self.counts.predicted = count_appeared(self.prediction, self.completion.tokens)
        return update._replace(deltas=update.deltas + rest, finish_reason=reason)

    def _score_prompt(self, rows: list[np.ndarray]) -> None:
        scored, first = len(self.prompt_scores), len(self.sequence) - len(rows)
        self.prompt_scores += self._scores(rows[scored - first :], self.completion.prompt[scored + 1 :])

    def _scores(self, rows: list[np.ndarray], tokens: list[int]) -> tuple[Score, ...]:
        count, alternatives = self.completion.tokenizer.vocab_size, self.alternatives or 0
        return tuple(score(row[:count], token, alternatives) for row, token in zip(rows, tokens, strict=False))


def whole_row(row: np.ndarray | Candidates) -> np.ndarray:
    return row if isinstance(row, np.ndarray) else row.all_logits()
