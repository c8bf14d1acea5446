"""The line in which a message is typed, and its keys."""

import os
import termios
from contextlib import suppress
from typing import TextIO

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.utils import is_dumb_terminal

from vyrec.cli.chat import COMMANDS
from vyrec.cli.history import PrivateHistory

PROMPT = "> "

keys = KeyBindings()


@keys.add("<any>")
def insert(event: KeyPressEvent) -> None:
    """With the text that is waiting: a key at a time, a long paste would take seconds."""
    pieces, waiting = [event.data], event.app.key_processor.input_queue
    while waiting and not isinstance(waiting[0].key, Keys):
        pieces.append(waiting.popleft().data)
    event.current_buffer.insert_text("".join(pieces))


@keys.add("tab")
def complete_or_insert(event: KeyPressEvent) -> None:
    typed = event.current_buffer.text
    if len(meant := [command for command in COMMANDS if command.startswith(typed)]) == 1:
        event.current_buffer.insert_text(meant[0].removeprefix(typed))
    else:
        insert(event)


@keys.add("escape", "enter")
def new_line(event: KeyPressEvent) -> None:
    event.current_buffer.insert_text("\n")


class LineEditor:
    """Until it is closed, the terminal marks each paste, also one that comes while the model loads or answers."""

    def __init__(self, screen: TextIO, keeps_history: bool) -> None:
        self._screen, self._output = screen, Vt100_Output.from_pty(screen, os.environ.get("TERM"))
        self._output.enable_cpr = False  # A terminal that does not report its cursor would get a warning and a delay.
        with create_app_session(output=self._output):  # Given directly, it would be used for a dumb terminal too.
            self._session = PromptSession[str](
                [("bold", PROMPT)],
                prompt_continuation=" " * len(PROMPT),
                history=PrivateHistory() if keeps_history else InMemoryHistory(),
                key_bindings=None if is_dumb_terminal() else keys,  # It would echo only the last of several.
                input_processors=[TabsProcessor(char1=" ", char2=" ")],
                enable_open_in_editor=True,
                enable_suspend=True,
            )
        self._mark_pastes(True)

    def read(self) -> str:
        """Ctrl-C gives no text, and Ctrl-D raises `EOFError`."""
        try:
            return self._session.prompt()
        except KeyboardInterrupt:
            if not self._session.default_buffer.text:
                print("Ctrl-D or /bye ends the chat.", file=self._screen, flush=True)
            return ""
        except termios.error:  # Ctrl-C has ended a wrapper script, and the shell has taken the terminal back.
            raise EOFError from None
        finally:
            self._mark_pastes(True)

    def close(self) -> None:
        self._mark_pastes(False)

    def _mark_pastes(self, is_on: bool) -> None:
        if not is_dumb_terminal():
            with suppress(OSError):  # The terminal has hung up.
                self._output.enable_bracketed_paste() if is_on else self._output.disable_bracketed_paste()
                self._output.flush()
