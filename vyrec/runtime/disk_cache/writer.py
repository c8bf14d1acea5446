"""Writes sequences to disk on a thread of its own, so that no step waits for the disk."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from vyrec.errors import Error, InputError
from vyrec.runtime.disk_cache.caches import Cache
from vyrec.runtime.disk_cache.folder import Folder, log
from vyrec.runtime.disk_cache.parts import BLOCK, Blocks, Part, Stored
from vyrec.runtime.sequence import Sequence

NANOSECONDS_A_POSITION = 1000
"""Later parts count as used earlier, so that eviction shortens a prefix from its end."""


class Writer:
    """One serves all models that share a folder in a process."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self._thread = folder, ThreadPoolExecutor(1, "vyrec-disk-cache")
        self._is_closed, self._complaint = False, ""
        self._thread.submit(self._attempt, folder.tidy)

    def submit(self, key: str, caches: list[Cache], sequence: Sequence) -> None:
        """It takes `sequence` over. Whoever closes that sooner ends its writing."""
        if self._is_closed:
            sequence.close()
        else:
            self._thread.submit(self._attempt, partial(self._save, key, caches, sequence))

    def close(self) -> None:
        """Waits for all that was submitted."""
        self._is_closed = True
        self._thread.shutdown()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except InputError:  # The sequence was closed.
            pass
        except (OSError, Error) as error:
            self._complain(getattr(error, "strerror", None) or str(error))
        except Exception:
            log.exception("A prefix could not be written to %s.", self.folder.path)

    def _complain(self, cause: str) -> None:
        if cause != self._complaint:
            self._complaint = cause
            log.warning("Not all prefixes are kept in %s: %s", self.folder.path, cause)

    def _save(self, key: str, caches: list[Cache], sequence: Sequence) -> None:
        """From its start on, so that whatever ends it leaves a prefix."""
        with sequence:
            with sequence._in_turn():
                tokens, held = sequence.tokens, [(cache, cache.held_by(sequence)) for cache in caches]
            blocks, now = Blocks(self.folder, key, np.array(tokens, np.uint32)), time.time_ns()
            pieces = [(cache, positions) for cache, runs in held for run in runs for positions in in_blocks(run)]
            for cache, positions in sorted(pieces, key=lambda piece: piece[1].stop):
                read = tokens[positions.start // BLOCK * BLOCK : positions.stop + cache.look_ahead]
                part = Part(cache.name, positions.start, positions.stop, read, **cache.details(sequence, positions))
                if not self._store(blocks, cache, part, sequence, now - part.end * NANOSECONDS_A_POSITION):
                    return self._complain("one does not fit within --cache-size, or on the disk.")

    def _store(self, blocks: Blocks, cache: Cache, part: Part, sequence: Sequence, used: int) -> bool:
        """Unless a file covers it. It replaces those that it covers. False if there is no room."""

        def touch(stored: Stored) -> bool:
            return self.folder.touch(stored.address, cache.size(stored.part.positions), used)

        if touch(own := Stored(part, blocks.address_of(part))):
            return True
        others = [other for other in blocks.stored_in(part.block) if other != own]
        if any(other.part.covers(part) and touch(other) for other in others):
            return True
        if is_written := self.folder.write(own.address, cache.read(sequence, part.positions), used):
            for address in (other.address for other in others if part.covers(other.part)):
                self.folder.remove(address.group, address.name)
        return is_written


def in_blocks(positions: range) -> Iterator[range]:
    for start in range(positions.start - positions.start % BLOCK, positions.stop, BLOCK):
        yield range(max(start, positions.start), min(start + BLOCK, positions.stop))
