"""Writes the stages of one compile as numbered files, in a folder that may hold the user's own."""

import os
import re
import sys
from itertools import count
from pathlib import Path

from vyrec.errors import ConfigError
from vyrec.formats.stamps import is_unedited, stamped

DUMP_NAME = re.compile(r"\d{3,}-[\w.-]+")


class Dump:
    def __init__(self, folder: Path) -> None:
        self.folder, self.count = folder, 0
        self.inputs: list[os.stat_result] = []
        """They stay, even if they are unedited files of an earlier dump."""

    def add(self, name: str, text: str) -> None:
        try:
            if not self.count:
                self._clear()
            self._write(self._free_path(re.sub(r"[^\w.-]", "_", name)), text)
        except OSError as error:
            cure = "Give --dump-ir another folder."
            raise ConfigError(f"{self.folder} cannot be written: {error.strerror}. {cure}") from error
        self.count += 1

    def _clear(self) -> None:
        """The files of an earlier dump would pass for this one's."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in list(self.folder.iterdir()):
            if DUMP_NAME.fullmatch(path.name) and is_unedited(path) and not self._is_input(path):
                path.unlink(missing_ok=True)

    def _is_input(self, path: Path) -> bool:
        return any(os.path.samestat(path.stat(), status) for status in self.inputs)

    def _free_path(self, name: str) -> Path:
        usual = self.folder / f"{self.count:03}-{name}"
        if not os.path.lexists(usual):
            return usual
        others = (usual.with_suffix(f".{number}{usual.suffix}") for number in count(2))
        path = next(other for other in others if not os.path.lexists(other))
        print(f"note: {usual} is edited or an input, so it stays. The new one is {path.name}.", file=sys.stderr)
        return path

    def _write(self, path: Path, text: str) -> None:
        draft = path.with_name(f".vyrec-{os.getpid()}-{path.name}")
        try:
            draft.write_text(stamped(path.name, text), "utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
