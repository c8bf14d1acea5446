"""Puts a library's files in a folder, which may hold others. Only files that vyrec wrote are ever replaced."""

import os
from collections.abc import Mapping
from pathlib import Path

from vyrec.backends.cpu.generate_interface.interface import MAGIC
from vyrec.errors import ArtifactError
from vyrec.formats.files import opened
from vyrec.runtime import publishing
from vyrec.runtime.publishing import Writer, nearest_existing
from vyrec.tools.library.header import BANNER

SIGNS = {".h": (BANNER.encode(), b""), ".o": (b"\x7fELF", b"vyrec_one_step"), ".weights": (MAGIC, b"")}
"""How each of our files starts, and something that it holds."""


def is_ours(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size == 0:
        return False
    opening, mark = SIGNS[path.suffix]
    with opened(path) as data:
        return data[: len(opening)] == opening and (not mark or mark in data[:])


def check_destination(folder: Path, prefix: str, with_weights: bool) -> None:
    if not (existing := nearest_existing(folder)).is_dir():
        raise ArtifactError(f"{existing} exists and is not a folder. Choose another with -o.")
    for path in (folder / f"{prefix}{suffix}" for suffix in SIGNS if with_weights or suffix != ".weights"):
        if os.path.lexists(path) and not is_ours(path):
            raise ArtifactError(
                f"{path} exists and is not part of a vyrec library. Move it, or choose another -o or --prefix."
            )


def publish(folder: Path, prefix: str, writers: Mapping[str, Writer]) -> None:
    """Each file is replaced whole, so a program that has mapped the old weights keeps them."""

    def older() -> list[Path]:
        check_destination(folder, prefix, ".weights" in writers)
        return []  # Older weights stay: the code checks that they are its own.

    publishing.publish(folder, {prefix + suffix: write for suffix, write in writers.items()}, older)
