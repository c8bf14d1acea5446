"""The per-layer programs and the router, each to inspect, edit, compile and call."""

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import nn
from vyrec.dialects.text import verify
from vyrec.driver.compiler import apply_options, compile_module
from vyrec.driver.compiler.manifest.programs import describe_buffers
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.loading.artifacts import DEFAULTS
from vyrec.driver.loading.load import PathName
from vyrec.driver.options import Options
from vyrec.driver.targets import device_for
from vyrec.errors import CompileError, ConfigError
from vyrec.models import Ds4FlashConfig, per_layer_programs, router_program
from vyrec.runtime.manifest import ARRAY_FORMATS, Buffer
from vyrec.runtime.program import CompiledProgram
from vyrec.targets import Gpu


@dataclass
class Program:
    module: ModuleOp
    """IR of the `nn` level with one program. It is all that there is: edits show in everything else."""

    @property
    def name(self) -> str:
        return self._op.sym_name.data

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """Inputs, then outputs."""
        block = self._op.body.block
        outputs = block.last_op.operands if block.last_op else ()
        return describe_buffers(self._op, [nn.tensor_of(value) for value in (*block.args, *outputs)])

    @property
    def workgroup_size(self) -> tuple[int, int, int]:
        """On a GPU, where each task of a kernel is one subgroup. A CPU has no workgroups."""
        return (Gpu().lanes, 1, 1)

    def compile(
        self,
        target: str | None = None,
        *,
        device: int | str | None = None,
        threads: int | None = None,
        plugins: PathName | Iterable[PathName] = (),
        passes: str | Iterable[str] = (),
        disable_passes: str | Iterable[str] = (),
    ) -> CompiledProgram:
        """Compile a copy of the module, with float32 arithmetic. The options are those of `vyrec.load`."""
        options = Options.checked(
            target=target,
            device=device,
            precision="exact",
            threads=threads,
            plugins=plugins,
            passes=passes,
            disable_passes=disable_passes,
        )
        options = options.over(DEFAULTS)
        runner = device_for(options)
        module = self.module.clone()
        verify(module, self.name)
        apply_options(module, options)
        artifact = compile_module(module, Toolchain(options))
        entry = artifact.manifest.programs[self.name]
        if entry.weights or entry.page_bytes or any(buffer.format not in ARRAY_FORMATS for buffer in entry.buffers):
            raise CompileError(
                f"{self.name} has weights, a KV cache or a quantised buffer, so it cannot be called with arrays. "
                "Pass each as a plain input, or run a whole model with vyrec.load."
            )
        return CompiledProgram(entry, runner.load(artifact, self.name))

    @property
    def _op(self) -> nn.ProgramOp:
        programs = [op for op in self.module.ops if isinstance(op, nn.ProgramOp)]
        if len(programs) != 1:
            raise CompileError(f"A Program's module has {len(programs)} nn.program ops. Keep exactly one.")
        return programs[0]


def build_forward_graph(config: Ds4FlashConfig) -> list[Program]:
    """embed, mla_prefill, mla_decode, moe_layer, shared_expert, rms_norm and lm_head."""
    return [Program(ModuleOp([op])) for op in per_layer_programs(checked(config))]


def build_router(config: Ds4FlashConfig) -> Program:
    """softmax_top_k"""
    return Program(ModuleOp([router_program(checked(config))]))


def checked(config: Ds4FlashConfig) -> Ds4FlashConfig:
    if not isinstance(config, Ds4FlashConfig):
        raise ConfigError(f"The config is {config!r:.60}. Give a vyrec.Ds4FlashConfig.")
    return config
