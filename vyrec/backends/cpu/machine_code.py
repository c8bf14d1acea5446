"""LLVM IR text to object code and assembly."""

import re

from llvmlite import binding

from vyrec.backends.cpu.llvm_targets import triple
from vyrec.backends.llvm.tidying import tidied
from vyrec.errors import CompileError
from vyrec.targets import Cpu


def prepared(text: str, cpu: Cpu) -> tuple[binding.TargetMachine, binding.ModuleRef]:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    if re.search(r' asm sideeffect "\w', text):
        # llvmlite has only this machine's assembler, and LLVM would abort the process without one.
        if not binding.get_process_triple().startswith(cpu.architecture):
            raise CompileError(f"a library for {cpu.architecture} cannot be made here. Make it on such a machine.")
        binding.initialize_native_asmparser()
    features = ",".join(f"+{feature}" for feature in sorted(cpu.features))
    target = binding.Target.from_triple(triple(cpu))
    machine = target.create_target_machine(features=features, opt=2, reloc="pic", codemodel="small")
    return machine, tidied(text, machine)


def object_code(text: str, cpu: Cpu) -> bytes:
    machine, module = prepared(text, cpu)
    return machine.emit_object(module)


def assembly(text: str, cpu: Cpu) -> str:
    machine, module = prepared(text, cpu)
    return machine.emit_assembly(module)
