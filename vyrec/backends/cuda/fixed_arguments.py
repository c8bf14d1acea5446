"""The arguments of a kernel that no dispatch writes, which a task may read before it waits for its inputs."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.dialects import exec, vec
from vyrec.dialects.exec.sizes import dispatches_of
from vyrec.dialects.module import symbols
from vyrec.dialects.shortcuts import operands_of
from vyrec.dialects.traversal import children


def is_fixed(buffer: SSAValue, program: exec.ProgramOp) -> bool:
    """Whether no dispatch writes it."""
    root = exec.root_of(buffer)[0]
    is_held = isinstance(root.owner, exec.WeightOp | exec.ConstantOp) and not exec.is_scratch(root.owner)
    return is_held or root in program.body.block.args[: len(program.inputs.data)]


def fixed_arguments(module: ModuleOp) -> dict[str, set[int]]:
    """For each kernel, the numbers of the buffers that are fixed in all of its dispatches."""
    fixed: dict[str, set[int]] = {}
    for program in children(module, exec.ProgramOp):
        for op in dispatches_of(program):
            own = {number for number, buffer in enumerate(operands_of(op)) if is_fixed(buffer, program)}
            fixed[op.callee.data] = fixed.get(op.callee.data, own) & own
    return fixed


def dispatched_functions(module: ModuleOp) -> Iterator[tuple[vec.FunctionOp, set[SSAValue]]]:
    """Each with its fixed arguments."""
    known = symbols(module)
    for name, numbers in fixed_arguments(module).items():
        if isinstance(function := known.get(name), vec.FunctionOp):
            yield function, {function.body.block.args[number] for number in numbers}
