"""From a source through the pipeline to text or to an artifact."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec
from vyrec.dialects.module import LEVELS, configure, setting
from vyrec.dialects.text import parse, show
from vyrec.driver.manifests import build_manifest
from vyrec.driver.options import Options
from vyrec.driver.plugins import Plugin
from vyrec.driver.sources import CheckpointSource, Compilable, IrSource, SizesSource
from vyrec.driver.targets import accepts, target_for
from vyrec.driver.terminal import notify
from vyrec.errors import ConfigError
from vyrec.lowering import llvm, machine_code, spirv
from vyrec.lowering.spirv.assembler import assemble
from vyrec.models import Ds4FlashConfig, build_default_model, build_model
from vyrec.passes.pipeline import Placed, first_unfinished, lower, plan_with
from vyrec.runtime.artifact import Artifact
from vyrec.targets import Cpu, Target, from_text


def compile_source(source: Compilable, options: Options, plugins: Iterable[Plugin]) -> Artifact:
    return compile_module(build_module(source, options), plugins)


@contextmanager
def without_collection() -> Iterator[None]:
    """IR is many small objects that live until the end. Searching them for garbage takes a third of a compile."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collection()
def compile_module(module: ModuleOp, plugins: Iterable[Plugin]) -> Artifact:
    """Lowers `module` in place."""
    target = target_of(module)
    lower(module, extra=placed_passes(plugins, module))
    if isinstance(target, Cpu):
        return Artifact(build_manifest(module), machine_code.object_code(llvm.translate(module), target))
    binaries = {name: assemble(text) for name, text in spirv.translate(module).items()}
    return Artifact(build_manifest(module, binaries), b"".join(binaries.values()))


@without_collection()
def emit(source: Compilable, options: Options, plugins: Iterable[Plugin], stage: str) -> str:
    """The text of a level of IR, or of `llvm`, `asm` or `spirv`."""
    if stage == "spirv" and not (isinstance(source, IrSource) and 'vyrec.target = "vulkan' in source.text):
        options = options.over(Options(target="vulkan"))
    module = build_module(source, options)
    target = target_of(module)
    if stage not in LEVELS and (stage == "spirv") == isinstance(target, Cpu):
        needed = "vulkan" if stage == "spirv" else "cpu"
        raise ConfigError(
            f"--emit {stage} does not apply to the target {options.target or target}. Use --target {needed}."
        )
    lower(module, until=stage if stage in LEVELS else LEVELS[-1], extra=placed_passes(plugins, module))
    if stage in LEVELS:
        return show(module)
    if not isinstance(target, Cpu):
        return "\n".join(f"; kernel {name}\n{text}" for name, text in spirv.translate(module).items())
    text = llvm.translate(module)
    return text if stage == "llvm" else machine_code.assembly(text, target)


def build_module(source: Compilable, options: Options) -> ModuleOp:
    """The source as IR whose attributes carry the options."""
    match source:
        case IrSource():
            module = parse(source.text, source.name)
            if is_lowered(module):
                check_agrees(module, options, source.name)
                options = replace(options, target=None)
        case CheckpointSource():
            graph = build_model(source.checkpoint)
            module = ModuleOp(list(graph.programs))
            configure(module, checkpoint=source.name, context=graph.context)
        case SizesSource():
            graph = build_default_model(checked_sizes(source))
            module = ModuleOp(list(graph.programs))
            configure(module, context=graph.context)
    apply_options(module, options)
    return module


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


def target_of(module: ModuleOp) -> Target:
    return from_text(setting(module, "target"))


def placed_passes(plugins: Iterable[Plugin], module: ModuleOp) -> list[Placed]:
    extra = [Placed(pass_, **placement) for plugin in plugins for pass_, placement in plugin.passes()]
    plan = plan_with(extra)
    for level in LEVELS[: first_unfinished(module)]:
        for step in plan[level]:
            if isinstance(step, Placed):
                notify(f"the pass '{step.name}' does not run: the IR has finished the {level} level (vyrec.stage).")
    return extra
