"""The `matrix` dialect on `mma.m16n8k16`, whose register layouts the PTX ISA states.

The instruction computes the transposed product: a `b` is its A, and each eight rows of an `a` are a B. So the
words of an `a` that lie side by side in a row are in neighbouring registers, as a wide load leaves them.
"""

from collections.abc import Iterator
from typing import Any

from xdsl.ir import SSAValue

from vyrec.backends.cuda.nvptx.lanes import SHARED, LaneFunction
from vyrec.backends.llvm.function import Rules
from vyrec.dialects import matrix
from vyrec.errors import CompileError

SUMS, WORDS = "{float, float, float, float}", "{i32, i32, i32, i32}"
ORDER = {"a": (0, 1, 2, 3), "b": (0, 2, 1, 3)}
"""In which the instruction takes the words of `matrix.pack`. A factor is held in that order."""
DESCRIPTOR, UNUSED_STRIDE = 1 << 62 | matrix.SWIZZLE_PERIOD // 16 << 32, 1 << 16
"""Of a matrix for `wgmma`, less its address: a swizzle of 128 bytes, and the distance between groups of 8 rows."""


def parts(f: LaneFunction, type: str, value: str, count: int) -> list[str]:
    return [f.let(f"extractvalue {type} {value}, {number}") for number in range(count)]


def registers(f: LaneFunction, fragment: Any) -> list[str]:
    return parts(f, f.spell(fragment.type), f.names[fragment], 8 if role_of(fragment) == "sum" else 4)


def role_of(fragment: Any) -> str:
    role, *shape = fragment.type.data
    if shape != [16, 16]:
        raise CompileError(f"CUDA's fragments are 16 by 16, not {fragment.type}")
    return role


def lane_bits(f: LaneFunction, *fields: tuple[int, int, int]) -> str:
    """A distance that sums some fields of the lane's number, each given by its shift, its mask and a factor."""
    total = "0"
    for shift, mask, factor in fields:
        field = f.let(f"and i32 {f.let(f'lshr i32 {f.lane}, {shift}')}, {mask}")
        total = f.let(f"add i32 {total}, {f.let(f'mul i32 {field}, {factor}')}")
    return f"i32 {total}"


