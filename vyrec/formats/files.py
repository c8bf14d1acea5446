"""Reading a checkpoint's files, with errors that say what is wrong with them."""

import json
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vyrec.errors import CheckpointError, Error

DOWNLOAD_AGAIN = "The file is damaged or incomplete: download it again."
LFS_POINTER = b"version https://git-lfs"


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    """The file's bytes. Only the pages that are looked at get read."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                raise CheckpointError(f"{path} is empty. {DOWNLOAD_AGAIN}")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise CheckpointError(f"{path} cannot be read: {error.strerror}. Check the file and its rights.") from error
    with data:
        if data[: len(LFS_POINTER)] == LFS_POINTER:
            raise CheckpointError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` beside it.")
        yield data


def read_text(path: Path, failure: type[Error] = CheckpointError) -> str:
    with mapped(path) as data:
        try:
            return str(data, "utf-8-sig")
        except UnicodeDecodeError as error:
            raise failure(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_json(path: Path, failure: type[Error] = CheckpointError) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path, failure))
    except (ValueError, RecursionError) as error:
        raise failure(f"{path} is not valid JSON: {error}. Correct it, or download it again.") from error
    if not isinstance(content, dict):
        raise failure(f"{path} holds a {type(content).__name__}, not a JSON object. Correct it, or download it again.")
    return content


def check_within_file(path: Path, tensor: str, end: int, file_size: int) -> None:
    if end > file_size:
        raise CheckpointError(
            f"{path}: {tensor} ends at byte {end:,}, but the file has only {file_size:,}. {DOWNLOAD_AGAIN}"
        )
