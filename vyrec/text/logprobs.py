"""How likely the model found a token, before any bias, penalty, constraint or temperature."""

from typing import NamedTuple

import numpy as np

from vyrec.text.sampling import largest


class Score(NamedTuple):
    token: int
    logprob: float
    likeliest: dict[int, float]
    """The log-probabilities of the likeliest tokens at the same place, the largest first."""


def score(logits: np.ndarray, token: int, alternatives: int) -> Score:
    maximum = float(logits.max())
    log_total = maximum + float(np.log(np.exp(logits - maximum).sum(dtype=np.float64)))
    best = largest(logits, min(alternatives, len(logits))).tolist() if alternatives else []
    return Score(token, float(logits[token]) - log_total, {other: float(logits[other]) - log_total for other in best})
