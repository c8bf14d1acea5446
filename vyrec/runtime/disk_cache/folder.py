"""The files of the disk cache: private, checksummed, within a size limit, and shared by any number of processes.

A file holds a line of header, its content and a checksum, and is named after its header. It appears whole and never
changes, so readers take no lock. Writers take turns. Only files with such names are ever removed.
"""

import hashlib
import logging
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp
from typing import BinaryIO, NamedTuple

import numpy as np

from vyrec.errors import ConfigError
from vyrec.runtime.publishing import locked

PRIVATE_FOLDER, USAGE, UNFINISHED = "vyrec-prefixes", "usage", ".vyrec-unfinished-"
GROUP_NAME, FILE_NAME = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f]*_[0-9a-f]{32}\.kv")
LONGEST_HEADER, CHECKSUM_BYTES, DISK_BLOCK = 1 << 16, 4, 4096
AFTER_EVICTION = 0.9
"""Of the limit. Eviction lists all files, so it should not come with each write."""

log = logging.getLogger("vyrec.disk_cache")


class Address(NamedTuple):
    group: str
    """A digest, and the name of a folder."""
    label: str
    """Hexadecimal digits by which a reader picks among a group's files without opening them."""
    header: bytes

    @property
    def name(self) -> str:
        return f"{self.label}_{hashlib.sha256(self.group.encode() + self.header).hexdigest()[:32]}.kv"

    def checksum(self, content: np.ndarray) -> bytes:
        return zlib.crc32(content.data, zlib.crc32(self.name.encode())).to_bytes(CHECKSUM_BYTES)

    def file_size(self, content_size: int) -> int:
        return len(self.header) + 1 + content_size + CHECKSUM_BYTES


def label_of(name: str) -> str:
    return name.partition("_")[0]


def room_for(size: int) -> int:
    """In whole blocks of the disk, and one more for a group's folder."""
    return size + -size % DISK_BLOCK + DISK_BLOCK


def private(path: str | Path, flags: int) -> int:
    """For `open`. A pipe would wait for a writer."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def make_private(parent: Path) -> Path:
    """The user's own folder keeps its rights and its other files."""
    parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder := parent / PRIVATE_FOLDER).mkdir(0o700)
    if not stat.S_ISDIR((status := folder.lstat()).st_mode) or status.st_uid != os.geteuid():
        raise ConfigError(f"{folder} is no folder of this user's own. Remove it, or use another --cache-dir.")
    folder.chmod(0o700)
    return folder


