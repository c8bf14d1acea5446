"""Runs a model's drafters for the engine, and picks the drafts that each round verifies."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from vyrec.errors import ContextError, Error
from vyrec.runtime.sequence import Sequence
from vyrec.speculation.acceptance import Acceptance
from vyrec.speculation.drafter import Draft, DraftContext, Drafter
from vyrec.speculation.policy import AdaptivePolicy, Chances, Policy

MOST_UNREAD = 64
"""The positions whose outputs may wait for a drafter."""
NO_DRAFT = Draft([])

Result = TypeVar("Result")
log = logging.getLogger("vyrec.speculation")


@dataclass(eq=False)
class Track:
    """One drafter at work on one completion."""

    context: DraftContext
    acceptance: Acceptance
    pending: tuple[Draft, int] | None = None
    """The draft of the round under way, and the length that was asked for."""


class Offer(NamedTuple):
    tokens: list[int]
    chances: Chances


class Speculation:
    """All drafters' work on one completion, for as long as it keeps its sequence."""

    def __init__(self, sequence: Sequence, tracks: dict[Drafter, Track]) -> None:
        self.sequence, self.tracks = sequence, tracks
        self.outputs = {name for drafter in tracks for name in drafter.outputs}
        """Those of the target's step that they read."""
        windows = [drafter.window for drafter in tracks if drafter.outputs]
        self.window = max(filter(None, windows)) if windows and all(windows) else None

    @property
    def is_behind(self) -> bool:
        return bool(self.outputs) and any(track.context.unread >= MOST_UNREAD for track in self.tracks.values())

    def advance(self, chosen: list[int], outputs: Mapping[str, np.ndarray]) -> None:
        """After a step and its rollback. `outputs` have a row for each token that the sequence has gained, or none."""
        for drafter, track in self.tracks.items():
            if track.pending:
                track.acceptance.record(*track.pending, chosen)
                track.pending = None
            if outputs and drafter.outputs:
                track.context.add_outputs({name: outputs[name] for name in drafter.outputs})

    def end(self) -> None:
        while self.tracks:
            drafter, track = self.tracks.popitem()
            drafter.release(track.context)


class Speculator:
    """A model's drafters. What it learns of costs and acceptance serves all of the model's later completions."""

    def __init__(self, drafters: Iterable[Drafter], policy: Policy | None = None) -> None:
        self.policy = policy or AdaptivePolicy()
        self.drafters = sorted(drafters, key=lambda drafter: not drafter.is_cheap)
        """The cheap ones are first, since a good draft of theirs spares the others."""
        self._acceptance = {drafter: Acceptance() for drafter in self.drafters}

    def begin(self, sequence: Sequence, tokens: list[int], prompt_length: int, prediction: list[int]) -> Speculation:
        """`tokens` is the engine's own list, which grows."""
        tracks = {
            drafter: Track(context, Acceptance(overall))
            for drafter, overall in self._acceptance.items()
            if drafter.serves(context := DraftContext(sequence, tokens, prompt_length, prediction))
        }
        return Speculation(sequence, tracks)

    def propose(self, limits: Mapping[Speculation, int]) -> dict[Speculation, list[int]]:
        """For all the completions of a step, with the most that each can use. Their sequences have room for it."""
        batch, model = len(limits), next(iter(limits)).sequence.model
        if (room := model.invariant_tokens - batch) <= 0 or not self.policy.allows_drafts(batch):
            return {}
        most = min(room, model.most_drafts)
        limits = {speculation: min(limit, most) for speculation, limit in limits.items()}
        offers = dict.fromkeys(limits, Offer([], []))
        for drafter in self.drafters:
            if wanted := self._wanted(drafter, limits, offers, room):
                for speculation, offer in self._offers(drafter, wanted, batch).items():
                    if sum(offer.chances) > sum(offers[speculation].chances):
                        offers[speculation] = offer
        if not any(offer.tokens for offer in offers.values()):
            return {}
        lengths = self.policy.to_verify([offer.chances for offer in offers.values()], room)
        return {
            speculation: offer.tokens[:reserved]
            for (speculation, offer), length in zip(offers.items(), lengths, strict=True)
            if length and (reserved := speculation.sequence.reserve_drafts(length))
        }

    def catch_up(self, speculations: Collection[Speculation]) -> None:
        for drafter in self.drafters:
            tracks = {each: track for each in speculations if (track := each.tracks.get(drafter))}
            if contexts := {each: track.context for each, track in tracks.items() if track.context.unread}:
                guarded(drafter, contexts, partial(drafter.catch_up, list(contexts.values())))
                for context in contexts.values():
                    context.take_outputs()

    def close(self) -> None:
        for drafter in self.drafters:
            drafter.close()

    def _wanted(
        self, drafter: Drafter, limits: Mapping[Speculation, int], offers: dict[Speculation, Offer], room: int
    ) -> dict[Speculation, int]:
        wanted = {each: min(most, drafter.longest) for each, most in limits.items() if most and drafter in each.tracks}
        if drafter.is_cheap or not wanted:
            return wanted
        expected = [each.tracks[drafter].acceptance.expected(wanted[each]) if each in wanted else [] for each in limits]
        lengths = self.policy.to_draft(drafter, expected, [offer.chances for offer in offers.values()], room)
        return {each: length for each, length in zip(limits, lengths, strict=True) if length}

    def _offers(self, drafter: Drafter, wanted: dict[Speculation, int], batch: int) -> dict[Speculation, Offer]:
        def drafts() -> dict[Speculation, Draft]:
            found = drafter.propose({tracks[each].context: most for each, most in wanted.items()})
            return {
                each: usable(found.get(tracks[each].context, NO_DRAFT), most, each.sequence.model.vocab_size)
                for each, most in wanted.items()
            }

        tracks, began, offers = {each: each.tracks[drafter] for each in wanted}, self.policy.clock(), {}
        made = guarded(drafter, wanted, drafts) or {}
        if not drafter.is_cheap:
            self.policy.drafted(drafter, batch, max(wanted.values()), self.policy.clock() - began)
        for each, track in tracks.items():
            draft = made.get(each, NO_DRAFT)
            if not drafter.is_cheap:  # That it made less than it was asked for must count against it.
                track.pending = draft, wanted[each]
            elif draft.tokens:
                track.pending = draft, len(draft.tokens)
            if draft.tokens:
                offers[each] = Offer(draft.tokens, track.acceptance.chances(draft))
        return offers


def usable(draft: Draft, most: int, vocab_size: int) -> Draft:
    """A drafter may give too many tokens, or one that only its own head has."""
    if not len(draft.tokens):
        return NO_DRAFT
    tokens = list(map(int, draft.tokens[:most]))
    del tokens[next((place for place, token in enumerate(tokens) if not 0 <= token < vocab_size), most) :]
    if draft.confidences is None:
        return Draft(tokens)
    pairs = zip(tokens, draft.confidences[: len(tokens)], strict=True)
    return Draft(tokens, [min(float(confidence), 1) if confidence > 0 else 0 for _, confidence in pairs])


def guarded(drafter: Drafter, speculations: Iterable[Speculation], call: Callable[[], Result]) -> Result | None:
    """An answer needs no drafter, so it must not fail with one."""
    try:
        return call()
    except ContextError:
        pass
    except Exception as error:
        cause = None if isinstance(error, Error) else error
        log.warning("%s failed, so answers go on without it: %s", type(drafter).__name__, error, exc_info=cause)
        for speculation in speculations:
            drafter.release(speculation.tracks.pop(drafter).context)
    return None
