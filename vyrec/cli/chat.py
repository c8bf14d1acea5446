"""The chat in a terminal: its turns and its commands."""

import re
import sys
from collections.abc import Iterable
from functools import partial

import click

from vyrec.cli.answers import Written, can_dim, remark_on_context, write_answer
from vyrec.cli.interrupts import Interrupts
from vyrec.engine.conversation import Conversation
from vyrec.errors import InputError
from vyrec.text.language_model import LanguageModel

COMMANDS = ("/clear", "/system", "/help", "/bye")
COMMAND = re.compile(r"/[A-Za-z?]+(?=\s|$)")
HELP = """\
/clear         Forget all turns. The system message stays.
/system TEXT   Set the system message. /system shows it, and /system - removes it.
/help          Show this.
/bye           End the chat, as Ctrl-D does.

Enter          Send. A paste is one message, however many lines it has.
Alt-Enter      Start a new line. Ctrl-X Ctrl-E opens $EDITOR.
Up, Ctrl-R     Recall or search earlier messages.
Ctrl-C         Stop the answer, or clear the line."""


class Chat:
    def __init__(self, model: LanguageModel, conversation: Conversation) -> None:
        self._model, self._conversation = model, conversation

    def run(self, lines: Iterable[str]) -> None:
        with Interrupts() as interrupts:
            for line in filter(str.strip, lines):
                try:
                    match command_in(line):
                        case None:
                            self._answer(line, interrupts)
                        case "/bye", "":
                            return
                        case command, text:
                            self._obey(command, text)
                except InputError as error:
                    click.echo(f"error: {error} The chat goes on without this message.", err=True)
                click.echo(err=True)

    def _answer(self, question: str, interrupts: Interrupts) -> None:
        written = write_answer(self._model, partial(self._conversation.ask, question), interrupts)
        answer = written.answer
        is_kept = bool(answer.finish_reason or (answer.message["content"] or "").strip())
        if is_kept:
            self._conversation.remember(question, answer.message)
        remark_on_context(self._model, answer, self._conversation.take_forgotten())
        say(self._summary(written) if is_kept else "Stopped before the answer began, so this message is left out.")

    def _summary(self, written: Written) -> str:
        answer, waited, speed = written
        drafts = f" ({answer.accepted:,} from drafts)" if answer.accepted else ""
        tokens = f"{len(answer.tokens):,} token{'s' * (len(answer.tokens) != 1)}{drafts}"
        facts = [
            f"{tokens} at {speed:,.1f} tokens/s" if speed else tokens,
            f"first after {waited:.2f} s",
            f"context {len(answer.prompt_tokens) + len(answer.tokens):,}/{self._model.context:,}",
        ]
        return "Stopped: " * (not answer.finish_reason) + ", ".join(facts)

    def _obey(self, command: str, text: str) -> None:
        conversation = self._conversation
        match command, text:
            case "/help" | "/?", _:
                click.echo(HELP, err=True)
            case "/clear", "":
                conversation.clear()
                say("The chat is cleared.")
            case "/system", "":
                say(conversation.system or "There is no system message.")
            case "/system", "-":
                conversation.set_system(None)
                say("The system message is removed.")
            case "/system", _:
                conversation.set_system(text)
                say("The system message is set.")
            case _:
                known = f"{command} takes no text" if command in COMMANDS else f"The commands are {', '.join(COMMANDS)}"
                click.echo(f"error: {known}. To send this as a message, put a space before it.", err=True)


def command_in(line: str) -> tuple[str, str] | None:
    """With its text. A path is none, nor is a paste of several lines, unless that is a system message."""
    if (found := COMMAND.match(line)) and (found[0].lower() == "/system" or "\n" not in line.strip()):
        return found[0].lower(), line[found.end() :].strip()
    return None


def say(text: str) -> None:
    click.secho(text, dim=True, err=True, color=can_dim(sys.stderr))
