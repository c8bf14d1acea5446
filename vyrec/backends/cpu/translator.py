"""A module becomes one object file, which holds its dispatch tables too."""

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu import llvm, machine_code
from vyrec.backends.translator import Translation, Translator
from vyrec.passes.instruments import Instruments


class CpuTranslator(Translator):
    def compile(self, module: ModuleOp, instruments: Instruments) -> Translation:
        with instruments.timing("LLVM"):
            code = machine_code.object_code(module)
        if instruments.folder:
            instruments.dump("llvm.ll", llvm.translate(module))
            instruments.dump("asm.s", machine_code.assembly(module))
        return Translation(code)

    def emit(self, module: ModuleOp, stage: str) -> dict[str, str]:
        return {"module.ll": llvm.translate(module)} if stage == "llvm" else {"module.s": machine_code.assembly(module)}
