"""Reads off a module what a GPU's runtime needs to start kernels. A CPU's code starts its own."""

from collections.abc import Iterator, Mapping

from xdsl.dialects.builtin import IntegerType, ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from vyrec.dialects import alu, exec, vec
from vyrec.dialects.buffer import layout_of
from vyrec.errors import CompileError
from vyrec.runtime.formula import OPERATORS, Formula
from vyrec.runtime.manifest import Condition, Kernel, Launch, Operand, Region, Span


def region_of(memory: exec.MemoryOp) -> Region:
    return "cache" if isinstance(memory, exec.CacheOp) else "arena" if exec.is_scratch(memory) else "weights"


def functions_of(module: ModuleOp) -> dict[str, vec.FunctionOp]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, vec.FunctionOp)}


def describe_kernels(module: ModuleOp, binaries: Mapping[str, bytes]) -> dict[str, Kernel]:
    """The artifact's code is `binaries`, one after another."""
    functions, kernels, offset = functions_of(module), {}, 0
    for name, binary in binaries.items():
        function = functions[name]
        returned = function.body.block.last_op
        assert isinstance(returned, vec.ReturnOp)
        tasks = formula_of(returned.value, function)
        kernels[name] = Kernel(sizes=function.sizes.data, tasks=tasks, code_offset=offset, code_bytes=len(binary))
        offset += len(binary)
    return kernels


def formula_of(value: SSAValue, function: vec.FunctionOp) -> Formula:
    sizes = dict[SSAValue, str](zip(reversed(function.body.block.args), reversed(function.sizes.data), strict=False))
    match op := value.owner:
        case _ if value in sizes:
            return (sizes[value],)
        case alu.ConstantOp() if isinstance(value.type, IntegerType):
            return (int(op.value.data),)
        case alu.ConvertOp() if isinstance(op.x.type, IntegerType) and op.x.type.bitwidth >= 32:
            return formula_of(op.x, function)
        case alu.AluOp():
            name = f"{op.name} {op.predicate.data}" if isinstance(op, alu.CompareOp) else op.name
            if name in OPERATORS:
                return (*(term for operand in op.operands for term in formula_of(operand, function)), name)
    raise CompileError(
        f"@{function.sym_name.data}: the host must count a GPU's tasks. "
        "Return integer arithmetic on the kernel's sizes and constants alone."
    )


def describe_launches(program: exec.ProgramOp, functions: Mapping[str, vec.FunctionOp]) -> Iterator[Launch]:
    phase = 0
    for op in program.body.block.ops:
        phase += isinstance(op, exec.BarrierOp)
        if isinstance(op, exec.DispatchOp):
            if on_host := bool(op.host_rows.data):
                check_call(op, program)
            else:
                check_dispatch(op, program, functions.get(op.callee.data))
            operands = tuple(map(describe_operand, op.operands))
            yield Launch(
                kernel=op.callee.data, phase=phase, operands=operands, condition=condition_of(op), on_host=on_host
            )


def check_call(op: exec.DispatchOp, program: exec.ProgramOp) -> None:
    size = str(layout_of(op.writes[0]).shape[0])
    if min([program.largest[size], *(most for name, _, most in op.when.data if name == size)]) > op.host_rows.data:
        raise CompileError(
            f"@{program.sym_name.data}: @{op.callee.data} may get more than its host_rows. Narrow `when`."
        )


def check_dispatch(op: exec.DispatchOp, program: exec.ProgramOp, kernel: vec.FunctionOp | None) -> None:
    place = f"@{program.sym_name.data}"
    if kernel is None or len(kernel.body.block.args) != len(op.operands) + len(kernel.sizes.data):
        raise CompileError(f"{place}: no kernel @{op.callee.data} takes {len(op.operands)} buffers")
    sizes = {*kernel.sizes.data, *(size for size, _, _ in op.when.data)}
    if unknown := sizes - program.largest.keys():
        raise CompileError(f"{place}: @{op.callee.data} needs the size '{min(unknown)}', which is not in `bounds`")


def condition_of(op: exec.DispatchOp) -> Condition:
    return Condition(op.when.data)


def describe_operand(buffer: SSAValue) -> Operand:
    root, offset = exec.root_of(buffer)
    if isinstance(root, BlockArgument):
        return Operand("arguments", root.index, offset)
    assert isinstance(root.owner, exec.MemoryOp)
    return Operand(region_of(root.owner), offset_of(root.owner), offset)


def describe_scratch(program: exec.ProgramOp) -> tuple[Span, ...]:
    """Each distinct span of the arena, named after the first kernel that uses it."""
    spans: dict[tuple[int, int], Span] = {}
    for op in (op for op in program.body.block.ops if isinstance(op, exec.DispatchOp)):
        for buffer in op.operands:
            if exec.is_scratch(alloc := exec.root_of(buffer)[0].owner):
                place = offset_of(alloc), layout_of(alloc.result).size(program.largest)
                spans.setdefault(place, Span(f"The result of {op.callee.data}", *place))
    return tuple(spans.values())


def offset_of(op: exec.MemoryOp) -> int:
    if op.offset is None or op.offset.data < 0:
        raise CompileError(f"An {op.name} has no place in memory. Give it an offset from 0 up.")
    return op.offset.data
