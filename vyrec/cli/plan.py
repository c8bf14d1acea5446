"""`vyrec plan`"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from vyrec.cli.options import JSON, Command, source_and_options
from vyrec.cli.workload import with_workload
from vyrec.driver.options import MOST_THREADS, Options, size
from vyrec.errors import ConfigError
from vyrec.formats.kv_cache import DEFAULT_KV_CACHE
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.ranks.job import launched_ranks, mpi
from vyrec.tools.bench.workload import Workload

if TYPE_CHECKING:
    from vyrec.tools.plan.forecast import Phase
    from vyrec.tools.plan.planning import Plan

Row = tuple[str, str, str]

LEAST_BANDWIDTH = 10**6
FIGURES = {
    "cores": "cores",
    "memory": "memory",
    "bandwidth": "bandwidth",
    "arithmetic": "arithmetic",
    "gpu_memory": "GPU memory",
    "gpu_bandwidth": "GPU bandwidth",
    "gpu_arithmetic": "GPU arithmetic",
    "pcie_bandwidth": "PCIe",
    "disk_bandwidth": "disk",
}
CAUSES = FIGURES | {"dispatches": "dispatches", "hand_overs": "hand-overs"}
LEAST_SHOWN = 0.03


def check_bandwidth(ctx: click.Context, option: click.Parameter, value: str | None) -> int | None:
    with suppress(ConfigError):
        if (rate := size("it", value and value.removesuffix("/s"))) is None or rate >= LEAST_BANDWIDTH:
            return rate
    raise click.BadParameter(f"it is {value!r:.60}. Use bytes a second with a unit, such as 80GB/s.")


def check_trillions(ctx: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 1e-6 <= value <= 1e6:
        raise click.BadParameter(f"it is {value:g}. Use trillions of operations a second, such as 4.5.")
    return value and value * 1e12


def bandwidth_option(name: str, meaning: str) -> Callable[[Command], Command]:
    return click.option(name, metavar="RATE", callback=check_bandwidth, help=meaning)


def arithmetic_option(name: str, figure: str, meaning: str) -> Callable[[Command], Command]:
    return click.option(name, figure, type=float, metavar="N", callback=check_trillions, help=meaning)


@click.command()
@source_and_options
@click.option("--cores", type=click.IntRange(1, MOST_THREADS), metavar="N", help="Of another machine's CPU.")
@bandwidth_option("--bandwidth", "Of its memory, as 80GB/s.")
@arithmetic_option("--tops", "arithmetic", "Its CPU's trillions of 8-bit operations a second.")
@bandwidth_option("--gpu-bandwidth", "Of its GPU's memory.")
@arithmetic_option("--gpu-tflops", "gpu_arithmetic", "Its GPU's trillions of float16 operations a second.")
@bandwidth_option("--pcie-bandwidth", "From its memory to its GPU.")
@bandwidth_option("--disk-bandwidth", "Of the disk that holds the checkpoint.")
@click.option("--ranks", type=click.IntRange(1), default=1, metavar="N", help="Split it among N such machines.")
@with_workload
@JSON
def plan(source: str, options: Options, ranks: int, workload: Workload, as_json: bool, **figures: Any) -> None:
    """Print a model's size, the memory that it needs, and its speed on this machine or another.

    --memory and --gpu-memory may be more than this machine has, and a GPU needs no driver. A figure that is not given
    is measured here or assumed. A config is enough: no weight is downloaded or read.
    """
    from vyrec.driver.sources.opening import open_source
    from vyrec.tools.plan.devices import Given
    from vyrec.tools.plan.planning import plan_for

    if (launched := launched_ranks()) > 1 and mpi().COMM_WORLD.rank:
        return
    given = Given(**figures)
    opened = open_source(source, given.implying_target(options), download=False)
    made = plan_for(*opened, max(ranks, launched), given, workload)
    click.echo(json.dumps(asdict(made), indent=2) if as_json else show(made))


def show(plan: "Plan") -> str:
    from vyrec.driver.devices import OtherAdapter

    place = plan.target if plan.device in (None, "cpu", OtherAdapter.name) else plan.device
    heading = f"{place}; precision {plan.precision}; weights {plan.weights or 'as stored'}; context {plan.context:,}"
    heading += "" if plan.kv_cache == DEFAULT_KV_CACHE else f"; KV cache {plan.kv_cache}"
    tables = [
        "\n".join(f"{name:20}{value:>14}  {remark}".rstrip() for name, value, remark in rows)
        for rows in (
            parameter_rows(plan),
            memory_rows(plan),
            traffic_rows(plan),
            machine_rows(plan),
            placement_rows(plan),
            speed_rows(plan),
            forecast_rows(plan),
        )
        if rows
    ]
    return "\n\n".join([heading, *tables, *plan.notes])


def parameter_rows(plan: "Plan") -> list[Row]:
    counts = {"parameters": plan.parameters, "  active a token": plan.active_parameters}
    return [(name, show_count(count), f"({count:,})") for name, count in counts.items()]


def memory_rows(plan: "Plan") -> list[Row]:
    memory, a_token = plan.memory, show_bytes(plan.cache_per_token)
    parts = [
        ("  weights", memory.weights, ""),
        ("  KV cache", memory.cache, f"when all {plan.context:,} tokens are in it, at {a_token} each"),
        ("  checkpoints", memory.saved_states, "of the state, for rewinding"),
        ("  windows", memory.trails, "sliding-window KV cache, compressor and recurrent state, at any context"),
        ("  scratch", memory.scratch, "" if plan.placement else f"for steps of up to {plan.step_tokens:,} tokens"),
        ("  runtime", memory.runtime, "Python and the libraries"),
        ("  tokenizer", memory.tokenizer, ""),
        ("  compiler", memory.compiler, "in the first run; later ones use the compile cache"),
    ]
    rows = [("memory", memory.total, verdict(plan)), *parts]
    rows.append(("tables on disk", memory.tables_on_disk, "a token reads a few of their rows from the checkpoint"))
    return [(name, show_bytes(size), remark) for name, size, remark in rows if size]


def verdict(plan: "Plan") -> str:
    if plan.compiled_context and plan.context > plan.compiled_context:
        return f"but it was compiled for {plan.compiled_context:,} tokens; compile it again with this --context"
    if plan.memory.available is None:
        return ""
    room = f"in the {show_bytes(plan.memory.available)} available"
    if plan.fits:
        return f"fits {room}"
    if plan.placement:
        return f"does not fit {room}, but does as it is placed below"
    return f"does not fit {room}" + (f"; a context of {plan.largest_context:,} does" if plan.largest_context else "")


def traffic_rows(plan: "Plan") -> list[Row]:
    traffic = plan.bytes_per_token
    return [
        ("bytes a token", show_bytes(traffic.total), "at the end of the context"),
        ("  weights", show_bytes(traffic.weights), ""),
        ("  KV cache", show_bytes(traffic.cache), f"{traffic.cache / max(traffic.total, 1):.0%} of them"),
    ]


def machine_rows(plan: "Plan") -> list[Row]:
    def shown(name: str, value: float) -> str:
        if name.endswith("arithmetic"):
            return f"{show_rate(value / 1e12)} {'TFLOPS' if name.startswith('gpu') else 'TOPS'}"
        return f"{value:,.0f}" if name == "cores" else show_bytes(value) + "/s" * name.endswith("bandwidth")

    figures = ((name, plan.machine[name]) for name in FIGURES if name in plan.machine)
    rows: list[Row] = [(f"  {FIGURES[name]}", shown(name, figure.value), figure.origin) for name, figure in figures]
    return rows and [("machine", "", ""), *rows]


def speed_rows(plan: "Plan") -> list[Row]:
    if (speed := plan.placement or plan.speed) is None:
        return []
    rows = [("roofline", "", "tokens/s at most" if plan.forecast else "tokens/s at most, if it fitted")]
    rows.append(("  prefill", show_rate(speed.prefill), ""))
    rows.append(("  decode", show_rate(speed.decode), "at the start of the context"))
    if plan.speed and not plan.placement:
        rows.append(("", show_rate(plan.speed.decode_at_context), "at its end"))
    return rows


def forecast_rows(plan: "Plan") -> list[Row]:
    def row(name: str, phase: "Phase") -> Row:
        shares = (f"{share:.0%} {CAUSES[cause]}" for cause, share in phase.shares.items() if share >= LEAST_SHOWN)
        return f"  {name}", show_rate(phase.tokens_per_second), ", ".join(shares)

    if (forecast := plan.forecast) is None:
        return []
    cached = f" after {forecast.depth:,} tokens" * bool(forecast.depth)
    return [
        ("forecast", "", f"tokens/s{cached}, and where the time goes"),
        row(f"prefill of {forecast.prefill.tokens:,}", forecast.prefill),
        row("decode" + f" of {forecast.sequences:,}" * (forecast.sequences > 1), forecast.decode),
    ]


def placement_rows(plan: "Plan") -> list[Row]:
    from vyrec.driver.placement.residency import show_layers

    if (placed := plan.placement) is None:
        return []
    rows = [("placement", "", f"with a context of {placed.context:,}")]
    for rank, residency in enumerate(placed.shares):
        name = f"  rank {rank}" if len(placed.shares) > 1 else "  held" if plan.device == "cpu" else "  on the GPU"
        rows.append(
            (name, show_bytes(residency.device_bytes), f"{show_layers(residency.layers)}, without the KV cache")
        )
        sizes = {"    on the CPU": residency.host_bytes, "    mapped": residency.mapped_bytes}
        parts = [(name, show_bytes(size)) for name, size in sizes.items() if size]
        rows += [(*part, remark) for part, remark in zip(parts, residency.remarks(), strict=True)]
    if disk := placed.disk_bytes_per_token:
        rows.append(("  disk a token", show_bytes(disk), "if the experts are chosen evenly"))
    return rows


def show_count(count: int) -> str:
    for unit, worth in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= worth:
            return f"{count / worth:.4g} {unit}"
    return str(count)


def show_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
