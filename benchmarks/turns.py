"""Times engines that take turns."""

import sys
import time
from typing import Protocol

import numpy as np

LEAST_AGREEMENT = 0.7  # Wrong logits give about 0; rounding may change a random model's choice of experts.


class Sequence(Protocol):
    def feed(self, tokens: list[int]) -> np.ndarray: ...
    def truncate(self, length: int) -> None: ...


def settle() -> None:
    """Wait until the last engine's workers sleep: spinning ones would slow its rival."""
    for _ in range(20):
        used = time.process_time()
        time.sleep(0.1)
        if time.process_time() - used < 0.01:
            return
    sys.exit("an idle engine still uses the CPU after 2 s, so the race would be unfair")


def timed(sequence: Sequence, depth: int, steps: list[list[int]]) -> tuple[float, list[np.ndarray]]:
    sequence.truncate(depth)
    settle()
    start = time.perf_counter()
    logits = [sequence.feed(step) for step in steps]
    return sum(map(len, steps)) / (time.perf_counter() - start), logits
