"""Where the files of the disk cache lie, and who may read them. Only files with these names are ever removed."""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vyrec.errors import ConfigError

PRIVATE_FOLDER, USAGE, UNFINISHED = "vyrec-prefixes", "usage", ".vyrec-unfinished-"
GROUP_NAME, FILE_NAME = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f]*_[0-9a-f]{32}\.kv")


class Address(NamedTuple):
    group: str
    """A digest, and the name of a folder."""
    label: str
    """Hexadecimal digits by which a reader picks among a group's files without opening them."""
    header: bytes

    @property
    def name(self) -> str:
        return f"{self.label}_{hashlib.sha256(self.group.encode() + self.header).hexdigest()[:32]}.kv"


def label_of(name: str) -> str:
    return name.partition("_")[0]


def listing(folder: Path, pattern: re.Pattern[str]) -> list[str]:
    with suppress(OSError):
        return list(filter(pattern.fullmatch, os.listdir(folder)))
    return []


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
