"""The recurrent state of linear attention, which cannot be truncated, and its checkpoints.

A checkpoint is a state that later tokens leave as it is. A sequence keeps one a little before the end of its last
prompt, where the next turn of a chat tends to part from it; those at the latest multiples of `CHECKPOINT_INTERVAL`;
one at each multiple of `state_interval`; and one before each draft.
"""

from array import array
from collections.abc import Callable
from typing import TypeAlias

from vyrec.runtime.abi import CHECKPOINT_INTERVAL, state_interval
from vyrec.runtime.pages import PagePool, RefCounts
from vyrec.runtime.sliding_caches import SLACK

MOST_PASSING = 5
"""States beside the lasting ones: a step's source and target, the prompt's checkpoint, and two recent ones."""

Table: TypeAlias = "array[int]"


class StatePool:
    """Joins `count` pages into each state of one program, for all sequences.

    A table that comes back stays whole until the KV cache is full, so a round of drafts handles no single pages.
    """

    def __init__(self, pages: PagePool, count: int, in_place: bool) -> None:
        self._pages, self.count, self.in_place = pages, count, in_place
        self._free: list[Table] = []
        self._holders = RefCounts()
        """By a table's first page."""
        pages.borrowers.add(self)

    @property
    def spare(self) -> int:
        """How many more states there is room for."""
        return len(self._free) + self._pages.spare // self.count

    def take(self) -> Table:
        if self._free:
            return self._free.pop()
        table = array("I")
        try:
            self._pages.fill(table, self.count)
        except BaseException:
            self._pages.trim(table, 0)
            raise
        return table

    def share(self, table: Table) -> Table:
        self._holders.add(table[:1])
        return table

    def is_shared(self, table: Table) -> bool:
        return table[0] in self._holders

    def give_back(self, table: Table) -> None:
        if self._holders.let_go(table[0]):
            self._free.append(table)

    def give_up_empty_pages(self) -> list[int]:
        # The garbage collector may add more meanwhile.
        return [page for _ in range(len(self._free)) for page in self._free.pop()]


class RecurrentStates:
    """One sequence's, by the number of tokens that each has seen. Takes no lock: the garbage collector rewinds it."""

    def __init__(self, pool: StatePool) -> None:
        self._pool, self._interval = pool, state_interval(pool.count)
        self.tables: dict[int, Table] = {}
        self._prompt = self._expected = 0
        self._overwritten: int | None = None
        self._drafts = range(0)
        self._reserved: list[Table] = []

    def latest(self, length: int) -> int:
        """The most tokens, up to `length`, after which it has the state."""
        return max((position for position in self.tables if position <= length), default=0)

    def reserve(self, count: int) -> int:
        """Set aside up to so many states for drafts. Half of the room stays for other sequences' tokens."""
        for _ in range(min(count, (self._pool.spare - 1) // 2)):
            self._reserved.append(self._pool.take())
        return len(self._reserved)

    def hold(self, drafts: range) -> None:
        """Keep the state before each of these positions, and no longer before those of the last call."""
        self._drafts = drafts
        while len(self._reserved) > len(drafts):
            self._pool.give_back(self._reserved.pop())

    def expect(self, start: int, end: int) -> None:
        """The tokens from `start` to `end` come next, in any number of steps. Drafts may follow them."""
        self._expected = end
        if end - start > 1 and self._prompt < end - SLACK:
            self._prompt = max(start, end - SLACK)

    def advance(self, start: int, count: int) -> tuple[Table, dict[int, Table]]:
        """The source of a segment, and its targets by position."""
        end, source = start + count, self.tables.get(start)
        may_overwrite = count == 1 and self._pool.in_place and not self._keeps(start, end)
        if may_overwrite and source and not self._pool.is_shared(source):
            self._overwritten = start
            return source, {end: source}
        self._drop(lambda position: position != start and not self._keeps(position, end))
        multiples = range(start - start % CHECKPOINT_INTERVAL + CHECKPOINT_INTERVAL, end, CHECKPOINT_INTERVAL)
        wanted = (*multiples, self._prompt, *self._drafts)
        inside = {at for at in wanted if start < at < end and self._keeps(at, self._expected)}
        for position in (*inside, end):
            self.tables[position] = table = self._reserved.pop() if self._reserved else self._pool.take()
        return source or table, {position: self.tables[position] for position in (*inside, end)}

    def begin(self) -> None:
        """The step is about to run, so from now on a failure loses a state that it changes in place."""
        if self._overwritten is not None:
            self.tables[self._overwritten + 1] = self.tables.pop(self._overwritten)
            self._overwritten = None

    def sweep(self, length: int) -> None:
        self._drop(lambda position: position != length and not self._keeps(position, length))

    def share(self, other: "RecurrentStates", length: int) -> None:
        """Whichever of the two goes on first writes to pages of its own."""
        self._prompt = min(other._prompt, length)
        for position, table in other.tables.items():
            if position == length or (position < length and self._keeps(position, length)):
                self.tables[position] = self._pool.share(table)

    def start_at(self, length: int) -> None:
        self._prompt, self.tables[length] = length, self._pool.take()

    def rewind(self, length: int) -> None:
        self._prompt, self._overwritten = min(self._prompt, length), None
        self._drop(lambda position: position > length)

    def _keeps(self, position: int, length: int) -> bool:
        if drafts := self._drafts:
            length = min(length, drafts.start)
        is_recent = position % CHECKPOINT_INTERVAL == 0 and position + CHECKPOINT_INTERVAL + SLACK > length
        return is_recent or position == self._prompt or position % self._interval == 0 or position in drafts

    def _drop(self, is_unwanted: Callable[[int], bool]) -> None:
        for position in list(filter(is_unwanted, self.tables)):
            self._pool.give_back(self.tables.pop(position))
