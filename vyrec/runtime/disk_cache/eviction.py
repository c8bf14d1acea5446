"""Keeps the disk cache within its size. A file's mtime is its last use, and the oldest give way first."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vyrec.runtime.disk_cache.layout import FILE_NAME, GROUP_NAME, UNFINISHED, USAGE, listing, private

DISK_BLOCK, USAGE_BYTES = 4096, 8
AFTER_EVICTION = 0.9
"""Of the limit. Eviction lists all files, so it should not come with each write."""


def room_for(size: int) -> int:
    """In whole blocks of the disk, and one more for a group's folder."""
    return size + -size % DISK_BLOCK + DISK_BLOCK


class SizeLimit:
    """Its caller holds the folder's lock. A file records the usage for all processes, and errs only upwards."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit

    def enforce(self) -> None:
        self._record(self._evict(0, time.time_ns()))

    def reserve(self, size: int, used: int) -> bool:
        """Room for a file of `size` bytes, at the cost of those that were last used before `used`."""
        usage, room = self._recorded(), room_for(size)
        if usage + room > self._limit_at(usage):
            usage = self._evict(room, used)
        fits = usage + room <= self._limit_at(usage)
        self._record(usage + room * fits)
        return fits

    def _recorded(self) -> int:
        """Without a record it counts as full, and so is measured."""
        with suppress(FileNotFoundError), open(self._folder / USAGE, "rb", opener=private) as file:
            if len(record := file.read(USAGE_BYTES + 1)) == USAGE_BYTES:
                return int.from_bytes(record)
        return self._limit

    def _record(self, usage: int) -> None:
        with open(self._folder / USAGE, "wb", opener=private) as file:
            file.write(usage.to_bytes(USAGE_BYTES))

    def _limit_at(self, usage: int) -> int:
        """On a full disk, new prefixes still replace old ones."""
        return min(self._limit, usage + shutil.disk_usage(self._folder).free)

    def _evict(self, room: int, used: int) -> int:
        """Gives the true usage."""
        for unfinished in self._folder.glob(f"{UNFINISHED}*"):  # The lock says that its writer is dead.
            unfinished.unlink(missing_ok=True)
        files = sorted(self._files())
        usage = sum(size for _, size, _ in files)
        if room <= (limit := self._limit_at(usage)) < usage + room:
            for last_use, size, path in files:
                if last_use >= used or usage + room <= AFTER_EVICTION * limit:
                    break
                with suppress(OSError):
                    path.unlink(missing_ok=True)
                    usage -= size
        for group in listing(self._folder, GROUP_NAME):
            with suppress(OSError):  # It is not empty.
                (self._folder / group).rmdir()
        return usage

    def _files(self) -> Iterator[tuple[int, int, Path]]:
        for group in listing(self._folder, GROUP_NAME):
            for name in listing(self._folder / group, FILE_NAME):
                with suppress(FileNotFoundError):
                    status = (path := self._folder / group / name).lstat()
                    is_past = status.st_mtime_ns <= time.time_ns()  # Or a clock that was set back would keep it.
                    yield status.st_mtime_ns * is_past, room_for(status.st_size), path
