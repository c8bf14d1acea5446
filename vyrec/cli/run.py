"""`vyrec run`"""

import io
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from vyrec.cli.input import PipedText, piped_lines
from vyrec.cli.models import leading, loaded
from vyrec.cli.options import source_and_options
from vyrec.cli.sampling import sampling_options
from vyrec.driver.options import Options
from vyrec.text.efforts import EFFORT_CHOICES, is_effort
from vyrec.text.sampling import Sampling

if TYPE_CHECKING:
    from vyrec.driver.loading.model import Model
    from vyrec.text.tokenizer import Tokenizer

Loader = Callable[[], "Model"]


def effort(text: str) -> str | int:
    if not is_effort(value := int(text) if text.isdecimal() else text):
        raise ValueError(f"{text!r} is no effort. Use {EFFORT_CHOICES}.")
    return value


@click.command()
@source_and_options
@click.option(
    "--prompt",
    help="Answer this, after any piped text, and exit. Without it, chat; from a pipe, each line is a turn.",
)
@click.option("--system", help="A system message to start with.")
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, without the chat template.")
@click.option(
    "--thinking/--no-thinking",
    default=None,
    help="Have the model reason before it answers, or not. Default: as its chat format has it.",
)
@click.option(
    "--reasoning-effort", type=effort, metavar="EFFORT", help=f"How hard a reasoning model thinks: {EFFORT_CHOICES}."
)
@click.option("--max-tokens", type=click.IntRange(0), metavar="N", help="The longest answer. Default: no limit.")
@click.option("--stop", multiple=True, help="End the answer before this text. May repeat.")
@click.option("--no-history", is_flag=True, help="In a terminal, neither read nor write the file of earlier messages.")
@sampling_options(vars(Sampling()))
def run(
    source: str, options: Options, prompt: str | None, system: str | None, raw: bool, no_history: bool, **request: Any
) -> None:
    """Answer a prompt, or chat. Only answers go to standard output."""
    if raw and (prompt is None or system is not None):
        raise click.UsageError("--raw continues the text of --prompt. Give one, and no --system.")
    if raw and (request["thinking"] is not None or request["reasoning_effort"]):
        raise click.UsageError("--raw skips the chat format, which is what has a thinking mode. Leave one of them out.")
    if prompt == "":
        raise click.UsageError("--prompt is empty. Give some text, or leave it out to chat.")
    if "" in request["stop"]:
        raise click.UsageError("--stop is empty. Give some text, or leave it out.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A model can write what the locale cannot.
    load = partial(loaded, source, options, trial=partial(try_request, raw, system, request))
    with leading(source, options):
        if prompt is not None:
            answer_once(load, prompt, raw, system, request)
        elif sys.stdin and sys.stdin.isatty():
            chat_in_terminal(load, system, request, keeps_history=not no_history)
        else:
            chat_from_pipe(load, system, request)


def try_request(raw: bool, system: str | None, request: dict[str, Any], tokenizer: "Tokenizer") -> None:
    """Raise what would otherwise be raised after the download."""
    from vyrec.engine.conversation import messages_of

    tokenizer.sampling_defaults.sampling({field.name: request[field.name] for field in fields(Sampling)}, Sampling())
    if not raw:
        mode = {name: request[name] for name in ("thinking", "reasoning_effort")}
        tokenizer.encode_chat(messages_of(system, [], "Hello"), **mode)


def answer_once(load: Loader, prompt: str, raw: bool, system: str | None, request: dict[str, Any]) -> None:
    from vyrec.cli.answers import remark_on_context, remark_on_drafts, write_answer
    from vyrec.engine.conversation import messages_of

    piped = PipedText()
    with load() as model:
        text = piped.read()
        asked = text + prompt if raw else messages_of(system, [], f"{text.rstrip()}\n\n{prompt}" if text else prompt)
        answer = write_answer(model, partial(model.generate, asked, **request)).answer
        remark_on_drafts(answer)
        remark_on_context(model, answer)
    piped.check_none_came_late()


def chat_from_pipe(load: Loader, system: str | None, request: dict[str, Any]) -> None:
    """There are no commands, and an error ends it: later answers would pass for the missing one."""
    from vyrec.cli.answers import remark_on_context, remark_on_drafts, write_answer
    from vyrec.engine.conversation import Conversation

    with load() as model:
        conversation = Conversation(model, system, **request)
        for question in filter(str.strip, piped_lines()):
            answer = write_answer(model, partial(conversation.ask, question)).answer
            conversation.remember(question, answer.message)
            remark_on_drafts(answer)
            remark_on_context(model, answer, conversation.take_forgotten())


def chat_in_terminal(load: Loader, system: str | None, request: dict[str, Any], keeps_history: bool) -> None:
    from vyrec.cli.chat import Chat
    from vyrec.cli.keyboard import typed_lines
    from vyrec.engine.conversation import Conversation

    with typed_lines(keeps_history) as lines, load() as model:
        Chat(model, Conversation(model, system, **request)).run(lines)
