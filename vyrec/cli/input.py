"""Standard input, where it is a pipe or a file."""

import io
import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from vyrec.errors import CompileError, Error, InputError
from vyrec.formats.files import LONGEST_TEXT

LONGEST_PROMPT = 16 << 20
QUIET_SECONDS = 10
"""From the start of a command, for a pipe that no other command's output leads to."""
POLL_SECONDS = 1


def decoded(data: bytes, longest: int, failure: type[Error] = InputError) -> str:
    if len(data) > longest:
        raise failure(f"Standard input has more than the limit of {longest:,} bytes. Give less.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise failure("Standard input is not UTF-8 text. Save it as UTF-8.") from None


def piped_ir() -> str:
    return decoded(sys.stdin.buffer.read(LONGEST_TEXT + 1) if sys.stdin else b"", LONGEST_TEXT, CompileError)


def piped_lines() -> Iterator[str]:
    while sys.stdin and (line := sys.stdin.buffer.readline(LONGEST_PROMPT + 1)):
        yield from decoded(line, LONGEST_PROMPT).removesuffix("\n").split("\r")


class PipedText:
    """The text that comes beside a prompt.

    A pipe may be silent because the command before it is slow, or because ssh, mpirun or a script's runner holds it
    open and will never write. The first is awaited to its end, the second for `QUIET_SECONDS`.
    """

    def __init__(self) -> None:
        self._deadline, self._was_left = time.monotonic() + QUIET_SECONDS, False

    def read(self) -> str:
        """Blank text counts as none."""
        text = decoded(self._bytes() if sys.stdin else b"", LONGEST_PROMPT)
        return text if text.strip() else ""

    def check_none_came_late(self) -> None:
        if self._was_left and is_readable(0) and os.read(sys.stdin.fileno(), 4096).strip():
            raise InputError(
                f"Standard input began after more than {QUIET_SECONDS} seconds, so the answer does not know of it. "
                "Write it sooner, or to a file to give with <."
            )

    def _bytes(self) -> bytes:
        from vyrec.driver.terminal import notify

        try:
            status = os.fstat(sys.stdin.fileno())
        except io.UnsupportedOperation:  # A caller in Python has replaced it.
            return sys.stdin.buffer.read(LONGEST_PROMPT + 1)
        if stat.S_ISCHR(status.st_mode):  # A terminal, or /dev/null, which nohup opens only for writing.
            return b""
        data, is_noted = bytearray(), False
        while len(data) <= LONGEST_PROMPT:
            if is_readable(POLL_SECONDS):
                if not (piece := os.read(sys.stdin.fileno(), 1 << 20)):
                    break
                data += piece
            elif time.monotonic() > self._deadline and not data.strip() and not has_producer(status):
                if is_readable(0):  # It wrote and ended while it was being looked for.
                    continue
                notify("nothing came on standard input, so the prompt stands alone.")
                self._was_left = True
                break
            elif not is_noted:
                notify("waiting for the end of standard input. If it has no text for the model, add < /dev/null.")
                is_noted = True
        return bytes(data)


def is_readable(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])


def has_producer(pipe: os.stat_result) -> bool:
    """Whether some command's output leads to `pipe`."""
    import psutil

    launchers = {os.getpid(), *(process.pid for process in psutil.Process().parents())}
    for pid in set(psutil.pids()) - launchers:
        try:
            try:
                if any(os.path.samestat(pipe, Path(f"/proc/{pid}/fd/{output}").stat()) for output in (1, 2)):
                    return True
            except PermissionError:  # As for `sudo`. The commands of a pipeline share a process group.
                if os.getpgid(pid) == os.getpgrp() and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
        except (OSError, psutil.Error):  # It has ended.
            continue
    return False
