"""Lends the pages of the cache to sequences."""

from array import array
from typing import Protocol
from weakref import WeakSet

from vyrec.errors import ContextError
from vyrec.runtime.device import Executable


class Borrower(Protocol):
    def give_up_empty_pages(self) -> list[int]: ...


class PagePool:
    def __init__(self, executable: Executable, page_positions: int, capacity: int, tokens: int | None = None) -> None:
        """`tokens` is what `capacity` pages hold, if trails take some of them."""
        self._executable, self._page_positions, self._capacity = executable, page_positions, capacity
        self._tokens = tokens or capacity * page_positions
        self._free: list[int] = []
        self.made = 0
        """How many pages have ever been in use at once."""
        self.borrowers = WeakSet[Borrower]()
        """They keep pages until the cache is full. A cycle with them would delay freeing a dropped model."""

    @property
    def in_use(self) -> int:
        return self.made - len(self._free)

    def take(self) -> int:
        if not self._free and self.made == self._capacity:
            self._free += (page for borrower in self.borrowers for page in borrower.give_up_empty_pages())
        return self._free.pop() if self._free else self._make()

    def extend(self, table: "array[int]", positions: int) -> None:
        """Add pages to `table` until it has room for `positions`."""
        while len(table) * self._page_positions < positions:
            table.append(self.take())

    def trim(self, table: "array[int]", positions: int) -> None:
        """Take back the pages that `positions` do not need. Takes no lock: the garbage collector calls it."""
        while (len(table) - 1) * self._page_positions >= positions:
            self._free.append(table.pop())

    def _make(self) -> int:
        if self.made == self._capacity:
            raise ContextError(
                f"The cache is full: memory holds {self._tokens:,} tokens for all sequences together. "
                "Close or truncate some of them."
            )
        self._executable.grow_cache(self.made + 1)
        self.made += 1
        return self.made - 1
