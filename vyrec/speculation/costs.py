"""What verifying and drafting cost on this machine, as they are measured while answers are written.

A cost is a multiple of the time of a recent plain step. So it stays true as the context grows or the machine gets busy.
"""

from collections import defaultdict, deque
from statistics import median_low

import numpy as np

SAMPLES = 5
"""Their median ignores a step that was held up, or that first had to build a GPU's graph."""
FIRST_REACH = 4
FIRST_SLOPE = 0.1
"""What a draft token is taken to add to a step until one has been measured."""
PLAIN_EVERY = 64
"""Rounds, at least one of which verifies nothing."""
LIFETIME = 1024
"""The rounds after which a size that was not measured again is forgotten, and so gets another chance."""


class Curve:
    """A cost by size. A size that was not measured lies on the line between its neighbours."""

    def __init__(self, at_zero: float, first_slope: float) -> None:
        self._at_zero, self._first_slope = at_zero, first_slope
        self._samples: dict[int, deque[float]] = {}
        self._known: dict[int, tuple[float, int]] = {}
        """The cost of each size, and the round in which it was last measured."""
        self.costs = self._tabulated()
        """From size 0 to twice the largest that was measured, so that a wrong guess loses little."""

    def record(self, size: int, cost: float, round: int) -> None:
        # The guess counts as a sample, so that it takes two slow steps to rule a size out.
        samples = self._samples.setdefault(size, deque(self.costs[size : size + 1], SAMPLES))
        samples.append(cost)
        self._known[size] = median_low(samples), round
        self.costs = self._tabulated()

    def forget_before(self, round: int) -> None:
        self._known = {size: known for size, known in self._known.copy().items() if known[1] >= round}
        self._samples = {size: samples for size, samples in self._samples.copy().items() if size in self._known}
        self.costs = self._tabulated()

    def _tabulated(self) -> list[float]:
        points = [(0, self._at_zero), *((size, cost) for size, (cost, _) in sorted(self._known.items()))]
        size, cost = points[-1]
        # A first draft often costs more than later ones, and a guess that is too high would never be tried.
        slope = max(cost - self._at_zero, 0) / size / 2 if size else self._first_slope
        reach = max(2 * size, FIRST_REACH)
        sizes, known = zip(*points, (reach, cost + slope * (reach - size)), strict=True)
        costs: list[float] = np.interp(np.arange(reach + 1), sizes, known).tolist()
        return costs


class Costs:
    """Those of the rounds of one batch size."""

    def __init__(self) -> None:
        self.verifying = Curve(1, FIRST_SLOPE)
        """A step and its rollback, by the draft tokens in it."""
        self.drafting = defaultdict[object, Curve](lambda: Curve(0, 0))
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
