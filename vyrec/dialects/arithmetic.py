"""What `alu` ops give for known operands. The emitter, `canonicalize` and the bounds check all compute with this."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, Operation

from vyrec.dialects import alu

Table = dict[type[Operation], Callable[..., Any]]

INDEX_ARITHMETIC: Table = {
    alu.AddOp: operator.add,
    alu.SubOp: operator.sub,
    alu.MulOp: operator.mul,
    alu.DivOp: operator.floordiv,
    alu.RemOp: operator.mod,
    alu.MinOp: np.minimum,
    alu.MaxOp: np.maximum,
}
INTEGER_ARITHMETIC: Table = INDEX_ARITHMETIC | {
    alu.AndOp: operator.and_,
    alu.OrOp: operator.or_,
    alu.XorOp: operator.xor,
    alu.ShlOp: operator.lshift,
    alu.ShrOp: operator.rshift,
}
FLOAT_ARITHMETIC: Table = {
    alu.AddOp: operator.add,
    alu.SubOp: operator.sub,
    alu.MulOp: operator.mul,
    alu.DivOp: operator.truediv,
    alu.ExactDivOp: operator.truediv,
    alu.MinOp: lambda lhs, rhs: np.where(lhs < rhs, lhs, rhs),
    alu.MaxOp: lambda lhs, rhs: np.where(lhs > rhs, lhs, rhs),
    alu.AbsOp: np.abs,
    alu.SqrtOp: np.sqrt,
    alu.RoundOp: np.rint,
}
"""Those that IEEE 754 rounds in one way. `exp` and its kin are each target's own approximation."""
PREDICATES = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}
RIGHT_IDENTITIES: dict[type[Operation], int] = {
    alu.AddOp: 0,
    alu.SubOp: 0,
    alu.OrOp: 0,
    alu.XorOp: 0,
    alu.ShlOp: 0,
    alu.ShrOp: 0,
    alu.MulOp: 1,
    alu.DivOp: 1,
}


def width_of(type: Attribute) -> int:
    return getattr(alu.element_of(type), "bitwidth", 64)


def unsigned(values: Any, width: int) -> Any:
    return values if width == 64 else values & ((1 << width) - 1)


def as_element(values: Any, type: Attribute) -> Any:
    """Float32, or int64 that has wrapped as `type` does. An `i1` is 0 or 1. None for other floats."""
    if alu.is_float(type):
        return np.asarray(values, np.float32) if alu.element_of(type) == f32 else None
    values, spare = np.asarray(values, np.int64), 64 - width_of(type)
    if spare == 63:
        return values & 1
    return values << spare >> spare if spare else values


def evaluate(op: alu.AluOp, operands: Sequence[Any]) -> Any:
    """The result for operands from `as_element`, or None where it is undefined or depends on the target."""
    with np.errstate(all="ignore"):
        values = unwrapped_result(op, operands)
        return None if values is None else as_element(values, op.result.type)


def unwrapped_result(op: alu.AluOp, operands: Sequence[Any]) -> Any:
    kind, type_ = type(op), op.result.type
    match op:
        case alu.ConstantOp():
            return op.value.data if alu.is_float(type_) else (op.value.data + 2**63) % 2**64 - 2**63
        case alu.CompareOp():
            return PREDICATES[op.predicate.data](*(as_signed(each, op.lhs.type) for each in operands))
        case alu.SelectOp():
            return np.where(*operands)
        case alu.ConvertOp():
            return converted(op, operands[0])
    if alu.is_float(type_):
        return FLOAT_ARITHMETIC[kind](*operands) if kind in FLOAT_ARITHMETIC else None
    if kind not in INTEGER_ARITHMETIC:
        return None
    (lhs, rhs), width = operands, width_of(type_)
    if kind in (alu.DivOp, alu.RemOp) and (lhs.min() < 0 or rhs.min() <= 0):
        return None
    if kind in (alu.ShlOp, alu.ShrOp) and (rhs.min() < 0 or rhs.max() >= width):
        return None
    if kind is alu.ShrOp:
        lhs, rhs = unsigned(lhs, width).astype(np.uint64), rhs.astype(np.uint64)
    elif kind in (alu.MinOp, alu.MaxOp):
        lhs, rhs = as_signed(lhs, type_), as_signed(rhs, type_)
    return np.asarray(INTEGER_ARITHMETIC[kind](lhs, rhs)).astype(np.int64)


def as_signed(values: Any, type: Attribute) -> Any:
    return -values if width_of(type) == 1 else values


def converted(op: alu.ConvertOp, x: Any) -> Any:
    source, target = op.x.type, op.result.type
    if not alu.is_float(source):
        return as_signed(x, source) if op.signed.data or alu.is_float(target) else unsigned(x, width_of(source))
    if alu.is_float(target):
        return x
    return np.trunc(x) if np.all(np.abs(x) < 2.0 ** (width_of(target) - 1)) else None
