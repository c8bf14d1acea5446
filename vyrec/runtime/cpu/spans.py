"""The buffer in which the generated workers note the tasks that they run from each queue."""

import numpy as np

from vyrec.runtime import abi
from vyrec.runtime.cpu.memory import address_of
from vyrec.runtime.timeline import MOST_SPANS

FIELDS = abi.SPAN_BYTES // abi.WORD


class SpanBuffer:
    def __init__(self) -> None:
        self._words = np.zeros(abi.SPANS // abi.WORD + MOST_SPANS * FIELDS, np.int64)
        self._header, self._spans = np.split(self._words, [abi.SPANS // abi.WORD])

    def emptied(self, room: int) -> int:
        """Gives the address."""
        self._header[:] = 0
        self._header[abi.SPAN_ROOM // abi.WORD] = min(room, MOST_SPANS)
        return address_of(self._words)

    def read(self) -> tuple[int, np.ndarray, int]:
        """The run's ticks, the spans that fitted, timed from its start, and the count of all."""
        fields = abi.SPAN_ROOM, abi.SPAN_COUNT, abi.RUN_START, abi.RUN_END
        room, count, start, end = (int(self._header[field // abi.WORD]) for field in fields)
        return end - start, self._spans.reshape(-1, FIELDS)[: min(room, count)] - (0, 0, start, start), count
