"""Runs a model's drafters for the engine, and picks the drafts that each round verifies."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vyrec.errors import ContextError, Error
from vyrec.runtime.sequence import Sequence
from vyrec.speculation.acceptance import Acceptance
from vyrec.speculation.drafter import Draft, DraftContext, Drafter
from vyrec.speculation.policy import BACK_OFF, AdaptivePolicy, Chances, Policy

NO_DRAFT = Draft([])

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


NO_OFFER = Offer([], [])


class Speculation:
    """All drafters' work on one completion, for as long as it keeps its sequence."""

    def __init__(self, sequence: Sequence, tracks: dict[Drafter, Track]) -> None:
        self.sequence, self.tracks = sequence, tracks
        self.outputs = {name for drafter in tracks for name in drafter.outputs}
        """Those of the target's step that they read."""

    @property
    def is_behind(self) -> bool:
        return bool(self.outputs) and any(track.context.unread >= BACK_OFF for track in self.tracks.values())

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
            with surviving(drafter):
                drafter.release(track.context)


class Speculator:
    """A model's drafters. What it learns of costs and acceptance serves all of the model's later completions."""

    def __init__(self, drafters: Iterable[Drafter], policy: Policy | None = None) -> None:
        self.policy = policy or AdaptivePolicy()
        self.drafters = sorted(drafters, key=lambda drafter: not drafter.is_cheap)
        """The cheap ones are first, since a good draft of theirs spares the others."""
        self._acceptance = {drafter: Acceptance() for drafter in self.drafters}

    def resumable(self, sequence: Sequence, tokens: list[int], length: int) -> int:
        """What all drafters allow, as `Drafter.resumable` gives it."""
        if sequence.model.invariant_tokens < sequence.model.step_tokens:
            return length  # Tokens that are computed again would get other bits than without drafters.
        for drafter in self.drafters:
            with surviving(drafter):
                length = max(min(int(drafter.resumable(sequence, tokens, length)), length), 0)
        return length

    def begin(self, sequence: Sequence, tokens: list[int], prompt_length: int, prediction: list[int]) -> Speculation:
        """`tokens` is the engine's own list, which grows."""
        tracks = {}
        for drafter, overall in self._acceptance.items():
            with surviving(drafter):
                if drafter.serves(context := DraftContext(sequence, tokens, prompt_length, prediction)):
                    tracks[drafter] = Track(context, Acceptance(overall))
        return Speculation(sequence, tracks)

    def propose(
        self, limits: Mapping[Speculation, int], make_room: Callable[[], object] = lambda: None
    ) -> dict[Speculation, list[int]]:
        """For all the completions of a step, with the most that each can use. Their sequences have room for it.

        `make_room` frees some of the KV cache, if it can. Drafts take recurrent states from there.
        """
        batch, model = len(limits), next(iter(limits)).sequence.model
        if (room := model.invariant_tokens - batch) <= 0 or not self.policy.allows_drafts(batch):
            return {}
        offers = dict.fromkeys(limits, NO_OFFER)
        for drafter in filter(self.policy.considers, self.drafters):
            most = min(drafter.longest, room)
            wanted = {each: min(limit, most) for each, limit in limits.items() if limit and drafter in each.tracks}
            if wanted and not drafter.is_cheap:
                wanted = self._worth_drafting(drafter, wanted, offers, room)
            if wanted:
                self._ask(drafter, wanted, offers)
        if not any(tokens for tokens, _ in offers.values()):
            return {}
        lengths = self.policy.to_verify([chances[: model.most_drafts] for _, chances in offers.values()], room)
        drafts = {}
        for (speculation, offer), length in zip(offers.items(), lengths, strict=True):
            if (reserved := length and speculation.sequence.reserve_drafts(length)) < length:
                make_room()  # For the next round. Cached prefixes would otherwise end speculation for good.
            if reserved:
                drafts[speculation] = offer.tokens[:reserved]
        return drafts

    def catch_up(self, speculations: Collection[Speculation]) -> None:
        for drafter in self.drafters:
            tracks = {each: track for each in speculations if (track := each.tracks.get(drafter))}
            if contexts := {each: track.context for each, track in tracks.items() if track.context.unread}:
                with surviving(drafter, contexts):
                    drafter.catch_up(list(contexts.values()))
                for context in contexts.values():
                    context.take_outputs()

    def close(self) -> None:
        for drafter in self.drafters:
            with surviving(drafter):
                drafter.close()

    def _worth_drafting(
        self, drafter: Drafter, most: dict[Speculation, int], offers: dict[Speculation, Offer], room: int
    ) -> dict[Speculation, int]:
        expected = [each.tracks[drafter].acceptance.expected(most[each]) if each in most else [] for each in offers]
        lengths = self.policy.to_draft(drafter, expected, [chances for _, chances in offers.values()], room)
        return {each: length for each, length in zip(offers, lengths, strict=True) if length}

    def _ask(self, drafter: Drafter, wanted: dict[Speculation, int], offers: dict[Speculation, Offer]) -> None:
        """Its drafts take the place of those in `offers` that are worth less."""
        began = self.policy.clock()
        with surviving(drafter, wanted):
            found = drafter.propose({each.tracks[drafter].context: most for each, most in wanted.items()})
            for each, most in wanted.items():
                track = each.tracks[drafter]
                if track.context in found or not drafter.is_cheap:
                    draft = usable(found.get(track.context, NO_DRAFT), most, each.sequence.model.vocab_size)
                    # A short draft counts against a drafter whose time was spent for a long one.
                    track.pending = draft, len(draft.tokens) if drafter.is_cheap else most
                    if sum(chances := track.acceptance.chances(draft)) > sum(offers[each].chances):
                        offers[each] = Offer(draft.tokens, chances)
        if not drafter.is_cheap:
            self.policy.drafted(drafter, len(offers), max(wanted.values()), self.policy.clock() - began)


def usable(draft: Draft, most: int, vocab_size: int) -> Draft:
    """A drafter may give too many tokens, or one that only its own head has."""
    tokens = list(map(int, draft.tokens[:most]))
    del tokens[next((place for place, token in enumerate(tokens) if not 0 <= token < vocab_size), most) :]
    if draft.confidences is None:
        return Draft(tokens)
    pairs = zip(tokens, draft.confidences[: len(tokens)], strict=True)
    return Draft(tokens, [min(float(confidence), 1) if confidence > 0 else 0 for _, confidence in pairs])


@contextmanager
def surviving(drafter: Drafter, speculations: Iterable[Speculation] = ()) -> Iterator[None]:
    """An answer needs no drafter, so it must not fail with one. These `speculations` then lose it."""
    try:
        yield
    except ContextError:
        pass
    except Exception as error:
        cause = None if isinstance(error, Error) else error
        log.warning("%s failed, so answers go on without it: %s", type(drafter).__name__, error, exc_info=cause)
        for speculation in speculations:
            with surviving(drafter):
                drafter.release(speculation.tracks.pop(drafter).context)
