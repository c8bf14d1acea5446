"""A module becomes one object file, which holds its dispatch tables too."""

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu import llvm, machine_code
from vyrec.backends.translator import Translation, Translator
from vyrec.passes.instruments import Instruments


class CpuTranslator(Translator):
    def compile(self, module: ModuleOp, instruments: Instruments) -> Translation:
        with instruments.timing("LLVM"):
            text, cpu = llvm.translate(module), llvm.cpu_of(module)
            code = machine_code.object_code(text, cpu)
        if instruments.folder:
            instruments.dump("llvm.ll", text)
            instruments.dump("asm.s", machine_code.assembly(text, cpu))
        return Translation(code)

    def emit(self, module: ModuleOp, stage: str) -> dict[str, str]:
        text = llvm.translate(module)
        return (
            {"module.ll": text} if stage == "llvm" else {"module.s": machine_code.assembly(text, llvm.cpu_of(module))}
        )
