"""The time that a search may take."""

from collections.abc import Callable
from time import monotonic


class OutOfTime(Exception):
    pass


class Budget:
    def __init__(self, seconds: float, clock: Callable[[], float] = monotonic) -> None:
        self.seconds, self._clock, self._start = seconds, clock, clock()
        self.on_check: Callable[[], object] = lambda: None

    @property
    def spent(self) -> float:
        return self._clock() - self._start

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def check(self) -> None:
        self.on_check()
        if self.left <= 0:
            raise OutOfTime
