"""Chooses which of a kernel's schedules to time next, by Thompson sampling from a model that is linear in its knobs."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from vyrec.passes.spaces import Settings, Tunable

PRIOR, NOISE, CLIPPED = 0.06, 0.04, 0.25
"""In logarithms of times: what one knob may do, what the model may miss, and beyond which a loss tells no more."""


class Explorer:
    def __init__(self, tunable: Tunable, random: np.random.Generator) -> None:
        self._tunable, self._random = tunable, random
        self._values = [(name, value) for name, values in tunable.space.knobs.items() for value in values[1:]]
        self._tried: set[object] = {tunable.defaults, None}
        self._timed: list[tuple[Settings, float]] = []
        self._judged: list[Settings] = []
        self._rejected: list[Settings] = []
        self.is_exhausted = not self._values

    @property
    def tries(self) -> int:
        return len(self._tried) - 2

    def propose(self) -> Settings | None:
        """An untried schedule, at most two knobs away from the best so far."""
        mean, covariance = self._posterior()
        effects = dict(zip(self._values, self._random.multivariate_normal(mean, covariance), strict=True))
        for centre in [*(settings for settings, _ in self._ranking()), {}]:
            for settings in sorted(self._near(centre), key=lambda each: sum(map(effects.__getitem__, each.items()))):
                if (tilings := self._tunable.tilings(settings)) not in self._tried:
                    self._tried.add(tilings)
                    return settings
        self.is_exhausted = True
        return None

    def record(self, settings: Settings, ratio: float) -> None:
        """Of its time to the default's."""
        self._timed.append((settings, min(math.log(ratio), CLIPPED)))

    def finalists(self) -> list[tuple[Settings, float]]:
        """Those that seem to gain and are not judged yet, best first, with the share of its time that they save."""
        return [(settings, -math.expm1(log)) for settings, log in self._ranking() if settings not in self._judged]

    def judge(self, settings: Settings, is_rejected: bool) -> None:
        self._judged.append(settings)
        self._rejected += [settings] * is_rejected

    def _ranking(self) -> list[tuple[Settings, float]]:
        """One timing is noisy, so the model's opinion counts for a third."""
        mean, _ = self._posterior()
        logs = ((settings, (2 * log + self._features(settings) @ mean) / 3) for settings, log in self._timed)
        return sorted(
            (each for each in logs if each[1] < 0 and each[0] not in self._rejected), key=lambda each: each[1]
        )

    def _features(self, settings: Settings) -> np.ndarray:
        return np.array([settings.get(name) == value for name, value in self._values], float)

    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        features = np.reshape([self._features(settings) for settings, _ in self._timed], (-1, len(self._values)))
        covariance = np.linalg.inv(features.T @ features / NOISE**2 + np.eye(len(self._values)) / PRIOR**2)
        return covariance @ features.T @ np.array([log for _, log in self._timed]) / NOISE**2, covariance

    def _near(self, centre: Settings) -> Iterator[Settings]:
        knobs = self._tunable.space.knobs
        turns = [(name, value) for name, values in knobs.items() for value in values]
        for first, second in combinations(turns, 2):
            moved = {**centre, **dict([first, second])}
            yield {name: moved[name] for name, values in knobs.items() if moved.get(name, values[0]) != values[0]}
