"""Loads and stores: through buffer device addresses, or in a workgroup's arrays."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from vyrec.backends.vulkan.spirv.shader import Shader, held_as
from vyrec.dialects import alu, matrix, vec
from vyrec.dialects.alu import size_of
from vyrec.errors import CompileError

TILE_UNIT = 16
"""Vulkan wants the start and the stride of a cooperative matrix aligned to this."""


def unit_type(s: Shader, size: int) -> str:
    return s.scalar("u32", size // 4) if size >= 4 else s.scalar(f"u{8 * size}")


def local(s: Shader, op: vec.LocalOp) -> str:
    unit, count = op.unit.data, -(-op.size.data // op.unit.data)
    if unit not in (4, 8, 16):
        raise CompileError(f"a GPU's shared memory cannot have units of {unit} bytes")
    element = unit_type(s, unit)
    array = s.declare(f"{element[1:]}_array{count}", f"OpTypeArray {element} {s.constant(count)}")
    return s.variable(s.fresh("shared")[1:], "Workgroup", array)


def lane_offset(s: Shader, op: Any, size: int) -> str:
    if getattr(op, "spread", None) is not None:
        return s[op.spread]
    return s.let("OpIMul", s.scalar("u32"), s.built_in("SubgroupLocalInvocationId"), s.constant(size))


def factor_of(value: SSAValue) -> int:
    """A number that is sure to divide the value."""
    match op := value.owner:
        case alu.ConstantOp():
            return int(op.value.data)
        case alu.MulOp():
            return math.prod(map(factor_of, op.operands))
        case alu.AddOp() | vec.SplatOp():
            return math.gcd(*map(factor_of, op.operands))
    return 1


def divided(s: Shader, value: SSAValue, divisor: int) -> str:
    """Divides a sum's factors where it can. After a shift, a driver no longer folds constants into addresses."""
    op, u32 = value.owner, s.scalar("u32")
    if isinstance(op, alu.ConstantOp):
        return s.constant(int(op.value.data) // divisor)
    if isinstance(op, vec.SplatOp):
        return divided(s, op.x, divisor)
    if isinstance(op, alu.AddOp) and factor_of(value) % divisor == 0:
        return s.let("OpIAdd", u32, *(divided(s, term, divisor) for term in op.operands))
    if isinstance(op, alu.MulOp) and factor_of(op.operands[1]) % divisor == 0:
        return s.let("OpIMul", u32, s[op.operands[0]], divided(s, op.operands[1], divisor))
    return s.let("OpUDiv", u32, s[value], s.constant(divisor))


def path_in_array(s: Shader, op: Any, size: int, unit: int, is_vector: bool) -> list[str]:
    """The number of a unit of shared memory, and for a smaller access that of a word in it."""
    u32, spread = s.scalar("u32"), getattr(op, "spread", None)
    units, rest = [s.constant(op.plus.data // unit)], [s.constant(op.plus.data % unit)] if op.plus.data % unit else []
    for part in filter(None, (op.offset, spread)):
        if factor_of(part) % unit == 0:
            units.append(divided(s, part, unit))
        else:
            rest.append(s[part])
    if is_vector and spread is None:
        rest.append(lane_offset(s, op, size))
    add = partial(s.let, "OpIAdd", u32)
    others = reduce(add, rest) if rest else s.constant(0)
    units += [s.let("OpUDiv", u32, others, s.constant(unit))] if rest else []
    path = [reduce(add, reversed(units))]
    if size < unit:
        path.append(s.let("OpUMod", u32, s.let("OpUDiv", u32, others, s.constant(size)), s.constant(unit // size)))
    return path


def locate(s: Shader, op: Any, size: int, is_vector: bool) -> tuple[str, str, str]:
    """The type that an access of `size` bytes a lane moves, its pointer, and its memory operands."""
    u64 = s.scalar("u64")
    if isinstance(owner := op.base.owner, vec.LocalOp):
        unit, type = owner.unit.data, unit_type(s, size)
        if size not in (4, unit) or op.offset.type == i64:
            raise CompileError(f"shared memory in units of {unit} bytes takes only those or words, at i32 offsets")
        path = path_in_array(s, op, size, unit, is_vector)
        return type, s.let("OpAccessChain", s.pointer("Workgroup", type), s[op.base], *path), "NonPrivatePointer"
    apart = lane_offset(s, op, size) if is_vector or getattr(op, "spread", None) else None
    offset = s[op.offset] if op.offset.type == i64 else s.let("OpSConvert", u64, s[op.offset])
    if apart and not (getattr(op, "spread", None) and alu.element_of(op.spread.type) == i64):
        apart = s.let("OpSConvert", u64, apart)
    address = s[op.base] if apart is None else s.let("OpIAdd", u64, s[op.base], apart)
    address = s.let("OpIAdd", u64, address, offset)
    address = s.let("OpIAdd", u64, address, s.constant(op.plus.data, "u64")) if op.plus.data else address
    type = unit_type(s, size)
    return type, s.let("OpConvertUToPtr", s.pointer("PhysicalStorageBuffer", type), address), f"Aligned {size}"


def under_mask(s: Shader, op: vec.LoadOp | vec.StoreOp, access: Callable[[], Any]) -> Any:
    if op.mask is None:
        return access()
    before, inside, after = s.label, s.fresh("masked"), s.fresh("after")
    s.do("OpSelectionMerge", after, "None")
    s.do("OpBranchConditional", s[op.mask], inside, after)
    s.start(inside)
    value = access()
    s.do("OpBranch", after)
    s.start(after)
    if isinstance(op, vec.LoadOp):
        return s.let("OpPhi", s.type(op.result.type), value, inside, s.constant(0, held_as(op.result.type)), before)
    return None


def recast(s: Shader, value: str, old: str, new: str) -> str:
    """The same bits, between the type that memory has and the one that holds the value."""
    if old == new:
        return value
    return s.let("OpBitcast" if "%f32" in (old, new) else "OpUConvert", new, value)


def load(s: Shader, op: vec.LoadOp) -> str:
    def access() -> str:
        type, pointer, operands = locate(s, op, size_of(op.result.type), bool(alu.lanes_of(op.result.type)))
        return recast(s, s.let("OpLoad", type, pointer, operands), type, s.type(op.result.type))

    return under_mask(s, op, access)


def store(s: Shader, op: vec.StoreOp) -> None:
    def access() -> None:
        type, pointer, operands = locate(s, op, size_of(op.value.type), bool(alu.lanes_of(op.value.type)))
        s.do("OpStore", pointer, recast(s, s[op.value], s.type(op.value.type), type), operands)

    under_mask(s, op, access)


def load_words(s: Shader, op: vec.LoadWordsOp) -> None:
    type, pointer, operands = locate(s, op, 4 * len(op.words), bool(alu.lanes_of(op.words[0].type)))
    words = s.let("OpLoad", type, pointer, operands)
    for number, word in enumerate(op.words):
        s.names[word] = s.let("OpCompositeExtract", s.scalar("u32"), words, number)


def store_words(s: Shader, op: vec.StoreWordsOp) -> None:
    type, pointer, operands = locate(s, op, 4 * len(op.words), is_vector=True)
    s.do("OpStore", pointer, s.let("OpCompositeConstruct", type, *(s[word] for word in op.words)), operands)


def tile_operands(s: Shader, op: matrix.LoadOp | matrix.StoreOp, transposed: bool) -> tuple[str, ...]:
    if (
        not isinstance(owner := op.base.owner, vec.LocalOp)
        or owner.unit.data != TILE_UNIT
        or op.stride.data % TILE_UNIT
    ):
        raise CompileError(f"{op.name} needs shared memory in units of {TILE_UNIT} bytes, and a stride of whole units")
    _, pointer, operands = locate(s, op, TILE_UNIT, is_vector=False)
    return pointer, s.constant(int(transposed)), s.constant(op.stride.data // TILE_UNIT), operands


def load_tile(s: Shader, op: matrix.LoadOp) -> str:
    if op.swizzled.data:
        raise CompileError("SPIR-V cannot read a swizzled matrix. Leave `resident` out of the schedule.")
    return s.let("OpCooperativeMatrixLoadKHR", s.type(op.result.type), *tile_operands(s, op, op.transposed.data))


def store_tile(s: Shader, op: matrix.StoreOp) -> None:
    pointer, *rest = tile_operands(s, op, transposed=False)
    s.do("OpCooperativeMatrixStoreKHR", pointer, s[op.value], *rest)
