"""Chooses which of a kernel's schedules to time next, by Thompson sampling from a model that is linear in its knobs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vyrec.passes.spaces import Settings, Tunable

PRIOR, NOISE, CLIPPED = 0.06, 0.04, 0.25
"""In logarithms of times: what one knob may do, what the model may miss, and beyond which a loss tells no more."""


class Explorer:
    def __init__(self, tunable: Tunable, random: np.random.Generator) -> None:
        self._tunable, self._random, self._knobs = tunable, random, tunable.space.knobs
        self._values = [(name, value) for name, values in self._knobs.items() for value in values[1:]]
        self._tried: set[object] = {tunable.defaults, None}
        self._timed, self._judged, self._rejected = list[Settings](), list[Settings](), list[Settings]()
        self._features, self._logs = np.zeros((0, len(self._values))), np.zeros(0)
        self.is_exhausted = not self._values

    @property
    def tries(self) -> int:
        return len(self._tried) - 2

    def propose(self) -> Settings | None:
        """An untried schedule, at most two knobs away from the best so far."""
        mean, covariance = self._posterior()
        drawn = mean + np.linalg.cholesky(covariance) @ self._random.standard_normal(len(mean))
        for centre in [*(settings for settings, _ in self._ranking(mean)), {}]:
            for settings in self._near(centre, dict(zip(self._values, drawn, strict=True))):
                if (tilings := self._tunable.tilings(settings)) not in self._tried:
                    self._tried.add(tilings)
                    return settings
        self.is_exhausted = True
        return None

    def record(self, settings: Settings, ratio: float) -> None:
        """Of its time to the default's."""
        self._timed.append(settings)
        self._features = np.vstack([self._features, [settings.get(name) == value for name, value in self._values]])
        self._logs = np.append(self._logs, min(math.log(ratio), CLIPPED))

    def finalists(self) -> list[tuple[Settings, float]]:
        """Those that seem to gain and are not judged yet, best first, with the share of its time that they save."""
        ranking = self._ranking(self._posterior()[0])
        return [(settings, -math.expm1(log)) for settings, log in ranking if settings not in self._judged]

    def judge(self, settings: Settings, is_rejected: bool) -> None:
        self._judged.append(settings)
        self._rejected += [settings] * is_rejected

    def _ranking(self, effects: np.ndarray) -> list[tuple[Settings, float]]:
        """One timing is noisy, so the model's opinion counts for a third."""
        logs = (2 * self._logs + self._features @ effects) / 3
        gaining = ((self._timed[number], logs[number]) for number in logs.argsort()[: (logs < 0).sum()])
        return [each for each in gaining if each[0] not in self._rejected]

    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        features = self._features
        covariance = np.linalg.inv(features.T @ features / NOISE**2 + np.eye(len(self._values)) / PRIOR**2)
        return covariance @ features.T @ self._logs / NOISE**2, covariance

    def _near(self, centre: Settings, effects: Mapping[tuple[str, Any], float]) -> Iterator[Settings]:
        """With two knobs set anew, the most promising first."""
        moves = [(name, value) for name, values in self._knobs.items() for value in values]
        changes = np.array([effects.get(move, 0) - effects.get((move[0], centre.get(move[0])), 0) for move in moves])
        for pair in np.add.outer(changes, changes).argsort(axis=None):
            first, second = (moves[number] for number in divmod(pair, len(moves)))
            if first[0] != second[0] or first == second and len(self._knobs) == 1:
                moved = {**centre, **dict([first, second])}
                yield {name: moved[name] for name, own in self._knobs.items() if moved.get(name, own[0]) != own[0]}
