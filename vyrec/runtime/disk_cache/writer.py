"""Writes sequences to disk on a thread of its own, so that no step waits for the disk."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np

from vyrec.errors import Error, InputError
from vyrec.runtime.disk_cache.caches import Cache
from vyrec.runtime.disk_cache.folder import Folder, log
from vyrec.runtime.disk_cache.parts import BLOCK, Blocks, Part
from vyrec.runtime.sequence import Sequence

NANOSECONDS_A_POSITION = 1000
"""Later parts count as used earlier, so that eviction shortens a prefix from its end."""


class Writer:
    """One serves all models that share a folder in a process."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self._thread = folder, ThreadPoolExecutor(1, "vyrec-disk-cache")
        self._is_closed, self._complaint = False, ""
        self._thread.submit(self._attempt, folder.evict)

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
        with sequence:
            with sequence._in_turn():
                tokens, held = sequence.tokens, [(each, each.held_by(sequence)) for each in caches]
            blocks, now = Blocks(self.folder, key, np.array(tokens, np.uint32)), time.time_ns()
            stored_in = cache(blocks.stored_in)
            pieces = [(each, positions) for each, runs in held for run in runs for positions in in_blocks(run)]
            for each, positions in sorted(pieces, key=lambda piece: piece[1].stop):
                read = tokens[positions.start // BLOCK * BLOCK : positions.stop + each.look_ahead]
                part = Part(each.name, positions.start, positions.stop, read, **each.details(sequence, positions))
                address, used = blocks.address_of(part), now - part.end * NANOSECONDS_A_POSITION
                if self.folder.touch(address, each.size(positions), used):
                    continue
                others = [stored for stored in stored_in(part.block) if stored.address != address]
                if any(
                    other.covers(part) and self.folder.touch(its, each.size(range(other.start, other.end)), used)
                    for other, its in others
                ):
                    continue
                if not self.folder.write(address, each.read(sequence, positions), used):
                    return self._complain("one does not fit within --cache-size, or on the disk.")
                for _, its in (stored for stored in others if part.covers(stored.part)):
                    self.folder.remove(its.group, its.name)


def in_blocks(positions: range) -> Iterator[range]:
    for start in range(positions.start - positions.start % BLOCK, positions.stop, BLOCK):
        yield range(max(start, positions.start), min(start + BLOCK, positions.stop))
