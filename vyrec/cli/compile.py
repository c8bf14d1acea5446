"""`vyrec compile`"""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from vyrec.cli.debugging import CRASH_REPRODUCER, PRINT_DEBUGINFO, reproduce_crashes
from vyrec.cli.options import source_and_options, user_path, with_instruments
from vyrec.driver.options import Options
from vyrec.errors import ArtifactError
from vyrec.formats.kv_cache import DEFAULT_KV_CACHE
from vyrec.runtime.garbage import until_exit
from vyrec.runtime.machine import show_bytes
from vyrec.targets.table import BACKEND_STAGES, BACKENDS
from vyrec.tools.outputs import check_folder

if TYPE_CHECKING:
    from vyrec.driver.sources.kinds import Compilable
    from vyrec.passes.instruments import Instruments
    from vyrec.runtime.artifact import Artifact

STAGES = ("nn", "exec", "loop", "vec", *BACKEND_STAGES, "dot")
STAGES_OF_KERNELS = tuple(stage for backend in BACKENDS if backend.has_devices for stage in backend.stages)
"""These have a module for each kernel."""
PREFIX = "model"
COLUMNS = ("kernels", "dispatches", "weights", "scratch", "KV cache/token")
STATE_COLUMNS = ("checkpoints/token", "windows and state")
"""For a model with sliding windows or recurrent state."""


@click.command("compile")
@source_and_options
@click.option("-o", "--output", type=user_path, metavar="DIR", help="Default: <source>.vyrec, or <source>-library.")
@click.option("--emit", "stage", type=click.Choice(STAGES), help="Print this stage, and write no artifact.")
@click.option("--library", is_flag=True, help="Write an object file and a C header, in place of an artifact.")
@click.option("--pack-weights", is_flag=True, help="Also write the library's weights, ready to map.")
@click.option("--prefix", metavar="NAME", help=f"Of the library's files, symbols and macros. Default: {PREFIX}.")
@click.option("--verify-each", is_flag=True, help="Verify the IR in full after every pass.")
@PRINT_DEBUGINFO
@CRASH_REPRODUCER
@with_instruments
def compile_(
    source: str,
    options: Options,
    output: Path | None,
    stage: str | None,
    library: bool,
    pack_weights: bool,
    prefix: str | None,
    verify_each: bool,
    print_debuginfo: bool,
    crash_reproducer: Path | None,
    instruments: "Instruments",
) -> None:
    """Compile SOURCE to an artifact or a library for C, or print a stage of it.

    SOURCE needs no weights, and may also be IR text of any level. With -o, `--emit ptx` and `--emit spirv` write
    each kernel's module to a file of its own.
    """
    if stage and output and (library or stage not in STAGES_OF_KERNELS):
        raise click.UsageError(f"--emit {stage} prints on standard output. Redirect it with > FILE in place of -o.")
    if not library and (pack_weights or prefix is not None):
        raise click.UsageError(f"{'--pack-weights' if pack_weights else '--prefix'} is for a library. Add --library.")
    if stage and pack_weights:
        raise click.UsageError("--emit writes no files. Leave out --emit or --pack-weights.")
    if library and (options.memory or options.gpu_memory):
        raise click.UsageError("A library maps its packed weights, and takes no budget. Leave out --memory.")
    if not pack_weights:
        click.get_current_context().with_resource(until_exit())
    instruments.verify_each, instruments.locations = verify_each, print_debuginfo
    reproduce_crashes(instruments, crash_reproducer, options.plugins, user_path(source))
    prefix = PREFIX if prefix is None else prefix
    if library and stage:
        from vyrec.tools.library import emit_library

        click.echo(emit_library(source, options, stage, prefix, instruments).rstrip("\n"))
    elif library:
        write_for_c(source, options, output, prefix, pack_weights, instruments)
    elif stage and output:
        write_kernels(source, options, stage, output, instruments)
    elif stage:
        print_stage(source, options, stage, instruments)
    else:
        write(source, options, output, instruments)


def open_for_emitting(name: str, options: Options) -> tuple["Compilable", Options]:
    from vyrec.driver.loading.fitting import for_artifact
    from vyrec.driver.loading.own_drafter import with_drafter_in_budget
    from vyrec.driver.sources.kinds import ArtifactSource
    from vyrec.driver.sources.opening import open_source

    source, options = with_drafter_in_budget(*open_source(name, options, download=False))
    if isinstance(source, ArtifactSource):
        raise ArtifactError(f"{source.name} holds only machine code. Give --emit the source that it came from.")
    return source, for_artifact(source, options)


