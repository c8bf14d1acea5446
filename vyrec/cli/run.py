"""`vyrec run`"""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from vyrec.cli.input import PipedText, piped_lines
from vyrec.cli.keyboard import typed_lines
from vyrec.cli.models import leading, loaded
from vyrec.cli.options import Command, decorated, source_and_options
from vyrec.driver.options import Options
from vyrec.errors import ConfigError, InputError
from vyrec.text.efforts import EFFORT_CHOICES, is_effort
from vyrec.text.sampling import Sampling

if TYPE_CHECKING:
    from vyrec.driver.loading.model import Model
    from vyrec.engine.generation import Generation
    from vyrec.text.tokenizer import Tokenizer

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
        Sampling(**{} if value is None else {str(option.name): value})
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None
    return value


def sampling_options(command: Command) -> Command:
    options = (
        click.option(
            f"--{field.name.replace('_', '-')}",
            type=float if field.type is float else int,
            callback=check_sampling,
            help=SAMPLING_HELP[field.name]
            + f" Default: the checkpoint's, or {field.default}." * (field.default is not None),
        )
        for field in fields(Sampling)
    )
    return decorated(command, *options)


def effort(text: str) -> str | int:
    if not is_effort(value := int(text) if text.isdecimal() else text):
        raise ValueError(f"{text!r} is no effort. Use {EFFORT_CHOICES}.")
    return value


@click.command()
@source_and_options
@click.option(
    "--prompt",
    help="Answer this, after any piped text, and exit. Without it, each line of standard input is a turn of a chat.",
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
@sampling_options
def run(source: str, options: Options, prompt: str | None, system: str | None, raw: bool, **request: Any) -> None:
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
    opening = [] if system is None else [message("system", system)]
    load = partial(loaded, source, options, trial=partial(try_request, None if raw else opening, request))
    with leading(source, options):
        if prompt is None:
            is_person = bool(sys.stdin and sys.stdin.isatty())
            with typed_lines() if is_person else nullcontext(piped_lines()) as lines, load() as model:
                return chat(model, opening, request, lines, is_person)
        piped = PipedText()
        with load() as model:
            text = piped.read()
            question = f"{text.rstrip()}\n\n{prompt}" if text else prompt
            asked = text + prompt if raw else [*opening, message("user", question)]
            answer(model, partial(model.generate, asked, **request))
        piped.check_none_came_late()


def try_request(opening: list[dict[str, str]] | None, request: dict[str, Any], tokenizer: "Tokenizer") -> None:
    """Raise what would otherwise be raised after the download."""
    tokenizer.sampling_defaults.sampling({field.name: request[field.name] for field in fields(Sampling)}, Sampling())
    if opening is not None:
        mode = {name: request[name] for name in ("thinking", "reasoning_effort")}
        tokenizer.encode_chat([*opening, message("user", "Hello")], **mode)


def message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def answer(model: "Model", ask: Callable[..., "Generation"]) -> dict[str, str]:
    from vyrec.driver.terminal import notify, progress_bar

    with progress_bar("reading the prompt", unit=" tokens") as bar:
        generation = ask(progress=bar.update)
        bar.total = len(generation.prompt_tokens)
        for piece in generation:
            bar.close()
            print(piece, end="", flush=True)
    print(flush=True)
    if generation.drafted:
        notify(
            f"{generation.accepted:,} of the answer's {len(generation.tokens):,} tokens came from drafts, "
            f"of {generation.drafted:,} that were verified."
        )
    if len(generation.prompt_tokens) + len(generation.tokens) == model.context:
        notify(f"the answer ends here because the context of {model.context:,} tokens is full (--context).")
    return generation.message


def chat(
    model: "Model", opening: list[dict[str, str]], request: dict[str, Any], lines: Iterator[str], is_person: bool
) -> None:
    from vyrec.driver.terminal import notify
    from vyrec.engine.conversation import Conversation

    forgotten: list[int] = []
    conversation = Conversation(model, opening, forgotten.append, **request)
    for question in (message("user", line) for line in lines if line.strip()):
        try:
            conversation.remember(question, answer(model, partial(conversation.ask, question)))
        except InputError as error:
            if not is_person:  # Later answers would pass for this one's.
                raise
            click.echo(f"error: {error} The chat goes on without this message.", err=True)
        if count := sum(forgotten):  # Only now, so as not to break into the answer.
            notify(
                f"the context was full, so the oldest {'turn is' if count == 1 else f'{count} turns are'} forgotten."
            )
            forgotten.clear()