def sum_places(f: LaneFunction, op: matrix.LoadOp | matrix.StoreOp, transposed: bool) -> Iterator[str]:
    row, column = (4, op.stride.data) if transposed else (op.stride.data, 4)
    own = lane_bits(f, (0, 3, 2 * row), (2, 7, column))
    for number in range(8):
        yield " ".join(f.at(op, own, (number // 4 * 8 + number % 2) * row + number // 2 % 2 * 8 * column))


def swizzled(f: LaneFunction, op: matrix.LoadOp, own: str) -> tuple[str, str]:
    """Whole lines of the constant stay out of the XOR, so that they fold into the instruction."""
    lines, rest = divmod(op.plus.data, 128)
    start = f.let(f"add i32 {f.let(f'add {own}, {f.names[op.offset]}')}, {rest}")
    distance = f.let(f"xor {lane_bits(f, (0, 7, 16))}, {start}")
    return f.moved(op.base, f"i32 {distance}", f"i32 {128 * lines}")


def load(f: LaneFunction, op: matrix.LoadOp) -> str:
    role, stride, type = role_of(op.result), op.stride.data, f.spell(op.result.type)
    if role == "sum":
        return f.joined(type, [f.let(f"load float, {at}, align 4") for at in sum_places(f, op, op.transposed.data)])
    along_depth = op.transposed.data == (role == "b")
    deeper, further = (16, 8 * stride) if along_depth else (8 * stride, 16)
    first, second = (deeper, further) if role == "a" else (further, deeper)
    own = lane_bits(f, (0, 7, stride), (3, 1, first), (4, 1, second))
    address = swizzled(f, op, own) if op.swizzled.data else f.at(op, own)
    if address[0] != SHARED or stride % 16:
        raise CompileError(f"{op.name} needs shared memory, and a stride of whole units of 16 bytes")
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'' if along_depth else '.trans'}.b16.p3"
    return f.joined(type, parts(f, WORDS, f.call(WORDS, name, address), 4))


def store(f: LaneFunction, op: matrix.StoreOp) -> None:
    if role_of(op.value) != "sum":
        raise CompileError(f"on CUDA, {op.name} takes only sums")
    for value, place in zip(registers(f, op.value), sum_places(f, op, transposed=False), strict=True):
        f.do(f"store float {value}, {place}, align 4")


def pack(f: LaneFunction, op: matrix.PackOp) -> str:
    words: list[SSAValue] = [op.words[number] for number in ORDER[role_of(op.result)]]
    return f.joined(f.spell(op.result.type), [f.names[word] for word in words])


def multiply(f: LaneFunction, op: matrix.MulOp) -> str:
    if role_of(op.result) != "sum":
        raise CompileError(f"on CUDA, {op.name} takes only sums")
    pairs = zip(registers(f, op.lhs), registers(f, op.rhs), strict=True)
    return f.joined(f.spell(op.result.type), [f.let(f"fmul float {left}, {right}") for left, right in pairs])


def fma(f: LaneFunction, op: matrix.FmaOp) -> str:
    a, b = (list(map(f.as_f16_pair, registers(f, factor))) for factor in (op.a, op.b))
    sums, results = [("float", value) for value in registers(f, op.addend)], list[str]()
    for half in (0, 1):
        operands = *b, *a[2 * half :][:2], *sums[4 * half :][:4]
        results += parts(f, SUMS, f.call(SUMS, "llvm.nvvm.mma.m16n8k16.row.col.f32.f32", *operands), 4)
    return f.joined(f.spell(op.result.type), results)


def descriptors(f: LaneFunction, op: matrix.GroupFmaOp) -> list[str]:
    """The constants are added last, so that all steps share the rest."""
    space, pointer = f.moved(op.base, f.typed(op.offset))
    if space != SHARED or not f.gpu.has_warpgroup_mma:
        raise CompileError(f"{op.name} needs shared memory, and a target with sm=90 and wgmma")
    address = f.let(f"ptrtoint {space} {pointer} to i32")
    start = f.let(f"and i32 {f.let(f'lshr i32 {address}, 4')}, 16383")
    lows = (f.let(f"add i32 {start}, {UNUSED_STRIDE + (op.plus.data + step) // 16}") for step in op.steps.data)
    return [f.let(f"or i64 {f.let(f'zext i32 {low} to i64')}, {DESCRIPTOR}") for low in lows]


def group_fma(f: LaneFunction, op: matrix.GroupFmaOp) -> None:
    """A pending one still waits for the one before, whose registers are then free."""
    sums, words = ([name for each in group for name in registers(f, each)] for group in (op.addends, op.b))
    starts, each = descriptors(f, op), op.rows // 2

    def listed(first: int, count: int) -> str:
        return "{" + ", ".join(f"${number}" for number in range(first, first + count)) + "}"

    products = (
        f"wgmma.mma_async.sync.aligned.m64n{op.rows}k16.f32.f16.f16 {listed(column * each, each)}, "
        f"{listed(len(sums) + 4 * (column * len(starts) + step), 4)}, ${len(sums) + len(words) + step}, 1, 1, 1, 0"
        for step in range(len(starts))
        for column in range(op.columns)
    )
    ending = "wgmma.commit_group.sync.aligned", f"wgmma.wait_group.sync.aligned {int(op.pending.data)}"
    text = "; ".join(["wgmma.fence.sync.aligned", *products, *ending])
    kinds = [*["=f"] * len(sums), *["r"] * len(words), *["l"] * len(starts), *map(str, range(len(sums))), "~{memory}"]
    arguments = [
        f"{type} {name}" for type, names in (("i32", words), ("i64", starts), ("float", sums)) for name in names
    ]
    type = "{" + ", ".join(["float"] * len(sums)) + "}"
    found = f.let(f'call {type} asm sideeffect "{text};", "{",".join(kinds)}"({", ".join(arguments)}) convergent')
    results = parts(f, type, found, len(sums))
    f.names |= {value: f.joined(f.spell(value.type), results[8 * n :][:8]) for n, value in enumerate(op.sums)}


FRAGMENT_RULES: Rules = {
    matrix.ZeroOp: lambda f, op: "zeroinitializer",
    matrix.PackOp: pack,
    matrix.LoadOp: load,
    matrix.StoreOp: store,
    matrix.MulOp: multiply,
    matrix.FmaOp: fma,
    matrix.GroupFmaOp: group_fma,
}
