"""How likely each token of a draft is to be accepted, from how earlier ones fared."""

import math
from collections.abc import Sequence

from vyrec.speculation.drafter import Draft

FIRST_GUESS = 0.7
BINS_AN_OCTAVE = 2
"""Confidences share a bin if their doubts, 1 minus each, are about equal."""
LEAST_DOUBT = 1 / 64


class Rates:
    """Moving averages of outcomes, by bin. A prior stands in for those that were not seen."""

    def __init__(self, memory: int, prior_weight: int) -> None:
        """Both are in trials."""
        self._decay, self._prior_weight = 1 - 1 / memory, prior_weight
        self._bins: dict[int, tuple[float, float]] = {}

    def estimate(self, bin: int, prior: float) -> float:
        hits, trials = self._bins.get(bin, (0, 0))
        return (hits + self._prior_weight * prior) / (trials + self._prior_weight)

    def record(self, bin: int, is_hit: bool) -> None:
        hits, trials = self._bins.get(bin, (0, 0))
        self._bins[bin] = hits * self._decay + is_hit, trials * self._decay + 1


class Acceptance:
    """One drafter's, by a token's position in its draft and by its confidence.

    A completion has its own, since texts and temperatures differ. Its prior is that of all completions.
    """

    def __init__(self, overall: "Acceptance | None" = None) -> None:
        self._overall = overall
        self._by_position, self._by_confidence = (Rates(48, 8) if overall else Rates(256, 4) for _ in range(2))

    def expected(self, length: int) -> list[float]:
        """For each token of a draft that has yet to be made, the chance that it and all before it are accepted."""
        chances, chance, rate = [], 1.0, FIRST_GUESS
        for position in range(length):
            prior = self._overall._by_position.estimate(position, rate) if self._overall else rate
            chances.append(chance := chance * (rate := self._by_position.estimate(position, prior)))
        return chances

    def chances(self, draft: Draft) -> list[float]:
        """The same, for one that has been made."""
        if draft.confidences is None:
            return self.expected(len(draft.tokens))
        chances, chance = [], 1.0
        for confidence in draft.confidences:
            bin = bin_of(confidence)
            prior = self._overall._by_confidence.estimate(bin, confidence) if self._overall else confidence
            chances.append(chance := chance * self._by_confidence.estimate(bin, prior))
        return chances

    def record(self, draft: Draft, asked: int, chosen: Sequence[int]) -> None:
        """`chosen` are the tokens of its round. The last tells about one that was not verified, at no cost."""
        for position, token in enumerate(chosen[:asked]):
            is_hit = draft.tokens[position : position + 1] == [token]
            self._by_position.record(position, is_hit)
            if draft.confidences and position < len(draft.confidences):
                self._by_confidence.record(bin_of(draft.confidences[position]), is_hit)
            if not is_hit:
                break
        if self._overall:
            self._overall.record(draft, asked, chosen)


def bin_of(confidence: float) -> int:
    return int(-BINS_AN_OCTAVE * math.log2(max(1 - confidence, LEAST_DOUBT)))
