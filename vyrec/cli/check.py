"""`vyrec check`"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vyrec.cli.options import JSON, source_and_options, user_path
from vyrec.driver.options import Options

if TYPE_CHECKING:
    from vyrec.tools.check.checker import Report


@click.command()
@source_and_options
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Of the inputs, and of made-up weights.")
@click.option("--full-size", is_flag=True, help="Do not scale down a huge model, or shorten a slow step.")
@click.option("--against", metavar="SOURCE", help="What lowered text came from. Default: the checkpoint that it names.")
@click.option("--reproducer", type=user_path, metavar="FILE", help="Where it goes. Default: <source>.reproducer.mlir.")
@JSON
def check(
    source: str,
    options: Options,
    seed: int,
    full_size: bool,
    against: str | None,
    reproducer: Path | None,
    as_json: bool,
) -> None:
    """Compare SOURCE's compiled code with the reference, and find the pass that made them differ.

    SOURCE needs no weights, and may be IR text of any level. The exit code is 1 if they differ.
    """
    from vyrec.tools.check import checker

    report = checker.check(source, options, seed, full_size, reproducer, against)
    click.echo(json.dumps(asdict(report), indent=2) if as_json else "\n".join(lines_of(report)))
    click.get_current_context().exit(0 if report.ok else 1)


def lines_of(report: "Report") -> Iterator[str]:
    from vyrec.tools.check.difference import VERIFICATION

    weights = "its own weights" if report.weights == "checkpoint" else "seeded weights"
    yield f"{report.source}: precision {report.precision}, {weights}, seed {report.seed}, for {report.target}"
    yield from report.notes
    if (difference := report.difference) is None:
        lengths = f", in sequences of up to {report.positions:,}" if report.positions else ""
        yield f"The steps have up to {report.tokens:,} tokens{lengths}."
        yield (
            f"ok: {report.kernels} kernels agree with the reference in prefill and decode. "
            f"The largest error is {report.largest_error:.1e}, where {report.tolerance:.0e} is allowed."
        )
        return
    fault = "fails" if difference.call == VERIFICATION else "differs from the reference in"
    yield f"FAILED: @{difference.program} {fault} {difference.call}."
    layer = f" in {difference.layer}" if difference.layer else ""
    subject = (
        f"The first wrong kernel is @{difference.kernel}{layer}"
        if difference.kernel
        else "No single kernel can be named"
    )
    yield f"{subject}: {difference.problem}."
    yield report.verdict
    if report.reproducer:
        yield f"The reproducer is {report.reproducer.path}. Run it with:\n  {report.reproducer.command}"
