"""The options that say what `vyrec bench` times, and `vyrec plan` forecasts."""

from dataclasses import fields
from functools import wraps
from typing import Any

import click

from vyrec.cli.options import Command, decorated
from vyrec.tools.bench.workload import Workload

MEANINGS = {
    "prefill": "Tokens in the prompt.",
    "decode": "Tokens fed one at a time.",
    "depth": "Tokens in the KV cache before both.",
    "sequences": "Decode so many together, and count all tokens.",
}


def with_workload(command: Command) -> Command:
    """Gives `command` the argument `workload`."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        workload = Workload(**{field.name: arguments.pop(field.name) for field in fields(Workload)})
        command(workload=workload, **arguments)

    def option(name: str, meaning: str) -> Any:
        default = getattr(Workload, name)
        counts = click.IntRange(min(default, 1))
        return click.option(f"--{name}", type=counts, default=default, show_default=True, metavar="N", help=meaning)

    return decorated(gathered, *map(option, MEANINGS, MEANINGS.values()))
