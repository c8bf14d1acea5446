"""LLVM IR text to object code and assembly."""

from llvmlite import binding

from vyrec.backends.cpu.llvm_targets import triple
from vyrec.errors import CompileError
from vyrec.targets import Cpu


def prepared(text: str, cpu: Cpu) -> tuple[binding.TargetMachine, binding.ModuleRef]:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    if " asm sideeffect " in text:
        # llvmlite has only this machine's assembler, and LLVM would abort the process without one.
        if not binding.get_process_triple().startswith(cpu.architecture):
            raise CompileError(f"a library for {cpu.architecture} cannot be made here. Make it on such a machine.")
        binding.initialize_native_asmparser()
    features = ",".join(f"+{feature}" for feature in sorted(cpu.features))
    target = binding.Target.from_triple(triple(cpu))
    machine = target.create_target_machine(features=features, opt=2, reloc="pic", codemodel="small")
    try:
        module = binding.parse_assembly(text, binding.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM refuses the translated module: {error}") from None
    # The IR is already vectorised and unrolled. The full pipeline takes several times as long and gains nothing.
    passes = binding.create_new_module_pass_manager()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return machine, module


def object_code(text: str, cpu: Cpu) -> bytes:
    machine, module = prepared(text, cpu)
    return machine.emit_object(module)


def assembly(text: str, cpu: Cpu) -> str:
    machine, module = prepared(text, cpu)
    return machine.emit_assembly(module)
