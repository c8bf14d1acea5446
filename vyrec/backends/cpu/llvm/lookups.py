"""`vec.lookup` in LLVM: permutes of registers where the table is small enough, and else loads."""

from collections.abc import Sequence

from vyrec.backends.cpu.llvm.builder import CpuBuilder
from vyrec.backends.cpu.llvm.intrinsics import byte_permute, wide_permute
from vyrec.dialects import alu, vec

MOST_REGISTERS = 32
"""That one table may fill. With more, a load for each index takes less time than the permutes do."""


def listed(values: Sequence[int], width: int) -> str:
    half = 1 << width - 1
    return ", ".join(f"i{width} {(value + half) % (2 * half) - half}" for value in values)


def look_up(f: CpuBuilder, op: vec.LookupOp) -> str:
    table, width, lanes = op.table.data, op.width.data, alu.lanes_of(op.x.type)
    if not lanes:
        return f.let(f"load i32, ptr {f.let(f'getelementptr i32, ptr {in_memory(f, table, 32)}, {f.typed(op.x)}')}")
    count = lanes * 32 // width
    type = f"<{count} x i{width}>"
    parts = f.let(f"bitcast {f.typed(op.x)} to {type}")
    if width == 8:
        repeated = listed([*table, *[0] * (16 - len(table))] * (count // 16), 8)
        found = f.call(type, byte_permute(f.cpu, lanes), (type, f"<{repeated}>"), (type, parts))
    elif (permute := wide_permute(f.cpu, lanes, width)) and len(table) <= MOST_REGISTERS * count:
        found = permuted(f, permute, table, parts, count, width)
    elif width == 16:
        found = loaded_i16(f, table, parts, count)
    else:
        addresses = f.let(f"getelementptr i{width}, ptr {in_memory(f, table, width)}, {type} {parts}")
        operands = (f"<{count} x ptr> align 1", addresses), (f"<{count} x i1>", "splat (i1 true)"), (type, "poison")
        found = f.call(type, f"llvm.masked.gather.v{count}i{width}.v{count}p0", *operands)
    return f.let(f"bitcast {type} {found} to <{lanes} x i32>")


def in_memory(f: CpuBuilder, table: Sequence[int], width: int) -> str:
    definition = f"private constant [{len(table)} x i{width}] [{listed(table, width)}]"
    name = f"@lookup.{len(f.globals)}"
    return f.globals.setdefault(definition, f"{name} = {definition}").partition(" ")[0]


def loaded_i16(f: CpuBuilder, table: Sequence[int], parts: str, count: int) -> str:
    """The indices reach general registers through the stack, four at a time. LLVM would extract each by a shuffle."""
    type, start, found = f"<{count} x i16>", in_memory(f, table, 16), "poison"
    f.allocas.append(f"  {(stack := f.fresh())} = alloca {type}, align 64")
    f.do(f"store volatile {type} {parts}, ptr {stack}")
    for first in range(0, count, 4):
        four = f.let(f"load volatile i64, ptr {f.let(f'getelementptr i16, ptr {stack}, i64 {first}')}")
        for n in range(4):
            index = f.let(f"and i64 {f.let(f'lshr i64 {four}, {16 * n}')}, 65535")
            entry = f.let(f"load i16, ptr {f.let(f'getelementptr i16, ptr {start}, i64 {index}')}")
            found = f.let(f"insertelement {type} {found}, i16 {entry}, i32 {first + n}")
    return found


def permuted(f: CpuBuilder, permute: str, table: Sequence[int], parts: str, count: int, width: int) -> str:
    """One permute reads two registers. The higher bits of an index choose among several."""
    type = f"<{count} x i{width}>"
    if len(table) <= 2 * count:
        padded = [*table, *[0] * 2 * count]
        low, high = ((type, f"<{listed(padded[start : start + count], width)}>") for start in (0, count))
        return f.call(type, permute, low, (type, parts), high)
    half = 1 << (len(table) - 1).bit_length() - 1
    lower, upper = (permuted(f, permute, side, parts, count, width) for side in (table[:half], table[half:]))
    is_lower = f.let(f"icmp eq {type} {f.let(f'and {type} {parts}, splat (i{width} {half})')}, zeroinitializer")
    return f.let(f"select <{count} x i1> {is_lower}, {type} {lower}, {type} {upper}")
