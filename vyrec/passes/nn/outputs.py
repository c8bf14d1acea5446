"""How a pass gives a program another output."""

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.syntax import Items
from vyrec.errors import CompileError


def add_output(program: nn.ProgramOp, name: str, value: SSAValue) -> None:
    """Make `value` an output of `program` too. In a step, its first size must be `tokens` or `outputs`."""
    if name in program.inputs.data + program.outputs.data:
        raise CompileError(f"@{program.sym_name.data} already has a buffer named '{name}'. Choose another name.")
    program.output.operands = (*program.output.operands, value)
    program.outputs = Items((*program.outputs.data, name))
