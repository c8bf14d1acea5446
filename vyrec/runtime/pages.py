"""Lends the pages of the KV cache to sequences."""

from array import array
from collections.abc import Iterable
from typing import Protocol
from weakref import WeakSet

from vyrec.errors import ContextError
from vyrec.runtime.device import Executable


class Borrower(Protocol):
    def give_up_empty_pages(self) -> list[int]: ...


class RefCounts:
    """Counts the holders that pages or slots have beyond their first.

    Each is an item of a list, whose `pop` is atomic: the garbage collector lets go at any moment, without a lock.
    """

    def __init__(self) -> None:
        self._others: dict[int, list[None]] = {}

    def __contains__(self, number: int) -> bool:
        return bool(self._others.get(number))

    def add(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._others.setdefault(number, []).append(None)

    def let_go(self, number: int) -> bool:
        """Whether that was the last holder."""
        try:
            self._others[number].pop()
        except LookupError:
            return True
        return False


class PagePool:
    def __init__(self, executable: Executable, page_positions: int, capacity: int, tokens: int | None = None) -> None:
        """`tokens` is what `capacity` pages hold, if sliding-window caches take some of them."""
        self._executable, self._page_positions, self._capacity = executable, page_positions, capacity
        self._tokens = tokens or capacity * page_positions
        self._free: list[int] = []
        self._holders = RefCounts()
        self.made = 0
        """How many pages have ever been in use at once."""
        self.borrowers = WeakSet[Borrower]()
        """They keep pages until the KV cache is full. A cycle with them would delay freeing a dropped model."""

    @property
    def spare(self) -> int:
        """How many more it can lend without asking the borrowers."""
        return self._capacity - self.made + len(self._free)

    def limit(self, capacity: int, tokens: int) -> None:
        self._capacity, self._tokens = min(self._capacity, max(capacity, self.made)), min(self._tokens, tokens)

    def take(self) -> int:
        if not self._free and self.made == self._capacity:
            self._free += (page for borrower in self.borrowers for page in borrower.give_up_empty_pages())
        return self._free.pop() if self._free else self._make()

    def extend(self, table: "array[int]", positions: int) -> None:
        """Add pages to `table` until it has room for `positions`."""
        self.fill(table, -(-positions // self._page_positions))

    def fill(self, table: "array[int]", pages: int) -> None:
        while len(table) < pages:
            table.append(self.take())

    def share(self, table: "array[int]", positions: int) -> "array[int]":
        """The pages of the first `positions`, for a second holder."""
        self._holders.add(shared := table[: -(-positions // self._page_positions)])
        return shared

    def own(self, table: "array[int]", position: int) -> None:
        """Replace the shared pages from `position` on by copies, so that they can be written."""
        for index in range(position // self._page_positions, len(table)):
            if (shared := table[index]) in self._holders:
                table[index] = self._copy_of(shared)
                self._give_back(shared)

    def make_writable(self, table: "array[int]", start: int, end: int) -> None:
        """Give the positions from `start` to `end` pages that no other table has."""
        self.own(table, start)
        if end > len(table) * self._page_positions:
            self.extend(table, end)

    def trim(self, table: "array[int]", positions: int) -> None:
        """Take back the pages that `positions` do not need. Takes no lock: the garbage collector calls it."""
        while (len(table) - 1) * self._page_positions >= positions:
            self._give_back(table.pop())

    def _give_back(self, page: int) -> None:
        if self._holders.let_go(page):
            self._free.append(page)

    def _copy_of(self, page: int) -> int:
        copy = self.take()
        try:
            self._executable.copy_page(page, copy)
        except BaseException:
            self._free.append(copy)
            raise
        return copy

    def _make(self) -> int:
        if self.made == self._capacity:
            raise ContextError(
                f"The KV cache is full: memory holds {self._tokens:,} tokens for all sequences together. "
                "Close or truncate some of them."
            )
        self._executable.grow_cache(self.made + 1)
        self.made += 1
        return self.made - 1


class WindowPagePool(PagePool):
    """For a model whose caches are all sliding windows. Its block tables have their lengths, but hold no pages."""

    def extend(self, table: "array[int]", positions: int) -> None:
        table.extend([0] * (-(-positions // self._page_positions) - len(table)))

    def share(self, table: "array[int]", positions: int) -> "array[int]":
        return table[: -(-positions // self._page_positions)]

    def own(self, table: "array[int]", position: int) -> None:
        pass

    def trim(self, table: "array[int]", positions: int) -> None:
        del table[-(-positions // self._page_positions) :]
