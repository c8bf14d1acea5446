"""The server's log. Clients choose much of its text, and cannot be made to wait for its reader."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Full, Queue
from threading import Lock, Thread

MOST_NOTES, LONGEST_NOTE = 1000, 400
MOST_UNWRITTEN = 1000
LAST_LINES_SECONDS = 2

log = logging.getLogger("vyrec.server")
noted, noting = set[str](), Lock()


def log_once(note: str) -> None:
    """For what a client would otherwise have logged with each request."""
    note = printable(note[:LONGEST_NOTE])
    with noting:
        if note in noted or len(noted) >= MOST_NOTES:
            return
        noted.add(note)
        log.warning("%s", note)
        if len(noted) == MOST_NOTES:
            log.warning("That was the last of %d notes on what requests hold. No more are logged.", MOST_NOTES)


def printable(text: str) -> str:
    """It stays on its line, and cannot steer a terminal."""
    return (
        text if text.isprintable() else "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
    )


class BackgroundHandler(logging.Handler):
    """Writes on a thread of its own. While nobody reads the pipe or the terminal, it drops lines."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor, self._lines = descriptor, Queue[bytes](MOST_UNWRITTEN)
        self._thread = Thread(target=self._write, name="vyrec-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            self._lines.put_nowait(f"{self.format(record)}\n".encode(errors="backslashreplace"))

    def finish(self) -> None:
        with suppress(Full):
            self._lines.put(b"", timeout=LAST_LINES_SECONDS)
            self._thread.join(LAST_LINES_SECONDS)

    def _write(self) -> None:
        """Python's own stream has a lock, which a stalled write would hold against the exit."""
        while line := self._lines.get():
            with suppress(OSError):
                while line:
                    line = line[os.write(self._descriptor, line) :]


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    handler = BackgroundHandler(sys.stderr.fileno())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.setLevel(logging.INFO)
    (every_log := logging.getLogger("vyrec")).addHandler(handler)
    try:
        yield
    finally:
        every_log.removeHandler(handler)
        handler.finish()
