"""Each function that the host launches becomes a PTX module of its own, which the driver compiles."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from urllib.parse import quote

from llvmlite import binding
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from vyrec.backends.cuda.nvptx.lanes import LaneFunction
from vyrec.backends.cuda.nvptx.rules import RULES
from vyrec.backends.gpu.workgroups import check_launch
from vyrec.backends.llvm.builder import module_text
from vyrec.backends.llvm.code_generation import STAND_IN, generate, generate_all
from vyrec.backends.translator import Translation, Translator, functions_of
from vyrec.dialects import vec
from vyrec.dialects.diagnostics import in_symbol
from vyrec.dialects.module import symbols
from vyrec.dialects.traversal import descendants
from vyrec.errors import CompileError
from vyrec.passes.instruments import Instruments
from vyrec.passes.target import target_of
from vyrec.runtime.abi import entry_name
from vyrec.targets.cuda import HOPPER, OLDEST, CudaGpu

TRIPLE = "nvptx64-nvidia-cuda"
PTX_VERSION, WGMMA_VERSION = 78, 80
"""Those of CUDA 11.8, the first for Hopper, and of 12.0. Newer drivers compile it for newer cards."""


def with_helpers(function: vec.FunctionOp, known: Mapping[str, Operation]) -> list[vec.FunctionOp]:
    found = [function]
    for caller in found:
        for name in dict.fromkeys(op.callee.data for op in descendants(caller, vec.CallOp)):
            if not isinstance(helper := known.get(name), vec.FunctionOp) or helper.role.data != "helper":
                raise CompileError(f"on a GPU, only a helper can be called, and @{name} is none")
            if helper not in found:
                found.append(helper)
    return found


def llvm_text(function: vec.FunctionOp, known: Mapping[str, Operation], gpu: CudaGpu) -> str:
    check_launch(function, gpu)
    globals, helpers = dict[str, str](), with_helpers(function, known)[1:]
    if odd := next((op for op in helpers if not re.fullmatch(r"[A-Za-z]\w*", op.sym_name.data, re.ASCII)), None):
        raise CompileError(f"PTX cannot name @{odd.sym_name.data}. Use letters, digits and underscores.")
    texts = [LaneFunction(helper, gpu, RULES, globals).text(helper.sym_name.data) for helper in helpers]
    texts.append(LaneFunction(function, gpu, RULES, globals).text(STAND_IN))
    return module_text(TRIPLE, texts, globals)


def launched(module: ModuleOp) -> list[vec.FunctionOp]:
    return [op for op in functions_of(module, "PTX") if op.role.data != "helper"]


def llvm_texts(module: ModuleOp, gpu: CudaGpu) -> Iterator[tuple[str, str]]:
    """A persistent kernel comes first, as it takes LLVM the longest."""
    known = symbols(module)
    for function in sorted(launched(module), key=lambda function: not function.kernels.data):
        with in_symbol(function.sym_name.data):
            text = llvm_text(function, known, gpu)
        yield function.sym_name.data, text


def translate(module: ModuleOp) -> dict[str, str]:
    gpu = target_of(module)
    assert isinstance(gpu, CudaGpu)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    architecture = f"sm_{HOPPER if gpu.sm >= HOPPER else OLDEST}{'a' * gpu.has_warpgroup_mma}"
    version = WGMMA_VERSION if gpu.has_warpgroup_mma else PTX_VERSION
    machine = partial(binding.Target.from_triple(TRIPLE).create_target_machine, architecture, f"+ptx{version}", opt=1)
    texts = generate_all(llvm_texts(module, gpu), lambda text: generate(text, machine(), as_object=False))
    names = [op.sym_name.data for op in launched(module)]
    return {name: texts[name].decode().replace(STAND_IN, entry_name(name)) for name in names}


def as_files(texts: Mapping[str, str]) -> dict[str, str]:
    """A name in edited IR may hold any character, a slash or a newline too."""
    return {f"{quote(name, safe='')}.ptx": text for name, text in texts.items()}


class CudaTranslator(Translator):
    def compile(self, module: ModuleOp, instruments: Instruments) -> Translation:
        with instruments.timing("PTX"):
            texts = translate(module)
        instruments.dump("kernels.ptx", "\n".join(texts.values()))
        modules = {name: text.encode() for name, text in texts.items()}
        return Translation(b"".join(modules.values()), modules)

    def emit(self, module: ModuleOp, stage: str) -> dict[str, str]:
        return as_files(translate(module))
