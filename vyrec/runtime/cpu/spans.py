"""The buffer in which the generated workers note each share that they run."""

import numpy as np

from vyrec.runtime.cpu.memory import address_of
from vyrec.runtime.timeline import MOST_SPANS

FIELDS, HEADER_ROWS = 4, 2


class SpanBuffer:
    """It starts with the room for spans, their count, the run's first and last tick, and the count of workers."""

    def __init__(self) -> None:
        self._rows = np.zeros((HEADER_ROWS + MOST_SPANS, FIELDS), np.int64)

    def emptied(self, room: int) -> int:
        """Gives the address."""
        self._rows[:HEADER_ROWS] = 0
        self._rows[0, 0] = min(room, MOST_SPANS)
        return address_of(self._rows)

    def read(self) -> tuple[int, np.ndarray, int]:
        """The run's ticks, the spans that fitted, timed from its start, and the count of all."""
        room, count, start, end = self._rows[0].tolist()
        return end - start, self._rows[HEADER_ROWS:][: min(room, count)] - (0, 0, start, start), count
