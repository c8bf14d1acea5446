"""Reads and writes the files of the disk cache, which any number of processes may share.

A file holds a line of header, its content and a checksum, and is named after its header. It appears whole and never
changes, so readers take no lock. Writers take turns.
"""

import errno
import logging
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from tempfile import mkstemp

import numpy as np

from vyrec.runtime.disk_cache.eviction import SizeLimit
from vyrec.runtime.disk_cache.layout import (
    FILE_NAME,
    PRIVATE_FOLDER,
    UNFINISHED,
    Address,
    label_of,
    listing,
    make_private,
    private,
)
from vyrec.runtime.publishing import locked

LONGEST_HEADER, CHECKSUM_BYTES = 1 << 16, 4
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""These errors say nothing about a file."""

log = logging.getLogger("vyrec.disk_cache")


def checksum(address: Address, content: np.ndarray) -> bytes:
    return zlib.crc32(content.data, zlib.crc32(address.name.encode())).to_bytes(CHECKSUM_BYTES)


def file_size(address: Address, content_size: int) -> int:
    return len(address.header) + 1 + content_size + CHECKSUM_BYTES


class Folder:
    """Only `write` and `tidy` raise errors. A time of use is in nanoseconds."""

    def __init__(self, parent: Path, limit: int) -> None:
        self.path = parent.absolute() / PRIVATE_FOLDER
        self._limit = SizeLimit(self.path, limit)

    def names(self, group: str) -> list[str]:
        return listing(self.path / group, FILE_NAME)

    def address_of(self, group: str, name: str) -> Address | None:
        """None if the file is gone, damaged or foreign."""
        with suppress(OSError):
            with self._opened(group, name) as file:
                address = Address(group, label_of(name), file.readline(LONGEST_HEADER).removesuffix(b"\n"))
            if address.name == name:
                return address
            self._drop(group, name)
        return None

    def read(self, address: Address, size: int) -> np.ndarray | None:
        """Its `size` bytes of content. None if it is gone or damaged, or cannot be opened just now."""
        content = np.empty(size, np.uint8)
        try:
            with self._opened(address.group, address.name) as file:
                file.seek(len(address.header) + 1)
                if file.readinto(content.data) == size and file.read(CHECKSUM_BYTES + 1) == checksum(address, content):
                    return content
        except OSError as error:
            if error.errno in SHORTAGES:
                return None
        self._drop(address.group, address.name)
        return None

    def touch(self, address: Address, size: int, used: int) -> bool:
        """False if it must be written."""
        with suppress(OSError), self._opened(address.group, address.name) as file:
            is_whole = os.fstat(file.fileno()).st_size == file_size(address, size)
            if is_whole and file.readline(LONGEST_HEADER) == address.header + b"\n":
                os.utime(file.fileno(), ns=(used, used))
                return True
        return False

    def write(self, address: Address, content: np.ndarray, used: int) -> bool:
        """False if only files that were used later could make room for it."""
        pieces = address.header + b"\n", content.data, checksum(address, content)
        with locked(make_private(self.path.parent)):
            if not self._limit.reserve(file_size(address, content.nbytes), used):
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

    def tidy(self) -> None:
        """Remove what killed writers have left, and what a larger limit has let in."""
        with locked(make_private(self.path.parent)):
            self._limit.enforce()

    @contextmanager
    def _opened(self, group: str, name: str) -> Iterator[BufferedReader]:
        with open(self.path / group / name, "rb", opener=private) as file:
            if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode) or status.st_uid != os.geteuid():
                raise PermissionError
            yield file

    def _drop(self, group: str, name: str) -> None:
        if self.remove(group, name):
            log.warning("%s was damaged or foreign, so it is dropped.", self.path / group / name)
