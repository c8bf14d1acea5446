"""Reads a prefix from disk into a new sequence, a little at a time."""

from collections import deque

from vyrec.errors import Error
from vyrec.runtime.disk_cache.folder import Folder, log
from vyrec.runtime.disk_cache.search import Match, Read
from vyrec.runtime.manifest import STEP
from vyrec.runtime.sequence import Sequence

STEP_BYTES = 16 << 20
"""About so many are read between two steps, in place of a prefill chunk."""


class Restoration:
    """Its owner closes `sequence`. Once it is done and `is_whole`, a fork at `length` has that prefix."""

    def __init__(self, folder: Folder, match: Match, sequence: Sequence) -> None:
        self._folder, self._reads = folder, deque(match.reads)
        self.sequence, self.length, self.is_whole = sequence, match.lengths[STEP], True

    def advance(self) -> bool:
        """Whether it is done. It reads on after a damaged file, so that all of those are dropped and written again."""
        left = STEP_BYTES
        while self._reads and left > 0:
            left -= self._read(self._reads.popleft())
        return not self._reads

    def _read(self, read: Read) -> int:
        cache, (part, address), positions = read
        content = self._folder.read(address, size := cache.size(part.positions))
        if content is None:
            self.is_whole = False
        elif self.is_whole:
            try:
                cache.write(self.sequence, positions, content[cache.size(range(part.start, positions.start)) :])
            except Error as error:
                log.warning("A prefix could not be restored, so it is computed: %s", error)
                self.is_whole = False
        return size
