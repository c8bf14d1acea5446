"""Standard input, where it is a terminal."""

import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import chain

import click

from vyrec.cli.input import is_readable
from vyrec.cli.line_editor import PROMPT, LineEditor

LONGEST_EDITED = 4095


@contextmanager
def typed_lines(keeps_history: bool) -> Iterator[Iterator[str]]:
    """A terminal's own line editing drops all past 4,095 bytes. It is off throughout, since a paste may come while
    the model loads or answers.
    """
    usual = termios.tcgetattr(sys.stdin)
    early, has_ended = typed_ahead() if usual[tty.LFLAG] & termios.ICANON else ([], False)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        # What is typed must show even if standard error is redirected.
        with (
            nullcontext(sys.stderr) if sys.stderr.isatty() else open(os.ttyname(sys.stdin.fileno()), "w") as screen,
            closing(LineEditor(screen, keeps_history)) as editor,
        ):
            yield chain(early, () if has_ended else prompted(editor))
    finally:
        with suppress(termios.error):  # The terminal has hung up.
            termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)


def typed_ahead() -> tuple[list[str], bool]:
    """The lines that came before the command had started, and whether Ctrl-D followed. Only now can that be read."""
    lines: list[str] = []
    while is_readable(0):
        if not (line := os.read(sys.stdin.fileno(), 2 * LONGEST_EDITED)):
            return lines, True
        if len(line) > LONGEST_EDITED:
            click.echo("error: The terminal cut a line that came before the chat began. Paste it again.", err=True)
        else:
            lines.append(line.decode(errors="surrogateescape").removesuffix("\n"))
    return lines, False


def prompted(editor: LineEditor) -> Iterator[str]:
    click.echo("Type a message, or /help. Ctrl-D ends the chat.", err=True)
    while True:
        if not sys.stderr.isatty():
            click.echo(PROMPT, nl=False, err=True)
        try:
            yield editor.read()
        except EOFError:
            return
