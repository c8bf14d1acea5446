"""The options that all commands share."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from vyrec.driver.options import (
    CONVERSIONS,
    EXPERT_CACHES,
    LONGEST_CONTEXT,
    MOST_THREADS,
    PRECISIONS,
    SPECULATIONS,
    Options,
    size,
    target_name,
)
from vyrec.errors import ConfigError
from vyrec.formats.hub.names import checked_revision
from vyrec.formats.kv_cache import KV_CACHES
from vyrec.targets.table import DEFAULT_GPU, TARGET_NAMES

Command = Callable[..., None]
JSON = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
FILE = click.Path(dir_okay=False, path_type=Path, readable=False)


def user_path(text: str | Path) -> Path:
    """A shell leaves the tilde in `--output=~/x`, and in quotes."""
    return Path(os.path.expanduser(text))


def checked_by(check: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """An option's callback. Its value is what `check` makes of it, and a refusal is wrong usage."""

    def callback(ctx: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            return tuple(map(check, given)) if option.multiple else check(given)
        except ConfigError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def size_option(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, metavar="SIZE", callback=checked_by(partial(size, "it")), help=help)


def check_drafter(options: Options, source: str) -> None:
    """If neither a flag nor a config file can name a plugin, an unknown drafter is wrong usage."""
    if options.speculate not in (None, *SPECULATIONS) and not options.plugins and not source.lower().endswith(".toml"):
        from vyrec.driver.loading.drafters import plugin_drafter

        try:
            plugin_drafter(str(options.speculate), options)
        except ConfigError as error:
            raise click.UsageError(str(error)) from None


PLUGIN = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="PLUGIN",
    help="A Python file, a module or an installed plugin. May repeat.",
)
DISABLE_PASS = click.option(
    "--disable-pass", "disable_passes", multiple=True, metavar="PASS", help="Leave out an optional pass. May repeat."
)
SHARED = (
    click.argument("source"),
    click.option(
        "--revision",
        metavar="REV",
        callback=checked_by(lambda given: checked_revision(given, "it")),
        help="A hub model's branch or commit. Default: main.",
    ),
    click.option(
        "--target",
        metavar="TARGET",
        callback=checked_by(target_name),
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
        "--kv-cache",
        type=click.Choice(KV_CACHES, case_sensitive=False),
        help="The KV cache's format; fp4 is for DeepSeek V4.1. Default: auto, 16 bits in fast and float32 in exact.",
    ),
    click.option("--lora", metavar="PATH", help="A PEFT adapter's folder, merged into the weights while they load."),
    click.option(
        "--context",
        type=click.IntRange(1, LONGEST_CONTEXT),
        metavar="N",
        help="The longest sequence. Default: what fits the model and the memory.",
    ),
    click.option("--threads", type=click.IntRange(1, MOST_THREADS), metavar="N", help="Default: one a physical core."),
    size_option("--memory", "The most to hold, as 48GB. Default: what is free."),
    size_option("--gpu-memory", f"The same for a GPU. The default target is then {DEFAULT_GPU.name}."),
    click.option(
        "--routing-counts",
        metavar="FILE",
        help="From `vyrec routing`. A GPU then keeps the experts that are used most.",
    ),
    click.option(
        "--expert-cache",
        type=click.Choice(EXPERT_CACHES),
        help="Whether the experts that a GPU keeps follow the routing. Default: fixed.",
    ),
    click.option(
        "--speculate",
        metavar="DRAFTER",
        help=f"Speculative decoding: {', '.join(SPECULATIONS)}, or a plugin's drafter. Default: auto.",
    ),
    click.option("--draft", metavar="SOURCE", help="The drafter's own file, or a smaller model to draft with."),
    click.option(
        "--tuned/--no-tuned", default=None, help="Use the schedules that `vyrec tune` has stored. Default: yes."
    ),
    PLUGIN,
    click.option(
        "--pass",
        "passes",
        multiple=True,
        metavar="PASS",
        help="Add a pass, or set its options: NAME{option=1}, then perhaps @LEVEL, @before:PASS or @after:PASS.",
    ),
    DISABLE_PASS,
)
INSTRUMENTS = (
    *(
        option
        for moment in ("before", "after")
        for option in (
            click.option(
                f"--print-ir-{moment}",
                f"--mlir-print-ir-{moment}",
                moment,
                multiple=True,
                metavar="PASS",
                help=f"Print the IR {moment} a pass, on standard error. May repeat.",
            ),
            click.option(
                f"--print-ir-{moment}-all",
                f"--mlir-print-ir-{moment}-all",
                f"{moment}_all",
                is_flag=True,
                help=f"And {moment} every pass.",
            ),
        )
    ),
    click.option("--dump-ir", type=click.Path(file_okay=False), metavar="DIR", help="Write every stage to a folder."),
    click.option("--time-passes", "--mlir-timing", is_flag=True, help="Report each pass's time, on standard error."),
)


def source_and_options(command: Command) -> Command:
    """Gives `command` the arguments `source` and `options`."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        shared = {field.name: arguments.pop(field.name) for field in fields(Options)}
        check_drafter(options := Options.checked(**shared), arguments["source"])
        command(options=options, **arguments)

    return decorated(gathered, *SHARED)


def with_instruments(command: Command) -> Command:
    """Gives `command` the argument `instruments`, and reports their times when it ends."""

    @wraps(command)
    def gathered(dump_ir: str | None, time_passes: bool, **arguments: Any) -> None:
        from vyrec.passes.instruments import EVERY_PASS, Instruments

        def names(moment: str) -> list[str]:
            listed = [name for text in arguments.pop(moment) for name in text.split(",")]
            return listed + [EVERY_PASS] * arguments.pop(f"{moment}_all")

        folder = user_path(dump_ir) if dump_ir else None
        instruments = Instruments(names("before"), names("after"), folder, Counter() if time_passes else None)
        command(instruments=instruments, **arguments)
        instruments.report_times()

    return decorated(gathered, *INSTRUMENTS)


def decorated(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
