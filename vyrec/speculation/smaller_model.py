"""Drafts with another, smaller model that has the same vocabulary."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vyrec.errors import ContextError
from vyrec.runtime.candidates import Candidates
from vyrec.runtime.disk_cache.prefixes import DiskCache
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
        self.model, self._vocab_size = draft_model, vocab_size
        self._kept = deque[Sequence](maxlen=KEPT_SEQUENCES)
        self.disk: DiskCache | None = None
        """It keeps the prompts that the small model has read."""

    def propose(self, wanted: Mapping[DraftContext, int]) -> dict[DraftContext, Draft]:
        model = self.model
        room = {context: min(most, model.context - len(context.tokens)) for context, most in wanted.items()}
        new = [context for context, most in room.items() if most > 0 and context.state is None]
        feeds = {context: self._unread(context, most) for context, most in room.items() if most > 0}
        drafts = {context: (list[int](), list[float]()) for context in feeds}
        chances = dict.fromkeys(feeds, 1.0)
        while feeds:
            guessed, feeds = self._likeliest(feeds), {}
            while self.disk and new:
                self.disk.save(new.pop().state.sequence)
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
        self.model.close()

    def _unread(self, context: DraftContext, drafts: int) -> list[int]:
        """Takes back the wrong guesses, and gives the tokens that the small model lacks."""
        if context.state is None:
            context.state = Follower(self._sequence_for(context.tokens), [])
        sequence, guesses = context.state.sequence, context.state.guesses
        start, context.state.guesses = len(sequence) - len(guesses), []
        sequence.truncate(start + shared_length(guesses, context.tokens[start:-1]))
        # A special token that only the larger model has must not end the drafts.
        unread = [min(token, self.model.vocab_size - 1) for token in context.tokens[len(sequence) :]]
        sequence.reserve_drafts(drafts - 1, after=len(unread))
        return unread

    def _sequence_for(self, tokens: list[int]) -> Sequence:
        usable = {kept: kept.resumable(shared_length(kept.tokens, tokens[:-1])) for kept in self._kept.copy()}
        best = max(usable, key=usable.__getitem__, default=None)
        sequence = self.model.sequence() if best is None else best.fork(usable[best])
        if self.disk and (restoration := self.disk.find(sequence, np.array(tokens, np.uint32), len(tokens) - 1)[1]):
            with restoration.sequence as restored:
                while not restoration.advance():
                    pass
                if restoration.is_whole:
                    return restored.fork(restoration.length)
        return sequence

    def _likeliest(self, feeds: dict[DraftContext, list[int]]) -> dict[DraftContext, tuple[int, float]]:
        tokens = {context.state.sequence: new for context, new in feeds.items()}
        try:
            found = self.model.submit(tokens, candidates=self.model.candidate_count > 0)()
        except ContextError:
            self._kept.clear()
            raise
        return {context: likeliest(found[context.state.sequence].rows[0], self._vocab_size) for context in feeds}


def likeliest(row: np.ndarray | Candidates, vocab_size: int) -> tuple[int, float]:
    """A token and its probability."""
    logits = np.where(row.tokens < vocab_size, row.logits, -np.inf) if isinstance(row, Candidates) else row[:vocab_size]
    largest = logits[place := int(logits.argmax())]
    total = float(np.exp(logits[logits > largest - NEGLIGIBLE] - largest).sum())
    return int(row.tokens[place]) if isinstance(row, Candidates) else place, 1 / max(total, 1)
