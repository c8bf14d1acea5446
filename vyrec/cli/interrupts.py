"""Ctrl-C in a chat, where it ends an answer and nothing else."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self, TypeVar

Item = TypeVar("Item")


class Interrupts:
    """While it is open, Ctrl-C does nothing outside `ending`, however often it comes."""

    def __init__(self) -> None:
        self._is_pressed = self._may_raise = self._has_begun = False

    def __enter__(self) -> Self:
        self._usual = signal.signal(signal.SIGINT, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGINT, self._usual)

    @contextmanager
    def ending(self, items: Iterable[Item]) -> Iterator[Iterator[Item]]:
        """Ctrl-C ends them after the next. The wait for the first it breaks off, as a second Ctrl-C does any."""
        self._is_pressed = self._has_begun = False
        with suppress(KeyboardInterrupt):
            try:
                self._may_raise = True
                yield self._until_pressed(items)
            finally:
                self._may_raise = False

    def _until_pressed(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            self._has_begun = True
            yield item
            if self._is_pressed:
                return

    def _on_signal(self, *_: object) -> None:
        is_urgent, self._is_pressed = self._is_pressed or not self._has_begun, True
        if is_urgent and self._may_raise:
            self._may_raise = False
            raise KeyboardInterrupt
