"""Reading a checkpoint's files, with errors that say what is wrong with them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from vyrec.errors import CheckpointError, ConfigError, Error
from vyrec.formats.open_files import OpenFile

DOWNLOAD_AGAIN = "The file is damaged or incomplete: download it again."
LFS_POINTER = b"version https://git-lfs"
LONGEST_TEXT = 100_000_000
LONGEST_CONFIG = 4 << 20
MOST_JSON_MARKS = 1 << 21
"""Commas and opening brackets. Each stands for a value, which takes far more memory than its text."""
DEEPEST = 32


@contextmanager
def opened(path: Path) -> Iterator[OpenFile]:
    """The file's bytes. Only the slices that are taken get read, and all are from one version of the file."""
    with OpenFile(path) as data:
        if len(data) == 0:
            raise CheckpointError(f"{path} is empty. {DOWNLOAD_AGAIN}")
        if data[: len(LFS_POINTER)] == LFS_POINTER:
            raise CheckpointError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` beside it.")
        yield data


def read_text(path: Path, failure: type[Error] = CheckpointError, longest: int = LONGEST_TEXT) -> str:
    with opened(path) as data:
        if len(data) > longest:
            raise failure(
                f"{path} has {len(data):,} bytes, and the limit is {longest:,}. Check that it is the right file."
            )
        try:
            return str(data[:], "utf-8-sig")
        except UnicodeDecodeError as error:
            raise failure(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_json(path: Path, failure: type[Error] = CheckpointError, longest: int = LONGEST_TEXT) -> dict[str, Any]:
    text = read_text(path, failure, longest)
    check_json_size(text, path, failure)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise failure(f"{path} is not valid JSON: {error}. Correct it, or download it again.") from error
    if not isinstance(content, dict):
        raise failure(f"{path} holds a {type(content).__name__}, not a JSON object. Correct it, or download it again.")
    check_depth(content, str(path), failure)
    return content


def read_config(path: Path) -> dict[str, Any]:
    return read_json(path, ConfigError, LONGEST_CONFIG)


def check_json_size(text: str, path: Path, failure: type[Error] = CheckpointError) -> None:
    if sum(map(text.count, ",[{")) > MOST_JSON_MARKS:
        raise failure(f"{path} has over {MOST_JSON_MARKS:,} JSON values. Check that it is the right file.")


def check_depth(content: dict[str, Any], name: str, failure: type[Error]) -> None:
    """Whatever prints or compares a value does so by recursion."""
    level: list[Any] = [content]
    for _ in range(DEEPEST):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, (dict, list))]
    if level:
        raise failure(f"{name} nests values over {DEEPEST} deep. Correct it.")


def check_apart(path: Path, extents: Iterable[tuple[int, int, str]]) -> None:
    """Each tensor's first byte, its end and its name. A wrong offset would otherwise give wrong weights in silence."""
    for (_, end, first), (start, _, second) in pairwise(sorted(each for each in extents if each[0] < each[1])):
        if start < end:
            raise CheckpointError(f"{path}: {second} overlaps {first}. {DOWNLOAD_AGAIN}")


def check_within_file(path: Path, tensor: str, end: int, file_size: int) -> None:
    if end > file_size:
        raise CheckpointError(
            f"{path}: {tensor} ends at byte {end:,}, but the file has only {file_size:,}. {DOWNLOAD_AGAIN}"
        )
