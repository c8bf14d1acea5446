"""`vyrec tune`"""

import json
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from vyrec.cli.failures import SIGNALLED
from vyrec.cli.options import JSON, source_and_options
from vyrec.driver.options import Options
from vyrec.errors import ConfigError
from vyrec.runtime.ranks.job import launched_ranks

if TYPE_CHECKING:
    from vyrec.driver.tuned import Winner
    from vyrec.tools.tune.tuner import Report

LONGEST_SECONDS = 7 * 24 * 3600


def list_stored(ctx: click.Context, option: click.Parameter, is_given: bool) -> None:
    if not is_given:
        return
    from vyrec.driver import tuned
    from vyrec.driver.digests import compiler_digest

    found = list(tuned.stores())
    for path, store in found:
        click.echo(f"{store.device}: {path}{'' if store.compiler == compiler_digest() else ', of another version'}")
        for target in sorted({winner.target for winner in store.winners.values()}):
            click.echo(f"  {target}")
            click.echo("\n".join(f"    {line(each)}" for each in store.winners.values() if each.target == target))
    if not found:
        click.echo(f"{tuned.folder()} holds no schedules.")
    ctx.exit()


def clear_stored(ctx: click.Context, option: click.Parameter, is_given: bool) -> None:
    if not is_given:
        return
    from vyrec.driver import tuned

    folder = tuned.folder()
    click.echo(f"Removed the schedules in {folder}." if tuned.clear() else f"{folder} holds no schedules.")
    ctx.exit()


@click.command()
@source_and_options
@click.option(
    "--seconds",
    type=click.IntRange(1, LONGEST_SECONDS),
    default=600,
    show_default=True,
    metavar="N",
    help="The time to search for, once the model is loaded.",
)
@JSON
@click.option(
    "--list", is_flag=True, is_eager=True, expose_value=False, callback=list_stored, help="Only list what is stored."
)
@click.option(
    "--clear",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=clear_stored,
    help="Only remove all that is stored.",
)
def tune(source: str, options: Options, seconds: int, as_json: bool) -> None:
    """Search for faster schedules on this machine, and store them for later compiles.

    Give the options that you run SOURCE with. Ctrl-C keeps what has been confirmed.
    """
    from vyrec.driver.terminal import warn
    from vyrec.tools.tune import tuner

    if launched_ranks() > 1:
        raise ConfigError("vyrec tune is for one process. Run it without mpirun, once on each kind of machine.")
    report = tuner.tune(source, options, seconds)
    if report.outcome.wrong:
        warn(
            f"{report.outcome.wrong} trials gave wrong results, and were dropped. That is a fault of vyrec or a plugin."
        )
    click.echo(json.dumps(as_data(report), indent=2) if as_json else "\n".join(lines(report)))
    if report.is_interrupted:
        raise click.exceptions.Exit(SIGNALLED + signal.SIGINT)


def line(winner: "Winner") -> str:
    return f"{winner.kernel}: {', '.join(f'{name} = {json.dumps(value)}' for name, value in winner.settings.items())}"


def as_data(report: "Report") -> dict[str, object]:
    return {
        "device": report.device,
        "threads": report.threads,
        "seconds": report.seconds,
        "candidates": report.outcome.candidates,
        "schedules": [winner.model_dump() for winner in report.winners],
        "tokens_per_second": {workload.name: speeds._asdict() for workload, speeds in report.outcome.speeds.items()},
    }


def lines(report: "Report") -> Iterator[str]:
    outcome = report.outcome
    yield f"{report.device}; {report.threads} threads; {outcome.candidates:,} candidates in {report.seconds:.0f} s"
    yield ""
    yield from map(line, report.winners)
    if not report.winners:
        yield "No gain was confirmed, so no schedule was added. More --seconds may find one."
    if outcome.speeds:
        yield ""
        yield f"{'tokens a second':30}{'before':>11}{'after':>11}{'ratio':>8}"
    for workload, (before, after, margin) in outcome.speeds.items():
        spread = f" +-{margin:.3f}" if margin else ""
        yield f"{workload.name:30}{before:11,.1f}{after:11,.1f}{after / before:8.3f}{spread}"
