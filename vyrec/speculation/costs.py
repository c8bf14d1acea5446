"""What verifying and drafting cost on this machine, as they are measured while answers are written.

A cost is a multiple of the time of a recent plain step. So it stays true as the context grows or the machine gets busy.
"""

from collections import defaultdict, deque
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

SAMPLES = 5
"""Their median ignores a step that was held up."""
SURPRISE = 1.5
"""A first sample that is so many times its guess waits for a second."""
PLAIN_EVERY = 64
"""Rounds, at least one of which verifies nothing."""
LIFETIME = 1024
"""The rounds after which a size that was not measured again is forgotten, and so gets another chance."""


class Guess(NamedTuple):
    """What is assumed of sizes that are larger than any that was measured."""

    at_zero: float
    first_slope: float
    first_reach: int
    later_share: float
    """What a further token costs, as a share of the average of those before it."""


VERIFYING = Guess(1, first_slope=0.1, first_reach=4, later_share=0.5)
"""The first draft tokens pay for the experts that later ones share."""
DRAFTING = Guess(0, first_slope=0, first_reach=1, later_share=0)
"""Some drafters make a whole block in one pass."""


class Curve:
    """A cost by size. Guesses are on the low side, since a size that seems dear would never be tried."""

    def __init__(self, guess: Guess) -> None:
        self._guess = guess
        self._samples: dict[int, deque[float]] = {}
        self._known: dict[int, tuple[float, int]] = {}
        """The cost of each size, and the round in which it was last measured."""
        self.costs = self._tabulated()
        """From size 0 to twice the largest that is known, so that a wrong guess loses little."""

    def cost_of(self, size: int) -> float:
        return self.costs[: size + 1][-1]

    def record(self, size: int, cost: float, round: int) -> None:
        (samples := self._samples.setdefault(size, deque(maxlen=SAMPLES))).append(cost)
        if len(samples) > 1 or cost <= SURPRISE * max(self.cost_of(size), 1):
            self._known[size] = median_low(samples), round
            self.costs = self._tabulated()

    def forget_before(self, round: int) -> None:
        self._known = {size: known for size, known in self._known.copy().items() if known[1] >= round}
        self._samples = {size: samples for size, samples in self._samples.copy().items() if size in self._known}
        self.costs = self._tabulated()

    def _tabulated(self) -> list[float]:
        known = [(size, cost) for size, (cost, _) in sorted(self._known.items())]
        at_zero, first_slope, first_reach, later_share = self._guess
        if not known:
            return [at_zero + first_slope * size for size in range(first_reach + 1)]
        points = [(0, at_zero), known[0]]
        for (size, cost), (later, later_cost) in pairwise(known):
            # A cliff may lie anywhere between the two, so it is approached a token at a time.
            if size + 1 < later and self._slope(size, cost) < self._slope(later, later_cost):
                points.append((size + 1, cost + self._slope(size, cost)))
            points.append((later, later_cost))
        size, cost = known[-1]
        reach = max(2 * size, first_reach)
        points.append((reach, cost + later_share * self._slope(size, cost) * (reach - size)))
        sizes, known_costs = zip(*points, strict=True)
        costs: list[float] = np.interp(np.arange(reach + 1), sizes, known_costs).tolist()
        return costs

    def _slope(self, size: int, cost: float) -> float:
        return max(cost - self._guess.at_zero, 0) / size


class Costs:
    """Those of the rounds of one batch size."""

    def __init__(self) -> None:
        self.verifying = Curve(VERIFYING)
        """A step and its rollback, by the draft tokens in it."""
        self.drafting = defaultdict[object, Curve](lambda: Curve(DRAFTING))
        """For each drafter, by the length that it is asked for."""
        self._plain = deque[float](maxlen=3)
        self._round = self._last_plain = 0

    @property
    def needs_plain_step(self) -> bool:
        """The first after a prefill is often slow, so it takes two."""
        return len(self._plain) < 2 or self._round - self._last_plain >= PLAIN_EVERY

    def forget_plain_steps(self) -> None:
        self._plain.clear()

    def in_steps(self, seconds: float) -> float | None:
        plain = self._plain.copy()
        return seconds / unit if plain and (unit := median_low(plain)) > 0 else None

    def record_step(self, drafts: int, seconds: float) -> None:
        self._round += 1
        if not drafts:
            self._plain.append(seconds)
            self._last_plain = self._round
        elif (cost := self.in_steps(seconds)) is not None:
            self.verifying.record(drafts, cost, self._round)
        if self._round % (LIFETIME // 4) == 0:
            for curve in (self.verifying, *self.drafting.values()):
                curve.forget_before(self._round - LIFETIME)

    def record_drafting(self, drafter: object, length: int, seconds: float) -> None:
        if (cost := self.in_steps(seconds)) is not None:
            self.drafting[drafter].record(length, cost, self._round)
