"""Loads and stores: through buffer device addresses, or in a workgroup's arrays."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import i64

from vyrec.dialects import alu, matrix, vec
from vyrec.errors import CompileError
from vyrec.lowering.spirv.shader import Shader, held_as


def size_of(type: Any) -> int:
    return alu.element_of(type).bitwidth // 8  # type: ignore[attr-defined]


def unit_type(s: Shader, size: int) -> str:
    return s.scalar("u32", size // 4) if size >= 4 else s.scalar(f"u{8 * size}")


def local(s: Shader, op: vec.LocalOp) -> str:
    unit, count = op.unit.data, -(-op.size.data // op.unit.data)
    if unit not in (4, 8, 16):
        raise CompileError(f"a GPU's scratch memory cannot have units of {unit} bytes")
    element = unit_type(s, unit)
    array = s.declare(f"{element[1:]}_array{count}", f"OpTypeArray {element} {s.constant(count)}")
    return s.variable(s.fresh("shared")[1:], "Workgroup", array)


def locate(s: Shader, op: Any, size: int, is_vector: bool) -> tuple[str, str, str]:
    """The type that an access of `size` bytes a lane moves, its pointer, and its memory operands."""
    u32, u64 = s.scalar("u32"), s.scalar("u64")
    apart = None
    if getattr(op, "spread", None) is not None:
        apart = s[op.spread]
    elif is_vector:
        apart = s.let("OpIMul", u32, s.built_in("SubgroupLocalInvocationId"), s.constant(size))
    if isinstance(owner := op.base.owner, vec.LocalOp):
        unit, type = owner.unit.data, unit_type(s, size)
        if size not in (4, unit) or op.offset.type == i64:
            raise CompileError(f"scratch memory in units of {unit} bytes takes only those or words, at i32 offsets")
        offset = s[op.offset] if apart is None else s.let("OpIAdd", u32, s[op.offset], apart)
        index = s.let("OpShiftRightLogical", u32, offset, s.constant(size.bit_length() - 1))
        path = [s.let("OpIAdd", u32, index, s.constant(op.plus.data // size)) if op.plus.data else index]
        if size < unit:
            path = [s.let(part, u32, path[0], s.constant(unit // size)) for part in ("OpUDiv", "OpUMod")]
        return type, s.let("OpAccessChain", s.pointer("Workgroup", type), s[op.base], *path), "NonPrivatePointer"
    offset = s[op.offset] if op.offset.type == i64 else s.let("OpSConvert", u64, s[op.offset])
    address = s[op.base] if apart is None else s.let("OpIAdd", u64, s[op.base], s.let("OpSConvert", u64, apart))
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
    if not isinstance(owner := op.base.owner, vec.LocalOp) or op.stride.data % owner.unit.data:
        raise CompileError(f"{op.name} needs scratch memory, and a stride of whole units")
    _, pointer, operands = locate(s, op, owner.unit.data, is_vector=False)
    return pointer, s.constant(int(transposed)), s.constant(op.stride.data // owner.unit.data), operands


def load_tile(s: Shader, op: matrix.LoadOp) -> str:
    return s.let("OpCooperativeMatrixLoadKHR", s.type(op.result.type), *tile_operands(s, op, op.transposed.data))


def store_tile(s: Shader, op: matrix.StoreOp) -> None:
    pointer, *rest = tile_operands(s, op, transposed=False)
    s.do("OpCooperativeMatrixStoreKHR", pointer, s[op.value], *rest)
