"""The sampling options of the commands that generate."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import click

from vyrec.cli.options import Command, checked_by, decorated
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


def checked_setting(name: str, value: Any) -> Any:
    if value is not None:
        Sampling(**{name: value})
    return value


def sampling_options(defaults: Mapping[str, Any]) -> Callable[[Command], Command]:
    """A flag for each of `defaults`, which hold where the checkpoint states none."""
    options = [
        click.option(
            f"--{field.name.replace('_', '-')}",
            type=float if field.type is float else int,
            callback=checked_by(partial(checked_setting, field.name)),
            help=SAMPLING_HELP[field.name]
            + f" Default: the checkpoint's, or {defaults[field.name]}." * (defaults[field.name] is not None),
        )
        for field in fields(Sampling)
        if field.name in defaults
    ]
    return lambda command: decorated(command, *options)
