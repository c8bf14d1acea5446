"""`vyrec bench`"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vyrec.cli.models import leading, loaded
from vyrec.cli.options import JSON, source_and_options, user_path
from vyrec.cli.workload import with_workload
from vyrec.driver.options import Options
from vyrec.errors import ConfigError
from vyrec.formats.kv_cache import DEFAULT_KV_CACHE
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.ranks.job import launched_ranks
from vyrec.targets import from_text
from vyrec.tools.bench.workload import Workload

if TYPE_CHECKING:
    from vyrec.tools.bench.benchmark import Phase, Report
    from vyrec.tools.roofline import Peaks


@click.command()
@source_and_options
@with_workload
@click.option(
    "--rounds", type=click.IntRange(1), default=3, show_default=True, metavar="N", help="The median is reported."
)
@click.option("--profile", is_flag=True, help="Also list each kernel's time, work and fraction of the roofline.")
@click.option(
    "--trace",
    type=click.Path(dir_okay=False, writable=True, readable=False, path_type=Path),
    help="Write what each worker did and when, for Perfetto.",
)
@JSON
def bench(
    source: str,
    options: Options,
    workload: Workload,
    rounds: int,
    profile: bool,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Measure the speed of prefill and decode, against the machine's roofline.

    A SOURCE without weights gets seeded random ones.
    """
    from vyrec.driver.terminal import notify
    from vyrec.tools.bench.benchmark import measure
    from vyrec.tools.bench.trace import check_trace
    from vyrec.tools.seeded_weights import SeededWeights

    if trace := trace and user_path(trace):
        check_trace(trace)
    if (profile or trace) and launched_ranks() > 1:
        raise ConfigError("--profile and --trace are for one process. Run it without mpirun.")
    with leading(source, options, SeededWeights()), loaded(source, options, SeededWeights()) as model:
        if model.checkpoint is None:
            notify(f"{source} has no weights, so it runs on seeded random ones.")
        report = measure(model, rounds=rounds, profile=profile, trace=trace, closes=True, **asdict(workload))
    click.echo(json.dumps(asdict(report), indent=2) if as_json else show(report))


def show(report: "Report") -> str:
    weights = f"{'random ' * report.random_weights}weights {report.weights or 'as stored'}"
    weights += "" if report.kv_cache == DEFAULT_KV_CACHE else f"; KV cache {report.kv_cache}"
    workers = f"{report.threads} threads" if report.device == "cpu" else report.device
    products = "float16" if from_text(report.target).has_mma else "8-bit"
    lines = [
        f"{report.target}; {workers}; precision {report.precision}; {weights}",
        f"a token reads {show_bytes(report.bytes_per_token)} and takes {report.operations_per_token:,} operations",
        *limit_lines("the machine", report.limits, products),
        *(limit_lines("its CPU", report.host_limits, "8-bit") if report.host_limits else []),
        *([f"{report.depth:,} tokens are in the KV cache"] if report.depth else []),
        *([f"{report.sequences:,} sequences are decoded together"] if report.sequences > 1 else []),
        "",
    ]
    phases = {"prefill": report.prefill, "decode": report.decode}
    for name, phase in phases.items():
        fraction = f"{phase.tokens_per_second / phase.limit:4.0%} of the limit of {phase.limit:,.0f}"
        lines.append(f"{name:8}{phase.tokens:6} tokens {phase.tokens_per_second:12,.1f} tokens/s  {fraction}")
    for name, phase in phases.items():
        if phase.kernels:
            lines += ["", f"{name}, by kernel", *kernel_lines(phase)]
    return "\n".join(lines)


def limit_lines(name: str, peaks: "Peaks", products: str) -> Iterator[str]:
    narrow, cached = peaks.narrow_operations_per_second, peaks.cached_bytes_per_second
    yield (
        f"{name} reads {show_bytes(peaks.bytes_per_second)}/s over {show_bytes(peaks.data_bytes)} "
        f"and does {peaks.operations_per_second / 1e9:,.0f} billion {products} operations a second"
        + (f", or {narrow / 1e9:,.0f} with narrower weights" if narrow > peaks.operations_per_second else "")
    )
    if cached > peaks.bytes_per_second:
        yield f"a token's weights come at {show_bytes(cached)}/s, with the help of its caches"


def profile_lines(phase: "Phase") -> Iterator[str]:
    yield f"{'fraction':>7}{'us a feed':>14}{'MB':>11}{'M operations':>14}  {'of the limit':26}kernel"
    for name, kernel in (phase.profile or {}).items():
        limit = f"{kernel.limit / 1e9:,.0f} {'GB/s' if kernel.bound == 'memory' else 'G operations/s'}"
        yield (
            f"{(phase.kernels or {})[name]:7.1%}{kernel.microseconds:14,.1f}{kernel.bytes / 1e6:11,.2f}"
            f"{kernel.operations / 1e6:14,.1f}  {kernel.share_of_limit:4.0%} {limit:21}{name}"
        )
    yield f"{phase.other_microseconds:21,.1f}{'':53}waits and the host"


def kernel_lines(phase: "Phase") -> list[str]:
    if phase.profile:
        return list(profile_lines(phase))
    times = {kernel: f"{time:11,.1f} us" for kernel, time in (phase.kernel_microseconds or {}).items()}
    return [f"{fraction:7.1%}{times.get(kernel, '')}  {kernel}" for kernel, fraction in (phase.kernels or {}).items()]
