"""From a source to a module whose attributes carry the options."""

import json
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec
from vyrec.dialects.module import configure, setting
from vyrec.dialects.text import parse
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import CheckpointSource, Compilable, IrSource, SizesSource
from vyrec.driver.targets import accepts, target_for
from vyrec.errors import ConfigError
from vyrec.models import Ds4FlashConfig, build_default_model, build_model
from vyrec.passes.target import target_of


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
        case CheckpointSource(drafter=drafter):
            graph = build_model(source.checkpoint, *((drafter.kind, drafter.checkpoint) if drafter else ()))
            module = ModuleOp(list(graph.programs))
            configure(module, checkpoint=source.name, context=graph.context, trained_kv_cache=graph.trained_kv_cache)
        case SizesSource():
            graph = build_default_model(checked_sizes(source))
            module = ModuleOp(list(graph.programs))
            sizes = ", ".join(f"{name} = {json.dumps(value)}" for name, value in sorted(source.sizes.items()))
            configure(module, sizes=f"{{{sizes}}}", context=graph.context)
    adopt(module, options, source.name)
    return module


def adopt(module: ModuleOp, options: Options, name: str) -> None:
    """Give the module the options. One that is already lowered must agree with them, and keeps its own target."""
    if is_lowered(module):
        check_agrees(module, options, name)
        options = replace(options, target=None)
    elif (options.kv_cache or setting(module, "kv_cache")) == "fp4" != setting(module, "trained_kv_cache"):
        raise ConfigError(
            f"{name}: kv_cache is fp4, which is only for DeepSeek V4.1, as that was trained with it. Use q8_0 or auto."
        )
    apply_options(module, options)


def apply_options(module: ModuleOp, options: Options) -> None:
    configure(
        module,
        target=target_for(options) if options.target else target_of(module),
        precision=options.precision or setting(module, "precision"),
        weights=options.weights,
        context=options.context,
    )
    if options.kv_cache and options.kv_cache != setting(module, "kv_cache"):
        configure(module, kv_cache=options.kv_cache)


def checked_sizes(source: SizesSource) -> Ds4FlashConfig:
    try:
        return Ds4FlashConfig(**source.sizes)
    except ConfigError as error:
        raise ConfigError(f"{source.name}: {error}") from None


def is_lowered(module: ModuleOp) -> bool:
    """Past the `nn` level, the target, the precision and the formats have shaped the IR."""
    return any(isinstance(op, exec.ProgramOp | exec.KernelOp) for op in module.ops)


def check_agrees(module: ModuleOp, options: Options, name: str) -> None:
    target = target_of(module)
    settings = {
        "target": (None if accepts(options, target) else options.target, str(target)),
        "precision": (options.precision, setting(module, "precision")),
        "weights": (options.weights, setting(module, "weights")),
        "kv_cache": (options.kv_cache, setting(module, "kv_cache")),
    }
    for option, (asked, fixed) in settings.items():
        if asked and asked != fixed:
            raise ConfigError(
                f"{name} is already lowered for {option} {fixed or 'as stored'}, not {getattr(options, option)}. "
                "Leave the option out, or start from the nn level."
            )
