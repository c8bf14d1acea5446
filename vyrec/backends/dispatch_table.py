"""A program as rows of dispatches, which a CPU's workers walk and a GPU's host launches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

from xdsl.ir import Attribute, BlockArgument, SSAValue

from vyrec.dialects import exec, vec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.diagnostics import in_symbol
from vyrec.errors import CompileError


@dataclass(frozen=True)
class Address:
    region: Literal["arena", "weights", "cache", "arguments"]
    start: int
    """Where the whole buffer begins in its region, or its number among the arguments."""
    offset: int
    """Of the view, in that buffer."""
    size: int
    """Of that buffer in the arena, where buffers share memory; elsewhere 0."""


@dataclass(frozen=True)
class Row:
    op: exec.DispatchOp
    barriers: int
    """How many stand before it. Rows with the same count may run at the same time."""
    buffers: tuple[Address, ...]


def rows_of(program: exec.ProgramOp, kernels: Mapping[str, vec.FunctionOp], scalars: int = 0) -> Iterator[Row]:
    """A kernel takes its buffers, its sizes and so many more `scalars`."""
    barriers, sizes = 0, cache(lambda type: type.data.held(program.largest))
    for op in program.body.block.ops:
        barriers += isinstance(op, exec.BarrierOp)
        if not isinstance(op, exec.DispatchOp):
            continue
        with in_symbol(program.sym_name.data):
            if op.host_rows.data:
                check_host_call(op, program)
            else:
                check_dispatch(op, program, kernels.get(op.callee.data), scalars)
            row = Row(op, barriers, tuple(address_of(buffer, sizes) for buffer in op.operands))
        yield row


def check_host_call(op: exec.DispatchOp, program: exec.ProgramOp) -> None:
    size = str(layout_of(op.operands[-1]).shape[0])
    if min([program.largest[size], *(most for name, _, most in op.when.data if name == size)]) > op.host_rows.data:
        raise CompileError(f"@{op.callee.data} may get more than its host_rows. Narrow `when`.")


def check_dispatch(op: exec.DispatchOp, program: exec.ProgramOp, kernel: vec.FunctionOp | None, scalars: int) -> None:
    if kernel is None or len(kernel.body.block.args) != len(op.operands) + len(kernel.sizes.data) + scalars:
        raise CompileError(f"no kernel @{op.callee.data} takes {len(op.operands)} buffers")
    sizes = {*kernel.sizes.data, *(size for size, _, _ in op.when.data)}
    if unknown := sizes - program.largest.keys():
        raise CompileError(f"@{op.callee.data} needs the size '{min(unknown)}', which is not in `bounds`")


def address_of(buffer: SSAValue, size_of: Callable[[Attribute], int]) -> Address:
    root, offset = exec.root_of(buffer)
    if isinstance(root, BlockArgument):
        return Address("arguments", root.index, offset, 0)
    if not isinstance(root.owner, exec.MemoryOp) or root.owner.offset is None:
        raise CompileError("a buffer has no offset; run plan-memory first")
    region = region_of(root.owner)
    return Address(region, offset_of(root.owner), offset, size_of(root.type) if region == "arena" else 0)


def region_of(memory: exec.MemoryOp) -> Literal["arena", "weights", "cache"]:
    return "cache" if isinstance(memory, exec.CacheOp) else "arena" if exec.is_scratch(memory) else "weights"


def offset_of(op: exec.MemoryOp) -> int:
    if op.offset is None or op.offset.data < 0:
        raise CompileError(f"An {op.name} has no place in memory. Give it an offset from 0 up.")
    return op.offset.data