def print_stage(name: str, options: Options, stage: str, instruments: "Instruments") -> None:
    from vyrec.driver.compiler import emit
    from vyrec.tools.draw.drawing import draw_source

    source, options = open_for_emitting(name, options)
    text = draw_source(source, options, instruments) if stage == "dot" else emit(source, options, stage, instruments)
    click.echo(text.rstrip("\n"))


def write_kernels(name: str, options: Options, stage: str, folder: Path, instruments: "Instruments") -> None:
    """The folder's other files stay."""
    from vyrec.driver.compiler import emit_files
    from vyrec.runtime.publishing import publish

    def write_text(text: str, file: BinaryIO) -> None:
        file.write(text.encode())

    check_folder(folder, "-o")
    files = emit_files(*open_for_emitting(name, options), stage, instruments)
    publish(folder, {file: partial(write_text, text) for file, text in files.items()}, older=list)
    click.echo(f"wrote {len(files)} modules to {folder}")


def write(name: str, options: Options, folder: Path | None, instruments: "Instruments") -> None:
    started = time.perf_counter()
    from vyrec.driver.loading.artifacts import artifact_for
    from vyrec.driver.loading.fitting import for_artifact
    from vyrec.driver.loading.own_drafter import with_drafter_in_budget
    from vyrec.driver.sources.opening import default_artifact_name, open_source
    from vyrec.driver.targets import backend_to_ask, gpu_for
    from vyrec.runtime.artifact import check_destination, is_artifact, write_artifact

    source, options = open_source(name, options, download=False)
    folder = folder or default_artifact_name(name)
    check_destination(folder)
    check_folder(folder, "-o")
    if instruments.folder and instruments.folder.resolve().is_relative_to(folder.resolve()) and not is_artifact(folder):
        raise click.UsageError(f"A new artifact needs {folder} to itself. Give --dump-ir a folder outside it.")
    source, options = with_drafter_in_budget(source, options)
    artifact = artifact_for(source, for_artifact(source, options), reuse=False, progress=True, instruments=instruments)
    write_artifact(artifact, folder)
    click.echo(summary(artifact))
    if backend := backend_to_ask(options):
        profile, origin = gpu_for(options.device, backend)
        if artifact.manifest.target == str(profile):
            click.echo(f"That is {origin}.")
    click.echo(f"wrote {folder} in {time.perf_counter() - started:.1f} s")


def write_for_c(
    name: str, options: Options, folder: Path | None, prefix: str, pack_weights: bool, instruments: "Instruments"
) -> None:
    started = time.perf_counter()
    from vyrec.driver.sources.opening import default_artifact_name
    from vyrec.tools.library import write_library

    folder = folder or Path(f"{default_artifact_name(name).stem}-library")
    check_folder(folder, "-o")
    interface = write_library(name, options, folder, prefix, instruments, pack_weights=pack_weights)
    weights = "" if pack_weights else ", not written: --pack-weights makes it from a source that has weights"
    click.echo(f"{prefix}.o        {show_bytes((folder / f'{prefix}.o').stat().st_size)} for {interface.cpu}")
    click.echo(f"{prefix}.h        {interface.vocabulary:,} logits a token, a context of {interface.context:,}")
    click.echo(f"{prefix}.weights  {show_bytes(interface.file_bytes)}{weights}")
    click.echo(f"wrote {folder} in {time.perf_counter() - started:.1f} s")


def summary(artifact: "Artifact") -> str:
    from vyrec.driver.placement.residency import Residency
    from vyrec.runtime.budget import checkpoint_pages, window_pages

    manifest = artifact.manifest
    loaders = manifest.loaders
    programs = [entry for name, entry in manifest.programs.items() if name not in loaders]
    width = max(map(len, ["program", *(entry.name for entry in programs)]))

    has_state = any(entry.sliding_caches or entry.state_pages for entry in programs)
    headings = COLUMNS + STATE_COLUMNS * has_state

    def row(name: str, *cells: object) -> str:
        padded = (str(cell).rjust(max(len(heading), 10) + 3) for cell, heading in zip(cells, headings, strict=True))
        return name.ljust(width) + "".join(padded)

    lines = [row("program", *headings)]
    for entry in programs:
        pages = (entry.pages_a_position, *((checkpoint_pages(entry), window_pages(entry)) if has_state else ()))
        sizes = (entry.weight_bytes, entry.arena_bytes, *(count * entry.page_bytes for count in pages))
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
            f"precision {manifest.precision}, weights {manifest.weights or 'as stored'}"
            + ("" if manifest.kv_cache == DEFAULT_KV_CACHE else f", KV cache {manifest.kv_cache}"),
            *(remark for entry in programs for remark in Residency.of(manifest, entry).remarks()),
        ]
    )
