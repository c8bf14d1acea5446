"""Reads off a module what a GPU's runtime needs to start kernels. A CPU's code starts its own."""

from collections.abc import Iterator, Mapping

from xdsl.dialects.builtin import IntegerType, ModuleOp
from xdsl.ir import SSAValue

from vyrec.backends.dispatch_table import offset_of, region_of, rows_of
from vyrec.backends.gpu.workgroups import place_locals
from vyrec.dialects import alu, exec, simt, vec
from vyrec.dialects.buffer import layout_of
from vyrec.errors import CompileError
from vyrec.passes.exec.predicates import is_small_batch
from vyrec.runtime.abi import EXPANDED_PAGES
from vyrec.runtime.manifest import Allocation, Condition, Kernel, Launch, Operand
from vyrec.runtime.size_expressions import OPERATORS, SizeExpression


def functions_of(module: ModuleOp) -> dict[str, vec.FunctionOp]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, vec.FunctionOp)}


def describe_kernels(module: ModuleOp, binaries: Mapping[str, bytes]) -> dict[str, Kernel]:
    """The artifact's code is `binaries`, one after another."""
    functions, kernels, offset = functions_of(module), {}, 0
    for name, binary in binaries.items():
        function = functions[name]
        returned = function.body.block.last_op
        assert isinstance(returned, vec.ReturnOp)
        kernels[name] = Kernel(
            sizes=function.sizes.data,
            tasks=expression_of(returned.value, function),
            code_offset=offset,
            code_bytes=len(binary),
            subgroups=function.subgroups.data,
            shared=place_locals(function)[1],
            awaits_inputs=simt.awaits_inputs(function),
            early_inputs=tuple(sorted(simt.early_inputs(function))),
            runs=function.kernels.data,
        )
        offset += len(binary)
    return kernels


def expression_of(value: SSAValue, function: vec.FunctionOp) -> SizeExpression:
    sizes = dict[SSAValue, str](zip(reversed(function.body.block.args), reversed(function.sizes.data), strict=False))
    match op := value.owner:
        case _ if value in sizes:
            return (sizes[value],)
        case alu.ConstantOp() if isinstance(value.type, IntegerType):
            return (int(op.value.data),)
        case alu.ConvertOp() if isinstance(op.x.type, IntegerType) and op.x.type.bitwidth >= 32:
            return expression_of(op.x, function)
        case alu.AluOp():
            name = f"{op.name} {op.predicate.data}" if isinstance(op, alu.CompareOp) else op.name
            if name in OPERATORS:
                return (*(term for operand in op.operands for term in expression_of(operand, function)), name)
    raise CompileError(
        f"@{function.sym_name.data}: the host must count a GPU's tasks. "
        "Return integer arithmetic on the kernel's sizes and constants alone."
    )


def describe_launches(program: exec.ProgramOp, functions: Mapping[str, vec.FunctionOp]) -> Iterator[Launch]:
    for row in rows_of(program, functions):
        yield Launch(
            kernel=row.op.callee.data,
            phase=row.barriers,
            operands=tuple(Operand(at.region, at.start, at.offset, at.size) for at in row.buffers),
            condition=condition_of(row.op),
            on_host=bool(row.op.host_rows.data),
            written=len(row.op.writes),
        )


def condition_of(op: exec.DispatchOp) -> Condition:
    return Condition(op.when.data)


def describe_scratch(program: exec.ProgramOp) -> tuple[Allocation, ...]:
    """Each distinct span of the arena, named after the first kernel that uses it."""
    allocations: dict[tuple[int, int], Allocation] = {}
    for op in (op for op in program.body.block.ops if isinstance(op, exec.DispatchOp)):
        for buffer in op.operands:
            if isinstance(alloc := exec.root_of(buffer)[0].owner, exec.MemoryOp) and region_of(alloc) == "arena":
                place = offset_of(alloc), layout_of(alloc.result).size(program.largest)
                rows = layout_of(alloc.result).shape[0]
                is_fixed = rows == EXPANDED_PAGES or isinstance(rows, int) and not is_small_batch(op.when)
                allocations.setdefault(place, Allocation(f"The result of {op.callee.data}", *place, is_fixed))
    return tuple(allocations.values())
