"""Each kind of state that a sequence has, as bytes that do not depend on the pages or the slots in which they lay."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from vyrec.runtime.abi import SlidingCache
from vyrec.runtime.manifest import STEP, Entry
from vyrec.runtime.recurrent_states import Table
from vyrec.runtime.sequence import Sequence

PIECE_BYTES = 8 << 20
"""A feed waits for no more than one copy of so many."""


class Cache(ABC):
    """A `content` is what some positions hold, as a flat array of bytes."""

    def __init__(self, entry: Entry, name: str) -> None:
        self.program, self.name, self._page_bytes = entry.name, f"{entry.name}/{name}", entry.page_bytes
        self.look_ahead = int(entry.name != STEP)
        """The row of a second program may depend on the next token too, as that of an MTP layer does."""

    @abstractmethod
    def first_read(self, position: int) -> int:
        """The earliest position that a sequence needs to go on from `position`."""

    @abstractmethod
    def held_by(self, sequence: Sequence) -> list[range]: ...

    @abstractmethod
    def size(self, positions: range) -> int: ...

    @abstractmethod
    def read(self, sequence: Sequence, positions: range) -> np.ndarray: ...

    @abstractmethod
    def write(self, sequence: Sequence, positions: range, content: np.ndarray) -> None:
        """`content` may go on beyond `positions`."""

    def details(self, sequence: Sequence, positions: range) -> dict[str, Any]:
        """The optional fields of their `Part`."""
        return {}

    def _pieces(self, count: int) -> Iterator[slice]:
        each = max(PIECE_BYTES // self._page_bytes, 1)
        return (slice(start, start + each) for start in range(0, count, each))


class WholePages(Cache):
    @abstractmethod
    def _pages(self, sequence: Sequence, positions: range) -> list[int]: ...

    def read(self, sequence: Sequence, positions: range) -> np.ndarray:
        with sequence._in_turn():
            pages = self._pages(sequence, positions)
        rows = np.ones((len(pages), self._page_bytes), np.uint8)  # Its page faults then hold up no feed.
        for piece in self._pieces(len(pages)):
            with sequence._in_turn() as memory:
                memory.read_pages(pages[piece], rows[piece])
        return rows.ravel()

    def write(self, sequence: Sequence, positions: range, content: np.ndarray) -> None:
        pages = self._pages(sequence, positions)
        rows = content.reshape(-1, self._page_bytes)[: len(pages)]
        for piece in self._pieces(len(pages)):
            with sequence._in_turn() as memory:
                memory.write_pages(pages[piece], rows[piece])


class FullAttention(WholePages):
    """The pages of a block table. They hold the rows of every program, and are empty if all caches are windows."""

    def __init__(self, step: Entry, others: list[Entry]) -> None:
        super().__init__(step, "pages")
        self._page_positions, self._is_empty = step.page_positions, step.only_windows
        self.fillers = [entry.name for entry in others if entry.own_cache]
        """The second programs that keep something of their own."""
        self.look_ahead = int(bool(self.fillers))

    def first_read(self, position: int) -> int:
        return 0

    def held_by(self, sequence: Sequence) -> list[range]:
        return [range(len(sequence))]

    def size(self, positions: range) -> int:
        return len(self._places(positions)) * self._page_bytes

    def details(self, sequence: Sequence, positions: range) -> dict[str, Any]:
        return {"filled": {name: min(sequence._reached.get(name, 0), positions.stop) for name in self.fillers}}

    def _places(self, positions: range) -> range:
        first, end = positions.start // self._page_positions, math.ceil(positions.stop / self._page_positions)
        return range(0) if self._is_empty else range(first, end)

    def _pages(self, sequence: Sequence, positions: range) -> list[int]:
        return [sequence._table[place] for place in self._places(positions)]


class RecurrentState(WholePages):
    """A state counts as what its last position holds."""

    def __init__(self, entry: Entry) -> None:
        super().__init__(entry, "state")
        self._size = entry.state_pages * entry.page_bytes

    def first_read(self, position: int) -> int:
        return position - 1

    def held_by(self, sequence: Sequence) -> list[range]:
        return [range(length - 1, length) for length in self._tables(sequence)]

    def size(self, positions: range) -> int:
        return self._size * len(positions)

    def _pages(self, sequence: Sequence, positions: range) -> list[int]:
        return self._tables(sequence)[positions.stop].tolist()

    def _tables(self, sequence: Sequence) -> dict[int, Table]:
        states = sequence._hybrids[self.program].states
        assert states
        return states.tables


class Window(Cache):
    """A sliding-window cache, or a compressor's state. Its pages also hold the slots of other sequences."""

    def __init__(self, entry: Entry, sliding: SlidingCache) -> None:
        super().__init__(entry, sliding.name)
        self._sliding, self._page_rows = sliding, entry.page_positions
        self._number = entry.sliding_caches.index(sliding)
        self._layouts = [layout for layout in entry.window_layouts if layout.sliding == sliding.name]
        self._starts = np.cumsum([0, *(layout.heads * layout.row_bytes for layout in self._layouts)]).tolist()

    def first_read(self, position: int) -> int:
        return self._sliding.first_read(position)

    def held_by(self, sequence: Sequence) -> list[range]:
        return sequence._hybrids[self.program].windows.kept(self._number)

    def size(self, positions: range) -> int:
        return self._starts[-1] * len(positions)

    def details(self, sequence: Sequence, positions: range) -> dict[str, Any]:
        return {"first_result": sequence._hybrids[self.program].first_reader_of(positions)}

    def read(self, sequence: Sequence, positions: range) -> np.ndarray:
        rows = np.empty((len(positions), self._starts[-1]), np.uint8)
        for pages, copies, chosen, places in self._pieces_of(sequence, positions):
            with sequence._in_turn() as memory:
                memory.read_pages(pages, copies)
            for columns, layer in self._layers(copies):
                rows[chosen, columns] = layer[places].reshape(len(chosen), -1)
        return rows.ravel()

    def write(self, sequence: Sequence, positions: range, content: np.ndarray) -> None:
        rows = content.reshape(-1, self._starts[-1])
        for pages, copies, chosen, places in self._pieces_of(sequence, positions):
            with sequence._in_turn() as memory:  # No feed may write to another slot in between.
                memory.read_pages(pages, copies)
                for columns, layer in self._layers(copies):
                    layer[places] = rows[chosen, columns].reshape(-1, *layer.shape[2:])
                memory.write_pages(pages, copies)

    def _pieces_of(
        self, sequence: Sequence, positions: range
    ) -> Iterator[tuple[list[int], np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
        """Some pages, room for their copies, which of the positions lie in them, and the copy and the row of each."""
        with sequence._in_turn():
            slots = np.array(
                sequence._hybrids[self.program].windows.slots[self._number][positions.start : positions.stop]
            )
        pages, numbers = np.unique(slots // self._page_rows, return_inverse=True)
        for piece in self._pieces(len(pages)):
            chosen = np.flatnonzero((piece.start <= numbers) & (numbers < piece.stop))
            copies = np.ones((len(pages[piece]), self._page_bytes), np.uint8)
            yield (
                pages[piece].tolist(),
                copies,
                chosen,
                (numbers[chosen] - piece.start, slots[chosen] % self._page_rows),
            )

    def _layers(self, pages: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Each layer's bytes of a position, and its view of `pages` as [pages, slots, heads, bytes]."""
        for start, end, layout in zip(self._starts, self._starts[1:], self._layouts, strict=False):
            shape = len(pages), self._sliding.page_slots, layout.heads, layout.row_bytes
            strides = self._page_bytes, layout.row_bytes, layout.head_bytes, 1
            yield slice(start, end), np.ndarray(shape, np.uint8, pages.data, layout.offset, strides)


def hybrid_caches(programs: list[Entry]) -> Iterator[Cache]:
    for entry in (entry for entry in programs if not entry.shares_windows):
        yield from (Window(entry, sliding) for sliding in entry.sliding_caches)
        if entry.state_pages:
            yield RecurrentState(entry)
