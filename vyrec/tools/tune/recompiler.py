"""Compiles one model again and again with other schedules, and repeats as little of the work as it can."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from vyrec.backends.translator import translator_for
from vyrec.dialects import exec
from vyrec.dialects.module import host_of, symbols, without_host
from vyrec.dialects.shortcuts import clone_of
from vyrec.dialects.text import new_context
from vyrec.driver.compiler import build_module, compile_module
from vyrec.driver.compiler.manifest.programs import build_manifest
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import Compilable
from vyrec.errors import CompileError
from vyrec.passes.backend import Hook
from vyrec.passes.insertion import ExtraPass
from vyrec.passes.pipeline import HOOKED
from vyrec.passes.runner import run_pass
from vyrec.passes.spaces import Settings, Tunable
from vyrec.passes.target import target_of
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.garbage import without_collection

Choices = Mapping[str, Settings]
"""By `Tunable.key`. Other kernels keep their default schedules."""
Version = tuple[str, str, exec.Schedule | None]
"""Of a kernel: its target, its name and its schedule."""


class Compiled(NamedTuple):
    choices: Choices
    """Without those that the compiler refused."""
    artifact: Artifact


class Recompiler:
    @without_collection()
    def __init__(self, source: Compilable, options: Options) -> None:
        self._source, self._options, self.tunables = source, options, list[Tunable]()
        self._toolchain = toolchain = Toolchain(options, tuned=self.tunables.append)
        self._module = build_module(source, toolchain)
        toolchain.lower(self._module, "exec")
        parts = filter(None, (self._module, host_of(self._module)))
        self._defaults = {version for part in parts for version in versions_in(part).values()}
        self._functions, self._binaries = dict[Version | None, Operation](), dict[Version, bytes]()
        """Of the first, only the defaults are kept: they are large, and candidates seldom come again."""
        self._passes = [*toolchain.plan["loop"], *toolchain.plan["vec"]]
        steps = [*toolchain.plan["exec"], *self._passes]
        later = steps[[step.name for step in steps].index("choose-schedule") :]
        self._is_plain = not any(isinstance(step, ExtraPass) and step.plugin for step in later)
        """Otherwise a pass may change a kernel by what it sees of others."""

    @without_collection()
    def compile(self, choices: Choices, in_full: bool = False) -> Compiled:
        """`in_full` compiles as a later load will, with all its checks."""
        while True:
            try:
                build = self._changes if self._is_plain and not in_full else self._whole
                return Compiled(choices, build(choices))
            except CompileError as error:
                named = set(re.findall(r"@(\w+)", str(error)))
                if not (blamed := choices.keys() & {each.key for each in self.tunables if named & each.names}):
                    raise
                choices = {key: settings for key, settings in choices.items() if key not in blamed}

    def _whole(self, choices: Choices) -> Artifact:
        toolchain = Toolchain(self._options, tuned=lambda tunable: tunable.apply(choices.get(tunable.key, {})))
        return compile_module(build_module(self._source, toolchain), toolchain)

    def _changes(self, choices: Choices) -> Artifact:
        for tunable in self.tunables:
            tunable.apply(choices.get(tunable.key, {}))
        with self._toolchain.active():
            with without_host(self._module) as host:
                module, code, binaries = self._part(self._module)
            if host:
                lowered, host_code, _ = self._part(host)
                module.body.block.add_op(lowered)
                code += host_code
            return Artifact(build_manifest(module, binaries), code)

    def _part(self, part: ModuleOp) -> tuple[ModuleOp, bytes, Mapping[str, bytes] | None]:
        """For one target: the lowered module, its code, and the parts of that if the host launches each."""
        target = target_of(part)
        versions = versions_in(part)
        module = self._lowered(part, versions)
        known = {name: self._binaries[version] for name, version in versions.items() if version in self._binaries}
        translated = [op for name, op in symbols(module).items() if name in known]
        for op in translated:
            op.detach()
        translation = translator_for(target).compile(module, self._toolchain.instruments)
        if translation.kernels is None:
            return module, translation.code, None
        module.body.block.add_ops(translated)
        self._binaries |= {versions[name]: code for name, code in translation.kernels.items() if name in versions}
        binaries = known | dict(translation.kernels)
        return module, b"".join(binaries.values()), binaries

    def _lowered(self, part: ModuleOp, versions: Mapping[str, Version]) -> ModuleOp:
        """Until the last hook, passes treat each kernel by itself."""
        module, ctx = ModuleOp([], dict(part.attributes), part.sym_name), new_context()
        block, ops = module.body.block, symbols(part)
        block.add_ops(copy_of(op) for name, op in ops.items() if versions.get(name) not in self._functions)
        last = next(number for number, step in enumerate(self._passes) if step.name in HOOKED[Hook.LAST])
        for step in self._passes[:last]:
            run_pass(step, ctx, module)
        fresh = {name: block.detach_op(op) for name, op in symbols(module).items()}
        self._functions |= {versions[name]: op for name, op in fresh.items() if versions.get(name) in self._defaults}
        block.add_ops(
            copy_of(self._functions[each]) if (each := versions.get(name)) in self._functions else fresh[name]
            for name in ops
        )
        for step in self._passes[last:]:
            run_pass(step, ctx, module)
        return module


def versions_in(part: ModuleOp) -> dict[str, Version]:
    target, kernels = str(target_of(part)), (op for op in part.ops if isinstance(op, exec.KernelOp))
    return {op.sym_name.data: (target, op.sym_name.data, op.schedule) for op in kernels}


def copy_of(op: Operation) -> Operation:
    """Several times as fast as xDSL's `clone`."""
    twin = op.clone_without_regions()
    for region, own in zip(op.regions, twin.regions, strict=True):
        own.add_block(clone_of(region.block))
    return twin
