"""Says whether paired measurements show a gain, a loss, or only noise."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vyrec.tools.tune.workloads import Workload

TRIMMED = 0.2
"""Of the pairs at each end, which another process may have disturbed."""
MOST_LOSS = 0.01
"""Of a step. A larger one counts, however noisy the machine is."""


class Gain(NamedTuple):
    """As a share of a step's time."""

    mean: float
    margin: float
    """Half of a confidence interval of about 95%."""

    @classmethod
    def of(cls, pairs: Sequence[float]) -> "Gain":
        """By Tukey and McLaughlin's trimmed mean, with Student's factor approximated."""
        values, cut = np.sort(pairs), int(TRIMMED * len(pairs))
        kept = values[cut : len(values) - cut]
        spread = values.clip(kept[0], kept[-1]).std(ddof=1) * math.sqrt(len(values)) / len(kept)
        return cls(float(kept.mean()), float(spread * (2 + 4 / (len(kept) - 1))))

    def is_loss(self, negligible: float) -> bool:
        return self.mean < -MOST_LOSS or self.mean < -max(self.margin, negligible)

    @property
    def is_unclear(self) -> bool:
        """Whether more pairs might show a loss, or show that there is none."""
        return self.mean < 0 < self.mean + self.margin and self.mean - self.margin < -MOST_LOSS


def total_of(gains: Mapping[Workload, Gain]) -> Gain:
    weighted = [(workload.weight * gain.mean, workload.weight * gain.margin) for workload, gain in gains.items()]
    return Gain(sum(mean for mean, _ in weighted), math.hypot(*(margin for _, margin in weighted)))
