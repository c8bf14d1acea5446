"""The options that all commands share."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from vyrec.driver.options import CONVERSIONS, LONGEST_CONTEXT, MOST_THREADS, PRECISIONS, Options, target_name
from vyrec.errors import ConfigError
from vyrec.targets import TARGET_NAMES

Command = Callable[..., None]


def check_target(ctx: click.Context, option: click.Parameter, value: str | None) -> str | None:
    try:
        return target_name(value)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


SHARED = (
    click.argument("source"),
    click.option(
        "--target",
        metavar="TARGET",
        callback=check_target,
        help=f"{', '.join(TARGET_NAMES)}, or a profile as `vyrec devices` prints it. Default: cpu.",
    ),
    click.option("--device", metavar="GPU", help="A number or a part of a name. Default: a discrete GPU."),
    click.option("--precision", type=click.Choice(PRECISIONS), help="Default: fast. exact computes in float32."),
    click.option(
        "--weights",
        type=click.Choice(CONVERSIONS, case_sensitive=False),
        help="Convert the weights while loading. Default: as stored.",
    ),
    click.option(
        "--context",
        type=click.IntRange(1, LONGEST_CONTEXT),
        metavar="N",
        help="The longest sequence. Default: what fits the model and the memory.",
    ),
    click.option("--threads", type=click.IntRange(1, MOST_THREADS), metavar="N", help="Default: all usable cores."),
    click.option(
        "--plugin", "plugins", multiple=True, metavar="PLUGIN", help="A Python file or module of passes. May repeat."
    ),
)


def source_and_options(command: Command) -> Command:
    """Gives `command` the arguments `source` and `options`."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        shared = {field.name: arguments.pop(field.name) for field in fields(Options)}
        command(options=Options.checked(**shared), **arguments)

    return decorated(gathered, *SHARED)


def decorated(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
