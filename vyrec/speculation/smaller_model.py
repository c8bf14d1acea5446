"""Drafts with another, smaller model that has the same vocabulary."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vyrec.errors import ContextError
from vyrec.runtime.candidates import Candidates
from vyrec.runtime.model import TokenModel
from vyrec.runtime.sequence import Sequence, shared_length
from vyrec.speculation.drafter import Draft, DraftContext, Drafter

KEPT_SEQUENCES = 4
"""Of ended completions, for the next turns of their chats."""
HOPELESS = 0.1
"""A draft ends once the chance of all its tokens is lower."""
NEGLIGIBLE = 10
"""A token whose logit lies this far below the largest adds nothing to the softmax."""


@dataclass
class Follower:
    """The small model's sequence for one context."""

    sequence: Sequence
    guesses: list[int]
    """Its last tokens, which the context did not have when they were fed."""


class SmallerModelDrafter(Drafter):
    """It drafts the likeliest tokens. It reads a prompt only when it is first asked for a draft."""

    def __init__(self, draft_model: TokenModel, vocab_size: int) -> None:
        """It takes `draft_model` over. Ids from `vocab_size` on only pad its head."""
        self._model, self._vocab_size = draft_model, vocab_size
        self._kept = deque[Sequence](maxlen=KEPT_SEQUENCES)

    def propose(self, wanted: Mapping[DraftContext, int]) -> dict[DraftContext, Draft]:
        model = self._model
        room = {context: min(most, model.context - len(context.tokens)) for context, most in wanted.items()}
        feeds = {context: self._unread(context, most) for context, most in room.items() if most > 0}
        drafts = {context: (list[int](), list[float]()) for context in feeds}
        chances = dict.fromkeys(feeds, 1.0)
        while feeds:
            guessed, feeds = self._likeliest(feeds), {}
            for context, (token, confidence) in guessed.items():
                tokens, confidences = drafts[context]
                context.state.guesses = tokens.copy()
                tokens.append(token)
                confidences.append(confidence)
                chances[context] *= confidence
                if len(tokens) < room[context] and chances[context] >= HOPELESS:
                    feeds[context] = [token]
        return {context: Draft(*draft) for context, draft in drafts.items()}

    def release(self, context: DraftContext) -> None:
        if context.state:
            self._kept.append(context.state.sequence)

    def close(self) -> None:
        self._model.close()

    def _unread(self, context: DraftContext, drafts: int) -> list[int]:
        """Takes back the wrong guesses, and gives the tokens that the small model lacks."""
        if context.state is None:
            context.state = Follower(self._sequence_for(context.tokens), [])
        sequence, guesses = context.state.sequence, context.state.guesses
        start, context.state.guesses = len(sequence) - len(guesses), []
        sequence.truncate(start + shared_length(guesses, context.tokens[start:-1]))
        # A special token that only the larger model has must not end the drafts.
        unread = [min(token, self._model.vocab_size - 1) for token in context.tokens[len(sequence) :]]
        sequence.reserve_drafts(drafts - 1, after=len(unread))
        return unread

    def _sequence_for(self, tokens: list[int]) -> Sequence:
        usable = {kept: kept.resumable(shared_length(kept.tokens, tokens[:-1])) for kept in self._kept.copy()}
        best = max(usable, key=usable.__getitem__, default=None)
        return self._model.sequence() if best is None else best.fork(usable[best])

    def _likeliest(self, feeds: dict[DraftContext, list[int]]) -> dict[DraftContext, tuple[int, float]]:
        tokens = {context.state.sequence: new for context, new in feeds.items()}
        try:
            found = self._model.submit(tokens, candidates=self._model.candidate_count > 0)()
        except ContextError:
            self._kept.clear()
            raise
        return {context: likeliest(found[context.state.sequence].rows[0], self._vocab_size) for context in feeds}


def likeliest(row: np.ndarray | Candidates, vocab_size: int) -> tuple[int, float]:
    """A token and its probability."""
    logits = np.where(row.tokens < vocab_size, row.logits, -np.inf) if isinstance(row, Candidates) else row[:vocab_size]
    peak = logits[place := int(logits.argmax())]
    total = float(np.exp(logits[logits > peak - NEGLIGIBLE] - peak).sum())
    return int(row.tokens[place]) if isinstance(row, Candidates) else place, 1 / max(total, 1)
