"""`vec` to object code and assembly, through LLVM."""

import re
from functools import partial

from llvmlite import binding
from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu.linking import link
from vyrec.backends.cpu.llvm import cpu_of, translate, translate_apart
from vyrec.backends.cpu.llvm.intrinsics import triple
from vyrec.backends.llvm.code_generation import generate, generate_all
from vyrec.dialects import vec
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError
from vyrec.targets import Cpu


def machine_for(text: str, cpu: Cpu) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    if re.search(r' asm sideeffect "\w', text):
        # llvmlite has only this machine's assembler, and LLVM would abort the process without one.
        if not binding.get_process_triple().startswith(cpu.architecture):
            raise CompileError(f"a library for {cpu.architecture} cannot be made here. Make it on such a machine.")
        binding.initialize_native_asmparser()
    features = ",".join(f"+{feature}" for feature in sorted(cpu.features))
    target = binding.Target.from_triple(triple(cpu))
    return target.create_target_machine(features=features, opt=2, reloc="pic", codemodel="small")


def function_code(text: str, cpu: Cpu) -> bytes:
    return generate(text, machine_for(text, cpu), as_object=True)


def object_code(module: ModuleOp) -> bytes:
    """LLVM inlines nothing, so functions that are compiled apart get the instructions that `assembly` shows."""
    objects = generate_all(translate_apart(module), partial(function_code, cpu=cpu_of(module)))
    return link(
        objects, exported={op.sym_name.data for op in children(module, vec.FunctionOp) if op.role.data == "entry"}
    )


def assembly(module: ModuleOp) -> str:
    text = translate(module)
    return generate(text, machine_for(text, cpu_of(module)), as_object=False).decode()
