"""A last line by which vyrec later knows a file as its own: not edited, renamed or copied since."""

import hashlib
import os
import stat
from pathlib import Path

COMMENTS = {".ll": "; {}", ".spvasm": "; {}", ".s": "/* {} */"}
"""Anything else is IR text."""


def stamp_of(name: str, content: bytes) -> str:
    digest = hashlib.sha256(os.fsencode(name) + b"\0" + content).hexdigest()[:16]
    return COMMENTS.get(Path(name).suffix, "// {}").format(f"vyrec replaces this file unless it is edited: {digest}")


def stamped(name: str, text: str) -> str:
    text = text.removesuffix("\n") + "\n"
    return f"{text}{stamp_of(name, text.encode())}\n"


def is_unedited(path: Path) -> bool:
    """A link is not, wherever it leads."""
    last = len(stamp_of(path.name, b"")) + 1
    try:
        if not stat.S_ISREG((status := path.lstat()).st_mode) or status.st_size < last:
            return False
        with path.open("rb") as file:
            if b"vyrec" not in (stamp := os.pread(file.fileno(), last, status.st_size - last)):
                return False  # It may be gigabytes of something else.
            return stamp == f"{stamp_of(path.name, file.read()[:-last])}\n".encode()
    except OSError:
        return False
