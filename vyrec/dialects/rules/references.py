"""Dispatches and loaders must name what exists. This is cheap enough to check after every level."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from vyrec.dialects.exec import DispatchOp, KernelOp, ProgramOp, WeightOp
from vyrec.dialects.module import host_of, symbols
from vyrec.dialects.shortcuts import operands_of, type_of


def verify_host_call(call: DispatchOp, program: Operation | None) -> None:
    call.require(isinstance(program, ProgramOp), f"@{call.callee.data} is no program of the module @host")
    assert isinstance(program, ProgramOp)
    fits = program.body.block.arg_types == tuple(map(type_of, operands_of(call)))
    call.require(fits, f"the buffers do not match the arguments of @{call.callee.data}")
    call.require(list(program.largest.values()) == [call.host_rows.data], "host_rows must be the program's one bound")


def verify_references(module: ModuleOp) -> None:
    """One table serves all; each op's verifier would search."""
    known, on_host = symbols(module), symbols(host) if (host := host_of(module)) else {}
    if host:
        verify_references(host)
    takes = {name: kernel.body.block.arg_types for name, kernel in known.items() if isinstance(kernel, KernelOp)}
    for op in (op for program in known.values() if isinstance(program, ProgramOp) for op in program.body.block.ops):
        if isinstance(op, DispatchOp) and op.host_rows.data:
            verify_host_call(op, on_host.get(op.callee.data))
        elif isinstance(op, DispatchOp):
            kernel = known.get(op.callee.data)
            op.require(kernel is not None and not isinstance(kernel, ProgramOp), f"@{op.callee.data} is no kernel")
            if isinstance(kernel, KernelOp):
                fits = takes[op.callee.data] == tuple(map(type_of, operands_of(op)))
                op.require(fits, f"the buffers do not match the arguments of @{op.callee.data}")
        elif isinstance(op, WeightOp) and op.loader is not None:
            op.require(op.loader.data in known, f"the loader @{op.loader.data} does not exist")
