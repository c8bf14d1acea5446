"""`vec` to LLVM IR text for a CPU, with a vector in a SIMD register."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu.llvm.intrinsics import triple
from vyrec.backends.cpu.llvm.rules import RULES, RULES_APART, CpuFunction
from vyrec.backends.llvm.builder import module_text
from vyrec.backends.llvm.code_generation import STAND_IN
from vyrec.backends.translator import functions_of
from vyrec.errors import CompileError
from vyrec.passes.target import target_of
from vyrec.targets import Cpu


def cpu_of(module: ModuleOp) -> Cpu:
    cpu = target_of(module)
    if not isinstance(cpu, Cpu):
        raise CompileError(f"the module was lowered for {cpu}, and LLVM IR is for CPUs. Emit spirv or ptx instead.")
    return cpu


def translate(module: ModuleOp) -> str:
    cpu, globals = cpu_of(module), dict[str, str]()
    functions = [
        CpuFunction(op, cpu, RULES, globals).text(op.sym_name.data, is_exported=op.role.data == "entry")
        for op in functions_of(module, "LLVM")
    ]
    return module_text(triple(cpu), functions, globals)


def translate_apart(module: ModuleOp) -> Iterator[tuple[str, str]]:
    """Each function's name, and a module that holds only that function."""
    cpu = cpu_of(module)
    for op in functions_of(module, "LLVM"):
        globals = dict[str, str]()
        function = CpuFunction(op, cpu, RULES_APART, globals).text(STAND_IN, is_exported=True)
        yield op.sym_name.data, module_text(triple(cpu), [function], globals)
