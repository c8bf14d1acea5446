"""From a source through the pipeline to text or to an artifact."""

from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu import llvm, machine_code
from vyrec.backends.vulkan import spirv
from vyrec.backends.vulkan.spirv.assembler import assemble
from vyrec.dialects import exec
from vyrec.dialects.module import LEVELS, configure, setting, without_host
from vyrec.dialects.text import parse, show
from vyrec.driver.manifests import build_manifest
from vyrec.driver.options import Options
from vyrec.driver.sources import CheckpointSource, Compilable, IrSource, SizesSource
from vyrec.driver.targets import accepts, target_for
from vyrec.driver.toolchain import Toolchain
from vyrec.errors import ConfigError
from vyrec.models import Ds4FlashConfig, build_default_model, build_model
from vyrec.passes.instruments import Instruments
from vyrec.passes.runner import first_unfinished
from vyrec.passes.target import target_of
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.manifest import Manifest
from vyrec.targets import Cpu


@without_collection()
def compile_source(source: Compilable, options: Options, instruments: Instruments | None = None) -> Artifact:
    toolchain = Toolchain(options, instruments or Instruments())
    return compile_module(build_module(source, toolchain), toolchain)


@without_collection()
def compile_module(module: ModuleOp, toolchain: Toolchain | None = None) -> Artifact:
    """Lowers `module` in place."""
    toolchain = toolchain or Toolchain()
    toolchain.lower(module)
    if setting(module, "prefix"):
        raise ConfigError("The module has a C interface, so only a C program can run it. Compile it with --library.")
    with toolchain.translating():
        return artifact_of(module, toolchain.instruments)


@without_collection()
def outline(source: Compilable, options: Options) -> Manifest:
    """The manifest without code. The exec level has fixed every size."""
    toolchain = Toolchain(options)
    with toolchain.active():
        module = build_module(source, toolchain)
        if first_unfinished(module) <= LEVELS.index("exec"):
            toolchain.lower(module, "exec")
        return build_manifest(module)


def artifact_of(module: ModuleOp, instruments: Instruments) -> Artifact:
    target = target_of(module)
    if not isinstance(target, Cpu):
        with instruments.timing("SPIR-V"), without_host(module) as host:
            texts = spirv.translate(module)
            binaries = {name: assemble(text) for name, text in texts.items()}
        instruments.dump("kernels.spvasm", joined(texts))
        hosted = artifact_of(host, instruments).code if host else b""
        return Artifact(build_manifest(module, binaries), b"".join([*binaries.values(), hosted]))
    code = object_code_of(module, target, instruments)
    return Artifact(build_manifest(module), code)


def object_code_of(module: ModuleOp, cpu: Cpu, instruments: Instruments) -> bytes:
    with instruments.timing("LLVM"):
        text = llvm.translate(module)
        code = machine_code.object_code(text, cpu)
    if instruments.folder:
        instruments.dump("llvm.ll", text)
        instruments.dump("asm.s", machine_code.assembly(text, cpu))
    return code


def joined(kernels: dict[str, str]) -> str:
    return "\n".join(f"; kernel {name}\n{text}" for name, text in kernels.items())


@without_collection()
def emit(source: Compilable, options: Options, stage: str, instruments: Instruments | None = None) -> str:
    """The text of a level of IR, or of `llvm`, `asm` or `spirv`."""
    toolchain = Toolchain(options, instruments or Instruments())
    module = build_module(source, toolchain)
    if stage == "spirv" and options.target is None and isinstance(target_of(module), Cpu):
        adopt(module, Options(target="vulkan"), source.name)
    target = target_of(module)
    if stage not in LEVELS and (stage == "spirv") == isinstance(target, Cpu):
        needed = "vulkan" if stage == "spirv" else "cpu"
        raise ConfigError(
            f"--emit {stage} does not apply to the target {options.target or target}. Use --target {needed}."
        )
    toolchain.lower(module, stage if stage in LEVELS else LEVELS[-1])
    if stage in LEVELS:
        return show(module)
    with toolchain.translating(), without_host(module):
        if not isinstance(target, Cpu):
            return joined(spirv.translate(module))
        text = llvm.translate(module)
        return text if stage == "llvm" else machine_code.assembly(text, target)


def build_module(source: Compilable, toolchain: Toolchain) -> ModuleOp:
    """The source as IR whose attributes carry the options."""
    if isinstance(source, IrSource):
        toolchain.instruments.spare(Path(source.name))
    with toolchain.active():
        return module_from(source, toolchain.options)


def module_from(source: Compilable, options: Options) -> ModuleOp:
    match source:
        case IrSource():
            module = parse(source.text, source.name)
        case CheckpointSource():
            graph = build_model(source.checkpoint)
            module = ModuleOp(list(graph.programs))
            configure(module, checkpoint=source.name, context=graph.context)
        case SizesSource():
            graph = build_default_model(checked_sizes(source))
            module = ModuleOp(list(graph.programs))
            configure(module, context=graph.context)
    adopt(module, options, source.name)
    return module


def adopt(module: ModuleOp, options: Options, name: str) -> None:
    """Give the module the options. One that is already lowered must agree with them, and keeps its own target."""
    if is_lowered(module):
        check_agrees(module, options, name)
        options = replace(options, target=None)
    apply_options(module, options)


def apply_options(module: ModuleOp, options: Options) -> None:
    configure(
        module,
        target=target_for(options) if options.target else target_of(module),
        precision=options.precision or setting(module, "precision"),
        weights=options.weights,
        context=options.context,
    )


def checked_sizes(source: SizesSource) -> Ds4FlashConfig:
    try:
        return Ds4FlashConfig(**source.sizes)
    except ConfigError as error:
        raise ConfigError(f"{source.name}: {error}") from None


def is_lowered(module: ModuleOp) -> bool:
    """Past the `nn` level, the target, the precision and the weights' format have shaped the IR."""
    return any(isinstance(op, exec.ProgramOp | exec.KernelOp) for op in module.ops)


def check_agrees(module: ModuleOp, options: Options, name: str) -> None:
    target = target_of(module)
    settings = {
        "target": (None if accepts(options, target) else options.target, str(target)),
        "precision": (options.precision, setting(module, "precision")),
        "weights": (options.weights, setting(module, "weights")),
    }
    for option, (asked, fixed) in settings.items():
        if asked and asked != fixed:
            raise ConfigError(
                f"{name} is already lowered for {option} {fixed or 'as stored'}, not {getattr(options, option)}. "
                "Leave the option out, or start from the nn level."
            )
