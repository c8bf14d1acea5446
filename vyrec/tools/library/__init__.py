"""A model as a library for C: an object file, a header and, on request, a file of weights."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu import llvm, machine_code
from vyrec.backends.cpu.generate_interface import GenerateInterface
from vyrec.backends.cpu.generate_interface.interface import Interface, check_prefix, describe_interface
from vyrec.dialects.text import new_context, show, verify
from vyrec.driver.compiler import build_module, object_code_of
from vyrec.driver.compiler.manifest.programs import build_manifest
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.digests import digest_config
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, Compilable, SizesSource
from vyrec.driver.sources.opening import open_source
from vyrec.driver.sources.weights import check_has_weights, weights_of
from vyrec.driver.terminal import status
from vyrec.errors import ArtifactError, CheckpointError, ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.passes.instruments import Instruments
from vyrec.passes.nn.place_tables import PlaceTables
from vyrec.passes.target import target_of
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import StoredWeights
from vyrec.targets import is_on_device
from vyrec.tools.library.folder import check_destination, publish
from vyrec.tools.library.header import header_of
from vyrec.tools.library.packing import check_not_stale, pack

STAGES = ("vec", "llvm", "asm")
"""Those in which a library differs from an artifact."""
NOTHING_TO_PACK = "has no weights to pack, so it compiles only without --pack-weights"
CPUS_ONLY = "A library runs on a CPU, so the target cannot be a GPU. Use --target cpu, or leave out --library."


@dataclass(frozen=True)
class Library:
    module: ModuleOp
    manifest: Manifest
    interface: Interface


def write_library(
    name: str, options: Options, folder: Path, prefix: str, instruments: Instruments, *, pack_weights: bool
) -> Interface:
    check_prefix(prefix)
    check_destination(folder, prefix, pack_weights)
    source, options = open_for_library(name, options, download=pack_weights)
    if pack_weights:
        check_has_weights(source, NOTHING_TO_PACK)
    with status("compiling"):
        library = lower(source, toolchain := Toolchain(options, instruments), prefix)
        interface = library.interface
        with toolchain.translating():
            code = object_code_of(library.module, interface.cpu, instruments)
    writers = {".o": lambda file: file.write(code), ".h": lambda file: file.write(header_of(interface).encode())}
    if pack_weights:
        weights = weights_of(source, library.manifest, lack=NOTHING_TO_PACK)
        step = step_of(library.manifest)
        writers[".weights"] = partial(pack, library.module, step, interface, weights, options.threads)
    elif isinstance(source, CheckpointSource):
        check_not_stale(folder / f"{prefix}.weights", interface, source.checkpoint)
    publish(folder, prefix, writers)
    return interface


def emit_library(name: str, options: Options, stage: str, prefix: str, instruments: Instruments) -> str:
    check_prefix(prefix)
    if stage not in STAGES:
        raise ConfigError(f"A library has no {stage} stage of its own. Emit {', '.join(STAGES)}, or drop --library.")
    source, options = open_for_library(name, options, download=False)
    library = lower(source, toolchain := Toolchain(options, instruments), prefix)
    if stage == "vec":
        return show(library.module)
    with toolchain.translating():
        return llvm.translate(library.module) if stage == "llvm" else machine_code.assembly(library.module)


def open_for_library(name: str, options: Options, *, download: bool) -> tuple[Compilable, Options]:
    check_target(options)
    source, options = open_source(name, options, download=download)
    check_target(options)  # A config.toml may have chosen it.
    if isinstance(source, ArtifactSource):
        raise ArtifactError(f"{source.name} holds only machine code. Give --library the source that it came from.")
    # Engram's tables go into the library's file of weights, which it maps.
    return source, replace(options, disable_passes=(*options.disable_passes, PlaceTables.name))


def check_target(options: Options) -> None:
    if is_on_device(options.target):
        raise ConfigError(CPUS_ONLY)


@without_collection()
def lower(source: Compilable, toolchain: Toolchain, prefix: str) -> Library:
    module = build_module(source, toolchain)
    if not target_of(module).is_host:
        raise ConfigError(CPUS_ONLY)
    toolchain.instruments.later = (GenerateInterface.name,)
    toolchain.lower(module)
    identity = digest_config(source.checkpoint) if isinstance(source, CheckpointSource) else ""
    with toolchain.active():
        with toolchain.translating():
            manifest = build_manifest(module)
        if any(weight.mapped for weight in step_of(manifest).weights):
            raise ConfigError("A library maps its packed weights, and not the checkpoint. Leave out place-experts.")
        with toolchain.instruments.watching(GenerateInterface.name, module):
            GenerateInterface(prefix, identity).apply(new_context(), module)
        verify(module, "invalid IR in the C interface")
        return Library(module, manifest, describe_interface(module))
