"""From a source or a module through the pipeline to an artifact."""

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.translator import translator_for
from vyrec.dialects.module import LEVELS, setting, without_host
from vyrec.driver.compiler.frontend import build_module
from vyrec.driver.compiler.manifest.programs import build_manifest
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import Compilable
from vyrec.driver.tuned import UNTUNED, Tuned
from vyrec.errors import ConfigError
from vyrec.passes.instruments import Instruments
from vyrec.passes.runner import first_unfinished
from vyrec.passes.target import target_of
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.manifest import Manifest
from vyrec.targets import Target


@without_collection()
def compile_source(
    source: Compilable, options: Options, instruments: Instruments | None = None, tuned: Tuned | None = None
) -> Artifact:
    toolchain = Toolchain(options, instruments or Instruments(), tuned)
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
def compile_manifest(source: Compilable, options: Options) -> Manifest:
    """The manifest without code. The exec level has fixed every size."""
    toolchain = Toolchain(options, tuned=UNTUNED)
    with toolchain.active():
        module = build_module(source, toolchain)
        if first_unfinished(module) <= LEVELS.index("exec"):
            toolchain.lower(module, "exec")
        return build_manifest(module)


def artifact_of(module: ModuleOp, instruments: Instruments) -> Artifact:
    """A GPU's code is followed by that of its host."""
    with without_host(module) as host:
        translation = translator_for(target_of(module)).compile(module, instruments)
    offloaded = artifact_of(host, instruments).code if host else b""
    return Artifact(build_manifest(module, translation.kernels), translation.code + offloaded)


def object_code_of(module: ModuleOp, target: Target, instruments: Instruments) -> bytes:
    return translator_for(target).compile(module, instruments).code
