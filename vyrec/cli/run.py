"""`vyrec run`"""

import io
import sys
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from vyrec.cli.models import leading, loaded
from vyrec.cli.options import Command, decorated, source_and_options
from vyrec.driver.options import Options
from vyrec.errors import ConfigError, ContextError, InputError
from vyrec.text.sampling import Sampling

if TYPE_CHECKING:
    from vyrec.driver.model import Model
    from vyrec.text.chat import Messages

SAMPLING_HELP = {
    "temperature": "0 always takes the likeliest token.",
    "top_k": "Keep this many of the likeliest tokens; 0 keeps all.",
    "top_p": "Keep the fewest tokens that reach this probability.",
    "min_p": "Drop tokens below this fraction of the likeliest.",
    "repetition_penalty": "Weakens tokens of the prompt and the answer.",
    "presence_penalty": "Subtracted from tokens that are in the answer.",
    "frequency_penalty": "Subtracted each time that a token is in the answer.",
    "seed": "Makes the answer repeatable.",
}


def check_sampling(ctx: click.Context, option: click.Parameter, value: Any) -> Any:
    try:
        Sampling(**{str(option.name): value})
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None
    return value


def sampling_options(command: Command) -> Command:
    options = (
        click.option(
            f"--{field.name.replace('_', '-')}",
            type=float if field.type is float else int,
            default=field.default,
            show_default=True,
            callback=check_sampling,
            help=SAMPLING_HELP[field.name],
        )
        for field in fields(Sampling)
    )
    return decorated(command, *options)


@click.command()
@source_and_options
@click.option("--prompt", help="Answer this and exit. Without it, each line of standard input is a turn of a chat.")
@click.option("--system", help="A system message to start with.")
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, without the chat template.")
@click.option(
    "--thinking/--no-thinking",
    default=None,
    help="Have the model reason before it answers, or not. Default: as its chat format has it.",
)
@click.option("--max-tokens", type=click.IntRange(0), metavar="N", help="The longest answer. Default: no limit.")
@click.option("--stop", multiple=True, help="End the answer before this text. May repeat.")
@sampling_options
def run(source: str, options: Options, prompt: str | None, system: str | None, raw: bool, **request: Any) -> None:
    """Answer a prompt, or chat. Only answers go to standard output."""
    if raw and (prompt is None or system is not None):
        raise click.UsageError("--raw continues the text of --prompt. Give one, and no --system.")
    if raw and request["thinking"] is not None:
        raise click.UsageError("--raw skips the chat format, which is what has a thinking mode. Leave one of them out.")
    if prompt == "":
        raise click.UsageError("--prompt is empty. Give some text, or leave it out to chat.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A model can write what the locale cannot.
    opening = [] if system is None else [message("system", system)]
    with leading(source, options), loaded(source, options) as model:
        if prompt is None:
            chat(model, opening, request)
        else:
            answer(model, prompt if raw else [*opening, message("user", prompt)], request)


def message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def answer(model: "Model", prompt: "str | Messages", request: dict[str, Any]) -> dict[str, str]:
    from vyrec.driver.terminal import notify, progress_bar

    with progress_bar("reading the prompt", unit=" tokens") as bar:
        generation = model.generate(prompt, progress=bar.update, **request)
        bar.total = len(generation.prompt_tokens)
        for piece in generation:
            bar.close()
            print(piece, end="", flush=True)
    print(flush=True)
    if len(generation.prompt_tokens) + len(generation.tokens) == model.context:
        notify(f"the answer ends here because the context of {model.context:,} tokens is full (--context).")
    return generation.message


def chat(model: "Model", opening: list[dict[str, str]], request: dict[str, Any]) -> None:
    from vyrec.driver.terminal import notify

    request = request | {"sequence": model.sequence()}  # It keeps the earlier turns, so only new ones are read.
    history: list[dict[str, str]] = []
    for line in user_lines():
        history.append(message("user", line))
        while True:
            try:
                history.append(answer(model, opening + history, request))
                break
            except ContextError:
                if len(history) == 1:
                    raise
                notify("the context is full, so the oldest turn is forgotten.")
                del history[:2]


def user_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    is_person = sys.stdin.isatty()
    if is_person:
        click.echo("Type a message. Ctrl-D ends the chat.", err=True)
    while True:
        if is_person:
            click.echo("> ", nl=False, err=True)
        try:
            if not (line := sys.stdin.readline()):
                return
        except UnicodeDecodeError:
            raise InputError("Standard input is not UTF-8 text. Save it as UTF-8, or set the terminal to it.") from None
        if line.strip():
            yield line.rstrip("\r\n")
