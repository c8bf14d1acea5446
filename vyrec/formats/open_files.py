"""Files that another program may change while vyrec reads them."""

import ctypes
import os
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from vyrec.errors import CheckpointError

SAMPLE_BYTES = 4096
IN_MODIFY, IN_CLOSE_WRITE, IN_ONESHOT = 0x2, 0x8, 1 << 31
libc = ctypes.CDLL(None)


class LostFile(CheckpointError):
    """A file no longer gives the bytes that it had when it was first opened."""


def changed(path: Path) -> LostFile:
    return LostFile(f"{path} has changed while it was in use. Let whatever writes it finish, then start again.")


def unreadable(path: Path, error: OSError) -> LostFile:
    return LostFile(f"{path} cannot be read: {error.strerror}. Check the file and its rights.")


class Version(NamedTuple):
    """What tells a file from another at the same path, and from itself after a write."""

    size: int
    mtime: int
    ctime: int
    """Every write moves it, and no program can set it back."""
    sample: int
    """For files written at the same moment. Inode numbers would not do: some network file systems change them."""


class OpenFile:
    """Its bytes are read, not mapped: a mapping kills the process if the file shrinks."""

    def __init__(self, path: Path, version: Version | None = None) -> None:
        """With a `version`, the file must still be that one."""
        self.path = path
        with self._explaining():
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe would wait for a writer.
            self.close = weakref.finalize(self, os.close, self.descriptor)
            status = os.fstat(self.descriptor)
            sample = zlib.crc32(os.pread(self.descriptor, SAMPLE_BYTES, status.st_size // 2))
        self.version = Version(status.st_size, status.st_mtime_ns, status.st_ctime_ns, sample)
        if version not in (None, self.version):
            raise changed(path)

    def __len__(self) -> int:
        return self.version.size

    def __getitem__(self, part: slice) -> bytes:
        start, end, _ = part.indices(len(self))
        with self._explaining():
            content = os.pread(self.descriptor, max(end - start, 0), start)
        if len(content) < end - start:
            self.read_into(rest := memoryview(bytearray(end - start - len(content))), start + len(content))
            return content + rest
        return content

    def read_into(self, place: memoryview, start: int) -> None:
        while place:
            with self._explaining():
                count = os.preadv(self.descriptor, [place], start)
            if count == 0:
                raise changed(self.path)
            place, start = place[count:], start + count

    def check_unchanged(self) -> None:
        """A write moves the times before the bytes, so this vouches for all that was read before it."""
        status = self._status()
        if (status.st_size, status.st_mtime_ns, status.st_ctime_ns) != self.version[:3]:
            raise changed(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A change explains any error in what was read, so it is reported instead."""
        try:
            if error is None or isinstance(error, Exception):
                self.check_unchanged()
        finally:
            self.close()

    def _status(self) -> os.stat_result:
        try:
            return os.fstat(self.descriptor)
        except OSError as error:
            raise unreadable(self.path, error) from error

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unreadable(self.path, error) from error


@cache
def inotify() -> int:
    return libc.inotify_init1(os.O_CLOEXEC)


class HeldFile(OpenFile):
    """It stays open while a model runs, and may meanwhile be renamed, replaced, linked, deleted or given other rights.

    Those move its ctime, as does a write whose mtime was set back. So a new ctime passes only if one of them has
    happened and inotify has seen no write. Either sign alone misses some: inotify sees only this machine's.
    """

    def __init__(self, path: Path, version: Version | None = None) -> None:
        super().__init__(path, version)
        self._link = f"/proc/self/fd/{self.descriptor}"
        self._first_watch = self._watch()
        self._seen = self.version.ctime, self._attributes(self._status())
        super().check_unchanged()

    def check_unchanged(self) -> None:
        (ctime, attributes), status = self._seen, self._status()
        if (status.st_size, status.st_mtime_ns) != self.version[:2]:
            raise changed(self.path)
        if status.st_ctime_ns != ctime:
            now = self._attributes(status)
            if now == attributes or not 0 <= self._first_watch == self._watch():
                raise changed(self.path)
            self._seen = status.st_ctime_ns, now

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.check_unchanged()

    def _attributes(self, status: os.stat_result) -> tuple[object, ...]:
        return status.st_nlink, status.st_mode, status.st_uid, status.st_gid, os.path.realpath(self._link)

    def _watch(self) -> int:
        """The first write ends a watch, so its number stays the same until then. It is -1 if the system refuses."""
        events = ctypes.c_uint32(IN_MODIFY | IN_CLOSE_WRITE | IN_ONESHOT)
        return libc.inotify_add_watch(inotify(), self._link.encode(), events)
