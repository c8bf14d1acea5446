"""Drafts by a model's layer of multi-token prediction, one token a call.

The layer's row at a position comes from the model's state there and from the token after it. So a fork cannot always
keep the row at its last position, since it may go on with another token.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from vyrec.formats.draft_tensors import MTP
from vyrec.runtime.abi import CHECKPOINT_INTERVAL
from vyrec.runtime.model import TokenModel
from vyrec.runtime.results import Outputs
from vyrec.runtime.sequence import Sequence
from vyrec.speculation.drafter import Draft, DraftContext, Drafter

STATE = "mtp_state"
MOST_ENDS = 256


class Rows(NamedTuple):
    """A sequence's part of a call."""

    start: int
    tokens: list[int]
    states: np.ndarray

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


class MtpDrafter(Drafter):
    """A context's `state` is the model's at the last position that the layer has read."""

    outputs = (STATE,)

    def __init__(self, model: TokenModel) -> None:
        self._ends: dict[int, np.ndarray] = {}
        """The last states of sequences that may be forked, by a hash of their tokens. The oldest is first."""
        self._abandoned = WeakKeyDictionary[Sequence, Rows]()
        """What the layer had yet to read when an answer was dropped. The sequence's next answer hands that on."""

    @classmethod
    def suits(cls, model: TokenModel) -> bool:
        return super().suits(model) and MTP in model.programs

    def resumable(self, sequence: Sequence, tokens: list[int], length: int) -> int:
        """Drafts are not worth computing more tokens again than a state checkpoint may cost."""
        kept = sequence.resumable(length)
        if self._states_left(sequence, kept) is not None:
            return kept
        least = kept - CHECKPOINT_INTERVAL
        goes_on_alike = sequence.tokens[kept : kept + 1] == tokens[kept : kept + 1]
        if kept and not goes_on_alike and self._remembered(sequence, tokens, kept) is None:
            kept = sequence.resumable(kept - 1)
        while kept >= least and (earlier := sequence.resumable(kept, MTP)) < kept:
            kept = sequence.resumable(earlier)
        return kept if kept >= least else length

    def serves(self, context: DraftContext) -> bool:
        """Not if its sequence was fed without this drafter."""
        sequence = context.sequence
        if (states := self._states_left(sequence, len(sequence))) is not None:
            context.add_outputs({STATE: states})
        return sequence.resumable(length := len(sequence) - context.unread, MTP) == length

    def propose(self, wanted: Mapping[DraftContext, int]) -> dict[DraftContext, Draft]:
        rows = self._unread_of(wanted)
        tokens, confidences = {context: list[int]() for context in rows}, {context: list[float]() for context in rows}
        while rows:
            going_on = [context for context in rows if len(tokens[context]) + 1 < wanted[context]]
            found = call(rows, ("best", "best_tokens", *["next_state"] * bool(going_on)))
            for context in rows:
                tokens[context].append(int(found[context.sequence]["best_tokens"][0]))
                confidences[context].append(share_of_first(found[context.sequence]["best"]))
            rows = {
                context: Rows(rows[context].end, tokens[context][-1:], found[context.sequence]["next_state"][None])
                for context in going_on
            }
        return {context: Draft(tokens[context], confidences[context]) for context in tokens}

    def catch_up(self, contexts: Collection[DraftContext]) -> None:
        if rows := self._unread_of(contexts):
            call(rows, ())
        for context in rows:
            self._ends.pop(key := key_of(context.tokens, len(context.sequence)), None)
            self._ends[key] = context.state
        for key in list(self._ends)[:-MOST_ENDS]:
            self._ends.pop(key, None)  # Another thread may have been first.

    def release(self, context: DraftContext) -> None:
        if unread := context.unread:
            start = len(context.tokens) - 1 - unread
            states = context.take_outputs()[1][STATE]
            self._abandoned[context.sequence] = Rows(start, context.tokens[start + 1 :], states)

    def _states_left(self, sequence: Sequence, length: int) -> np.ndarray | None:
        """Those with which the layer reaches `length`, if it stopped short of that in an abandoned answer."""
        rows = self._abandoned.get(sequence)
        if not rows or not rows.start < length <= rows.end or sequence.resumable(rows.start, MTP) < rows.start:
            return None
        count = length - rows.start
        return rows.states[:count] if sequence.tokens[rows.start + 1 : length] == rows.tokens[: count - 1] else None

    def _unread_of(self, contexts: Collection[DraftContext]) -> dict[DraftContext, Rows]:
        return {context: rows for context in contexts if (rows := self._unread(context))}

    def _unread(self, context: DraftContext) -> Rows | None:
        """At least the last position's, from which a draft starts. None if the layer has missed earlier ones."""
        start, outputs = context.take_outputs()
        sequence, states = context.sequence, [outputs[STATE]] if outputs else []
        if context.state is None:
            earlier = self._remembered(sequence, context.tokens, start)
        else:
            earlier = None if outputs else context.state
        if earlier is not None:
            start, states = start - 1, [earlier, *states]
        if not states or sequence.resumable(start, MTP) < start:
            return None
        context.state = states[-1][-1:].copy()
        return Rows(start, context.tokens[start + 1 : len(sequence) + 1], np.concatenate(states))

    def _remembered(self, sequence: Sequence, tokens: list[int], length: int) -> np.ndarray | None:
        """The state at the last of so many tokens, if the layer can make that row again."""
        state = self._ends.get(key_of(tokens, length))
        return state if state is not None and sequence.resumable(length - 1, MTP) == length - 1 else None


def call(rows: Mapping[DraftContext, Rows], outputs: Collection[str]) -> Outputs:
    inputs = {context.sequence: {"tokens": own.tokens, "state": own.states} for context, own in rows.items()}
    starts = {context.sequence: own.start for context, own in rows.items()}
    return next(iter(inputs)).model.call(MTP, inputs, start=starts, outputs=outputs)


def key_of(tokens: list[int], length: int) -> int:
    return hash(tuple(tokens[:length]))


def share_of_first(logits: np.ndarray) -> float:
    """Its probability among these, of which it is the largest. The program gives +inf for one that is not finite."""
    return 1 / float(np.exp(logits - logits[0]).sum()) if logits[0] < np.inf else 0.0
