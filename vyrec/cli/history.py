"""What was typed in earlier chats, in a file that only its owner can read."""

import os
from collections.abc import Iterable

import platformdirs
from prompt_toolkit.history import FileHistory

from vyrec.driver.terminal import warn
from vyrec.runtime.publishing import replacing

MOST_BYTES = 1 << 20
"""Beyond these, the older half goes."""
LONGEST_ENTRY = MOST_BYTES // 16
"""In characters. A longer paste would push out the messages that are worth recalling."""


class PrivateHistory(FileHistory):
    """A file that cannot be used costs one warning, and this chat still recalls its own messages."""

    def __init__(self) -> None:
        self._path, self._is_usable = platformdirs.user_state_path("vyrec") / "history", True
        super().__init__(self._path)
        try:
            self._make_private()
            self._shorten()
            self._earlier = list(super().load_history_strings())
        except OSError as error:
            self._earlier = []
            self._give_up(error)

    def load_history_strings(self) -> Iterable[str]:
        return self._earlier

    def store_string(self, string: str) -> None:
        if self._is_usable and len(string) <= LONGEST_ENTRY:
            try:
                self._make_private()  # It may have been deleted meanwhile.
                super().store_string(string)
            except OSError as error:
                self._give_up(error)

    def _make_private(self) -> None:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        if self._path.is_file():  # Some link it to /dev/null.
            self._path.chmod(0o600)

    def _shorten(self) -> None:
        if self._path.stat().st_size > MOST_BYTES:
            _, start, newer = self._path.read_bytes()[-MOST_BYTES // 2 :].partition(b"\n# ")
            with replacing(self._path) as file:
                file.write((start + newer).decode(errors="replace"))

    def _give_up(self, error: OSError) -> None:
        self._is_usable = False
        warn(f"the history cannot be kept in {self._path}: {error.strerror}. --no-history does without it.")