class Folder:
    """A file's mtime is its last use, and the oldest are evicted first. Only `write` and `evict` raise errors."""

    def __init__(self, parent: Path, limit: int) -> None:
        self.path, self._limit = parent.absolute() / PRIVATE_FOLDER, limit

    def names(self, group: str) -> list[str]:
        return listing(self.path / group, FILE_NAME)

    def address_of(self, group: str, name: str) -> Address | None:
        """None if the file is gone, damaged or foreign."""
        with suppress(OSError):
            with self._open(group, name) as file:
                address = Address(group, label_of(name), file.readline(LONGEST_HEADER).removesuffix(b"\n"))
            if address.name == name:
                return address
            self._drop(group, name)
        return None

    def read(self, address: Address, size: int) -> np.ndarray | None:
        """Its `size` bytes of content. None if it is gone or damaged."""
        content = np.empty(size, np.uint8)
        with suppress(OSError), self._open(address.group, address.name) as file:
            file.seek(len(address.header) + 1)
            is_whole = file.readinto(content.data) == size  # type: ignore[attr-defined]
            if is_whole and file.read(CHECKSUM_BYTES + 1) == address.checksum(content):
                return content
        self._drop(address.group, address.name)
        return None

    def touch(self, address: Address, size: int, used: int) -> bool:
        """Mark it as used at that time, in nanoseconds. False if it must be written."""
        with suppress(OSError), self._open(address.group, address.name) as file:
            is_whole = os.fstat(file.fileno()).st_size == address.file_size(size)
            if is_whole and file.readline(LONGEST_HEADER) == address.header + b"\n":
                os.utime(file.fileno(), ns=(used, used))
                return True
        return False

    def write(self, address: Address, content: np.ndarray, used: int) -> bool:
        """False if only files that were used later could make room for it."""
        pieces = address.header + b"\n", content.data, address.checksum(content)
        with locked(make_private(self.path.parent)):
            if not self._reserve(room_for(address.file_size(content.nbytes)), used):
                return False
            descriptor, unfinished = mkstemp(prefix=UNFINISHED, dir=self.path)
            try:
                with open(descriptor, "wb") as file:  # No fsync: the checksum shows what a power cut has torn.
                    file.writelines(pieces)
                os.utime(unfinished, ns=(used, used))
                (self.path / address.group).mkdir(0o700, exist_ok=True)
                os.replace(unfinished, self.path / address.group / address.name)
            finally:
                Path(unfinished).unlink(missing_ok=True)
        return True

    def remove(self, group: str, name: str) -> bool:
        with suppress(OSError):
            (self.path / group / name).unlink()
            return True
        return False

    def evict(self) -> None:
        """What killed writers have left, and what a larger limit has let in."""
        with locked(make_private(self.path.parent)):
            self._record(self._evict(0, time.time_ns()))

    def _open(self, group: str, name: str) -> BinaryIO:
        file = open(self.path / group / name, "rb", opener=private)  # noqa: SIM115
        if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode) or status.st_uid != os.geteuid():
            file.close()
            raise PermissionError
        return file

    def _drop(self, group: str, name: str) -> None:
        if self.remove(group, name):
            log.warning("%s was damaged or foreign, so it is dropped.", self.path / group / name)

    def _reserve(self, size: int, used: int) -> bool:
        """The record of the usage errs only upwards, even after a kill. Eviction corrects it."""
        try:
            with open(self.path / USAGE, "rb", opener=private) as file:
                usage = int.from_bytes(file.read(8) or b"\xff" * 8)
        except FileNotFoundError:
            usage = self._limit
        if usage + size > self._limit_at(usage):
            usage = self._evict(size, used)
        fits = usage + size <= self._limit_at(usage)
        self._record(usage + size * fits)
        return fits

    def _record(self, usage: int) -> None:
        with open(self.path / USAGE, "wb", opener=private) as file:
            file.write(usage.to_bytes(8))

    def _limit_at(self, usage: int) -> int:
        """On a full disk, new prefixes still replace old ones."""
        return min(self._limit, usage + shutil.disk_usage(self.path).free)

    def _evict(self, size: int, used: int) -> int:
        """Make room for `size` bytes at the cost of files that were last used before `used`. Gives the usage."""
        for unfinished in self.path.glob(f"{UNFINISHED}*"):  # The lock says that its writer is dead.
            unfinished.unlink(missing_ok=True)
        files = sorted(self._files())
        usage = sum(room for _, room, _ in files)
        if size <= (limit := self._limit_at(usage)) < usage + size:
            for last_use, room, (group, name) in files:
                if last_use >= used or usage + size <= AFTER_EVICTION * limit:
                    break
                usage -= room * self.remove(group, name)
        for group in listing(self.path, GROUP_NAME):
            with suppress(OSError):  # It is not empty.
                (self.path / group).rmdir()
        return usage

    def _files(self) -> Iterator[tuple[int, int, tuple[str, str]]]:
        for group in listing(self.path, GROUP_NAME):
            for name in self.names(group):
                with suppress(FileNotFoundError):
                    status = (self.path / group / name).lstat()
                    is_past = status.st_mtime_ns <= time.time_ns()  # Or a clock that was set back would keep it.
                    yield status.st_mtime_ns * is_past, room_for(status.st_size), (group, name)


def listing(folder: Path, pattern: re.Pattern[str]) -> list[str]:
    with suppress(OSError):
        return list(filter(pattern.fullmatch, os.listdir(folder)))
    return []
