"""Standard input, where it is a terminal."""

import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain

import click

from vyrec.cli.input import is_readable

PROMPT = "> "
LONGEST_EDITED = 4095


@contextmanager
def typed_lines() -> Iterator[Iterator[str]]:
    """A terminal's own line editing drops all past 4,095 bytes. It is off throughout, since a paste may come while
    the model loads or answers.
    """
    usual = termios.tcgetattr(sys.stdin)
    early, has_ended = typed_ahead() if usual[tty.LFLAG] & termios.ICANON else ([], False)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield chain(early, () if has_ended else prompted())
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


def prompted() -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from prompt_toolkit.keys import Keys
    from prompt_toolkit.output.vt100 import Vt100_Output

    keys = KeyBindings()

    @keys.add("tab")  # It would be lost to completion.
    @keys.add("<any>")
    def insert(event: KeyPressEvent) -> None:
        """With the text that is waiting: a key at a time, a long paste would take seconds."""
        pieces, waiting = [event.data], event.app.key_processor.input_queue
        while waiting and not isinstance(waiting[0].key, Keys):
            pieces.append(waiting.popleft().data)
        event.current_buffer.insert_text("".join(pieces))

    click.echo("Type a message. Ctrl-D ends the chat.", err=True)
    # What is typed must show even if standard error is redirected.
    with (
        nullcontext(sys.stderr) if sys.stderr.isatty() else open(os.ttyname(sys.stdin.fileno()), "w") as screen,
        suppress(EOFError),
    ):
        output = Vt100_Output.from_pty(screen, os.environ.get("TERM"))
        output.enable_cpr = False  # A terminal that does not report its cursor would get a warning and a delay.
        session = PromptSession[str]([("ansidefault", PROMPT)], output=output, key_bindings=keys)
        while True:
            if not sys.stderr.isatty():
                click.echo(PROMPT, nl=False, err=True)
            yield session.prompt()
