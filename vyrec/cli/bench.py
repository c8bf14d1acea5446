"""`vyrec bench`"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from vyrec.cli.options import source_and_options
from vyrec.driver.options import Options
from vyrec.runtime.machine import show_bytes

if TYPE_CHECKING:
    from vyrec.driver.benchmark import Phase, Report

COUNT = click.IntRange(1)


@click.command()
@source_and_options
@click.option("--prefill", type=COUNT, default=512, show_default=True, metavar="N", help="Tokens in the prompt.")
@click.option("--decode", type=COUNT, default=64, show_default=True, metavar="N", help="Tokens fed one at a time.")
@click.option("--depth", type=click.IntRange(0), default=0, metavar="N", help="Tokens in the cache before both.")
@click.option("--rounds", type=COUNT, default=3, show_default=True, metavar="N", help="The median is reported.")
@click.option("--profile", is_flag=True, help="Also list each kernel's share of the time, and on a GPU its time.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def bench(
    source: str, options: Options, prefill: int, decode: int, depth: int, rounds: int, profile: bool, as_json: bool
) -> None:
    """Measure the speed of prefill and decode, against the machine's limits.

    A SOURCE without weights gets seeded random ones.
    """
    from vyrec.driver.benchmark import measure
    from vyrec.driver.loading import load_model
    from vyrec.driver.terminal import notify
    from vyrec.runtime.random_weights import RandomWeights

    with load_model(source, options, progress=True, stand_in=RandomWeights()) as model:
        if model.checkpoint is None:
            notify(f"{source} has no weights, so it runs on seeded random ones.")
        report = measure(model, prefill=prefill, decode=decode, depth=depth, rounds=rounds, profile=profile)
    click.echo(json.dumps(asdict(report), indent=2) if as_json else show(report))


def show(report: "Report") -> str:
    weights = f"{'random ' * report.random_weights}weights {report.weights or 'as stored'}"
    workers = f"{report.threads} threads" if report.device == "cpu" else report.device
    products = "float16" if "matrix_rows" in report.target else "8-bit"
    lines = [
        f"{report.target}; {workers}; precision {report.precision}; {weights}",
        f"a token reads {show_bytes(report.bytes_per_token)} and takes {report.operations_per_token:,} operations",
        f"the machine reads {show_bytes(report.limits.bytes_per_second)}/s "
        f"and does {report.limits.operations_per_second / 1e9:,.0f} billion {products} operations a second",
        *([f"{report.depth:,} tokens are in the cache"] if report.depth else []),
        "",
    ]
    phases = {"prefill": report.prefill, "decode": report.decode}
    for name, phase in phases.items():
        share = f"{phase.tokens_per_second / phase.limit:4.0%} of the limit of {phase.limit:,.0f}"
        lines.append(f"{name:8}{phase.tokens:6} tokens {phase.tokens_per_second:12,.1f} tokens/s  {share}")
    for name, phase in phases.items():
        if phase.kernels:
            lines += ["", f"{name}, by kernel", *kernel_lines(phase)]
    return "\n".join(lines)


def kernel_lines(phase: "Phase") -> list[str]:
    times = {kernel: f"{time:11,.1f} us" for kernel, time in (phase.kernel_microseconds or {}).items()}
    return [f"{share:7.1%}{times.get(kernel, '')}  {kernel}" for kernel, share in (phase.kernels or {}).items()]
