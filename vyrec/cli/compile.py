"""`vyrec compile`"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vyrec.cli.options import source_and_options, with_instruments
from vyrec.driver.options import Options
from vyrec.errors import ArtifactError
from vyrec.runtime.machine import show_bytes

if TYPE_CHECKING:
    from vyrec.passes.instruments import Instruments
    from vyrec.runtime.artifact import Artifact

STAGES = ("nn", "exec", "loop", "vec", "llvm", "asm", "spirv", "dot")


@click.command("compile")
@source_and_options
@click.option("-o", "--output", type=Path, metavar="DIR", help="The artifact's folder. Default: <source>.vyrec.")
@click.option("--emit", "stage", type=click.Choice(STAGES), help="Print this stage, and write no artifact.")
@with_instruments
def compile_(source: str, options: Options, output: Path | None, stage: str | None, instruments: "Instruments") -> None:
    """Compile SOURCE to an artifact, or print a stage of it.

    SOURCE needs no weights, and may also be IR text of any level.
    """
    if stage and output:
        raise click.UsageError("--emit prints on standard output. Redirect it with > FILE in place of -o.")
    if stage:
        print_stage(source, options, stage, instruments)
    else:
        write(source, options, output, instruments)


def print_stage(name: str, options: Options, stage: str, instruments: "Instruments") -> None:
    from vyrec.driver.compiler import emit
    from vyrec.driver.sources import ArtifactSource, open_source

    source, options = open_source(name, options, download=False)
    if isinstance(source, ArtifactSource):
        raise ArtifactError(f"{source.name} holds only machine code. Give --emit the source that it came from.")
    click.echo(emit(source, options, stage, instruments).rstrip("\n"))


def write(name: str, options: Options, folder: Path | None, instruments: "Instruments") -> None:
    started = time.perf_counter()
    from vyrec.driver.artifacts import artifact_for
    from vyrec.driver.sources import default_artifact_name, open_source
    from vyrec.driver.targets import gpu_for
    from vyrec.runtime.artifact import check_destination, write_artifact

    source, options = open_source(name, options, download=False)
    folder = folder or default_artifact_name(name)
    check_destination(folder)
    artifact = artifact_for(source, options, reuse=False, progress=True, instruments=instruments)
    write_artifact(artifact, folder)
    click.echo(summary(artifact))
    if options.target == "vulkan" and artifact.manifest.target == str((chosen := gpu_for(options.device))[0]):
        click.echo(f"That is {chosen[1]}.")
    click.echo(f"wrote {folder} in {time.perf_counter() - started:.1f} s")


def summary(artifact: "Artifact") -> str:
    manifest = artifact.manifest
    loaders = manifest.loaders
    programs = [entry for name, entry in manifest.programs.items() if name not in loaders]
    width = max(map(len, ["program", *(entry.name for entry in programs)]))

    def row(name: str, *cells: object) -> str:
        return name.ljust(width) + "".join(f"{cell:>13}" for cell in cells)

    lines = [row("program", "kernels", "dispatches", "weights", "scratch", "cache/token")]
    for entry in programs:
        sizes = (entry.weight_bytes, entry.arena_bytes, entry.page_bytes / entry.page_positions)
        kernels = {dispatch.kernel for dispatch in entry.dispatches}
        lines.append(
            row(entry.name, len(kernels), len(entry.dispatches), *(show_bytes(n) if n else "-" for n in sizes))
        )
    kernels = {dispatch.kernel for entry in manifest.programs.values() for dispatch in entry.dispatches}
    return "\n".join(
        [
            *lines,
            "",
            f"{len(kernels)} distinct kernels in {show_bytes(len(artifact.code))} of code for {manifest.target}",
            f"precision {manifest.precision}, weights {manifest.weights or 'as stored'}",
        ]
    )
