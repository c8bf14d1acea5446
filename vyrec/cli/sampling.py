"""The sampling options of the commands that generate."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import click

from vyrec.cli.options import Command, decorated
from vyrec.errors import ConfigError
from vyrec.text.sampling import Sampling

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


def sampling_options(defaults: Mapping[str, Any]) -> Callable[[Command], Command]:
    """A flag for each of `defaults`, which hold where the checkpoint states none."""
    options = [
        click.option(
            f"--{field.name.replace('_', '-')}",
            type=float if field.type is float else int,
            callback=check_sampling,
            help=SAMPLING_HELP[field.name]
            + f" Default: the checkpoint's, or {defaults[field.name]}." * (defaults[field.name] is not None),
        )
        for field in fields(Sampling)
        if field.name in defaults
    ]
    return lambda command: decorated(command, *options)
