"""The flags that make a server's `Settings`."""

import os
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from vyrec.cli.options import Command, checked_by, decorated, size_option, user_path
from vyrec.cli.sampling import sampling_options
from vyrec.errors import ConfigError
from vyrec.server.settings import LEAST, OPENAI_SAMPLING, Settings, check_key, checked_host, checked_origin

KEY_VARIABLE = "VYREC_API_KEY"
SAMPLING = {name: default for name, default in vars(OPENAI_SAMPLING).items() if name != "seed"}


def count(name: str, help: str) -> Callable[[Command], Command]:
    key = name.replace("-", "_")
    return click.option(
        f"--{name}",
        type=click.IntRange(LEAST[key]),
        default=getattr(Settings, key),
        show_default=True,
        metavar="N",
        help=help,
    )


def read_key(ctx: click.Context, option: click.Parameter, given: str | None) -> str | None:
    """click would take an empty variable for an unset one, and leave the server open."""
    name, key = (KEY_VARIABLE, os.environ.get(KEY_VARIABLE)) if given is None else ("--api-key", given)
    try:
        check_key(name, key)
    except ConfigError as error:
        raise click.UsageError(str(error)) from None
    return key


def read_folder(ctx: click.Context, option: click.Parameter, given: str | None) -> Path | None:
    if given is not None and not given.strip():  # As from an unset variable.
        raise click.BadParameter("it is empty. Give a folder, or leave it out.")
    return user_path(given) if given else None


FLAGS = (
    click.option(
        "--api-key", callback=read_key, help=f"Every route but /health asks for it. Default: ${KEY_VARIABLE}."
    ),
    count("parallel", "The most completions in a batch."),
    count("queue", "Answers that may wait for them. More get 429."),
    count("prompt-piece", "The prefill chunk: prompt tokens in a step while completions are running."),
    count("kept-tokens", "Tokens of ended requests to keep for later prompts."),
    click.option(
        "--cache-dir", metavar="DIR", callback=read_folder, help="Keep prompts' prefixes there, across restarts."
    ),
    size_option("--cache-size", "The most that they take. Default: 20GB."),
    count("max-body", "Bytes in a request. More get 413."),
    count("max-logprobs", "Log-probabilities that unsent replies may hold together."),
    count("max-stored", "Bytes of responses to keep in memory for previous_response_id. 0 keeps none."),
    click.option(
        "--max-tokens", type=click.IntRange(1), metavar="N", help="The longest answer, whatever a request asks for."
    ),
    sampling_options(SAMPLING),
    click.option(
        "--cors-origin",
        "cors_origins",
        multiple=True,
        metavar="ORIGIN",
        callback=checked_by(checked_origin),
        help="Let web pages from there use the server, as http://localhost:3000, or * for all. May repeat.",
    ),
    click.option(
        "--allow-host",
        "hosts",
        multiple=True,
        metavar="NAME",
        callback=checked_by(checked_host),
        help="Another name by which local clients or a proxy reach a server that has no key. May repeat.",
    ),
    click.option("--log-prompts", is_flag=True, help="Put each request's prompt in its log line."),
    click.option("--quiet", is_flag=True, help="Log no line for each request."),
)


def with_settings(command: Command) -> Command:
    """Gives `command` the argument `settings`, but for the model's name."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        def taken(names: list[str]) -> dict[str, Any]:
            return {name: value for name in names if (value := arguments.pop(name, None)) is not None}

        chosen = taken([field.name for field in fields(Settings) if field.name != "name"])
        if "cache_size" in chosen and "cache_dir" not in chosen:
            raise click.UsageError("--cache-size limits the folder of --cache-dir. Give one.")
        settings = Settings(sampling=taken(list(SAMPLING)), **chosen)
        command(settings=settings, **arguments)

    return decorated(gathered, *FLAGS)
