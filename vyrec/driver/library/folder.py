"""Puts a library's files in a folder, which may hold others. Only files that vyrec wrote are ever replaced."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from vyrec.driver.library.header import BANNER
from vyrec.errors import ArtifactError
from vyrec.formats.files import mapped
from vyrec.passes.generate_interface.interface import MAGIC

SIGNS = {".h": (BANNER.encode(), b""), ".o": (b"\x7fELF", b"vyrec_one_step"), ".weights": (MAGIC, b"")}
"""How each of our files starts, and something that it holds."""


def is_ours(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size == 0:
        return False
    opening, mark = SIGNS[path.suffix]
    with mapped(path) as data:
        return data[: len(opening)] == opening and data.find(mark) >= 0


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))


def check_destination(folder: Path, prefix: str, with_weights: bool) -> None:
    if not (existing := nearest_existing(folder)).is_dir():
        raise ArtifactError(f"{existing} exists and is not a folder. Choose another with -o.")
    for path in (folder / f"{prefix}{suffix}" for suffix in SIGNS if with_weights or suffix != ".weights"):
        if os.path.lexists(path) and not is_ours(path):
            raise ArtifactError(
                f"{path} exists and is not part of a vyrec library. Move it, or choose another -o or --prefix."
            )


def publish(folder: Path, prefix: str, writers: Mapping[str, Callable[[BinaryIO], object]]) -> None:
    """All are complete before any gets its name, so a program that has mapped the old weights keeps them."""
    try:
        with TemporaryDirectory(prefix=".vyrec-", dir=nearest_existing(folder)) as scratch:
            for suffix, write in writers.items():
                with Path(scratch, prefix + suffix).open("wb") as file:
                    write(file)
            check_destination(folder, prefix, ".weights" in writers)
            folder.mkdir(parents=True, exist_ok=True)
            for suffix in writers:
                Path(scratch, prefix + suffix).replace(folder / f"{prefix}{suffix}")
    except OSError as error:
        raise ArtifactError(f"{folder} cannot be written: {error.strerror}. Choose another folder.") from error
