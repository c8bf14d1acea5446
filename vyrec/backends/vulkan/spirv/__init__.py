"""`vec` to SPIR-V text: a module for each kernel."""

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.translator import functions_of
from vyrec.backends.vulkan.spirv.rules import translate_kernel
from vyrec.errors import CompileError
from vyrec.passes.target import target_of
from vyrec.targets import Gpu


def translate(module: ModuleOp) -> dict[str, str]:
    gpu = target_of(module)
    if not isinstance(gpu, Gpu):
        raise CompileError(f"the module was lowered for {gpu}, and SPIR-V is for GPUs. Emit llvm instead.")
    return {op.sym_name.data: translate_kernel(op, gpu) for op in functions_of(module, "SPIR-V")}
