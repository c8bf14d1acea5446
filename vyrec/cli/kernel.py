"""`vyrec kernel`"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from vyrec.cli.input import piped_ir
from vyrec.cli.options import JSON, source_and_options, user_path
from vyrec.driver.options import LONGEST_CONTEXT, Options
from vyrec.errors import CompileError, ConfigError

if TYPE_CHECKING:
    from vyrec.tools.check.kernel_runs import KernelReport


def read_sizes(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    sizes = {}
    for text in ",".join(texts).split(",") if texts else ():
        name, _, value = text.partition("=")
        if not (value.isdecimal() and len(value) < 10 and 1 <= int(value) <= LONGEST_CONTEXT):
            raise click.BadParameter(f"{text!r} is not a size. Write it as tokens=64, from 1 to {LONGEST_CONTEXT:,}.")
        sizes[name.strip()] = int(value)
    return sizes


@click.command()
@source_and_options
@click.argument("name", required=False)
@click.option("--size", "sizes", multiple=True, callback=read_sizes, metavar="NAME=N", help="As tokens=64. May repeat.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Of the inputs.")
@JSON
def kernel(source: str, options: Options, name: str | None, sizes: dict[str, int], seed: int, as_json: bool) -> None:
    """Run and time the kernel NAME alone, or list the kernels.

    SOURCE is IR text of the exec, loop or vec level, or - for standard input. A kernel that still has its nn op is
    also compared with the reference, and the exit code is 1 if they differ.
    """
    from vyrec.driver.compiler.toolchain import Toolchain
    from vyrec.formats.files import read_text
    from vyrec.tools.check.kernel_runs import module_of, run_kernel
    from vyrec.tools.check.lone_kernel import kernels_of

    cure = "Give the text that `vyrec compile SOURCE --emit exec` prints, or that of loop or vec."
    path = user_path(source)
    if source != "-" and (not path.is_file() or path.suffix.lower() in (".toml", ".json", ".gguf")):
        raise ConfigError(f"{source} is not a file of IR text. {cure}")
    toolchain = Toolchain(options)
    with toolchain.active():
        text = piped_ir() if source == "-" else read_text(path, CompileError)
        if not (kernels := kernels_of(module_of(text, source, options))):
            raise CompileError(f"{source} has no kernel. {cure}")
        if name is None and len(kernels) > 1:
            listed = {name: each.size_names for name, each in kernels.items()}
            lines = (f"{name:{max(map(len, listed))}}  {', '.join(sizes)}".rstrip() for name, sizes in listed.items())
            return click.echo(json.dumps({"kernels": listed}, indent=2) if as_json else "\n".join(lines))
        if (chosen := kernels.get((name or next(iter(kernels))).removeprefix("@"))) is None:
            raise ConfigError(f"{source} has no kernel {name}. Use one of {', '.join(kernels)}.")
        report = run_kernel(chosen, sizes, toolchain, seed)
    click.echo(json.dumps(asdict(report), indent=2) if as_json else summary(report))
    click.get_current_context().exit(0 if report.ok else 1)


def summary(report: "KernelReport") -> str:
    sizes = "".join(f", {name}={size}" for name, size in report.sizes.items())
    device = f"{report.threads} CPU thread{'s' * (report.threads > 1)}" if report.device == "cpu" else report.device
    error = "unbounded" if report.error is None else f"{report.error:.1e}"
    verdict = "ok: it agrees with" if report.ok else "FAILED: it differs from"
    return "\n".join(
        [
            f"@{report.kernel} on {device}{sizes}",
            f"{report.seconds * 1e6:,.1f} µs, the median of {report.runs} runs; "
            f"the best took {report.best_seconds * 1e6:,.1f} µs",
            f"{verdict} the reference. The error is {error}, where {report.tolerance:.0e} is allowed."
            if report.compared
            else "Not compared with the reference: it has no nn op, or is too large.",
        ]
    )
