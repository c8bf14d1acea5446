"""Tables that plugins can add to, for the length of one compile and in its thread alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry")


class Registry(Mapping[Key, Entry]):
    def __init__(self, own: dict[Key, Entry]) -> None:
        self.own = own
        self._current = ContextVar("registry", default=own)

    def __getitem__(self, key: Key) -> Entry:
        return self._current.get()[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._current.get())

    def __len__(self) -> int:
        return len(self._current.get())

    @contextmanager
    def extended(self, entries: Mapping[Key, Entry]) -> Iterator[None]:
        token = self._current.set({**self, **entries})
        try:
            yield
        finally:
            self._current.reset(token)
