"""Spell out the ops that a target has no instruction for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import alu, vec
from vyrec.dialects.emitter import Value
from vyrec.dialects.shortcuts import ops_inside
from vyrec.dialects.traversal import children
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.target import target_of
from vyrec.passes.vec import elementary
from vyrec.passes.vec.shared_tables import SharedTables
from vyrec.targets import Target


def quotient(e: VecEmitter, op: Any, x: Value, divisor: Value) -> Value:
    """Corrects a GPU's rough quotient by its remainder, from products of halves that are exact with any `fma`."""

    def halves(value: Value) -> tuple[Value, Value]:
        high = (value.bitcast(i32) & -(1 << 12)).bitcast(f32)
        return high, value - high

    rough, rest = x / divisor, x
    for left, right in product(halves(rough), halves(divisor)):
        rest = (-left).fma(right, rest)
    return rest.equals(rest).select(rough + rest / divisor, rough)


def butterfly(e: VecEmitter, op: vec.ReduceOp, x: Value) -> Value:
    join = alu.REDUCTIONS[op.kind.data]
    for level in reversed(range(e.lanes.bit_length() - 1)):
        x = e.binary(join, x, e.swap_lanes(x, 1 << level))
    return e.pure(vec.FirstLaneOp, x.element, x)


def ordered_bits(x: Value) -> Value:
    """Turns a float's bits into an integer that compares as the float does, and back."""
    return x ^ (x < 0).select(0x7FFFFFFF, 0, i32)


def extreme_of_bits(e: VecEmitter, op: vec.ReduceOp, x: Value) -> Value:
    return ordered_bits(e.pure(vec.ReduceOp, i32, ordered_bits(x.bitcast(i32)), kind=op.kind.data)).bitcast(f32)


def functions_for(target: Target) -> dict[type, elementary.Function]:
    """A GPU's own sine is too coarse for the angles of long contexts, and its logarithm near 1."""
    spelt: dict[type, elementary.Function] = {} if target.has_exp else {alu.ExpOp: elementary.exp}
    exp = spelt.get(alu.ExpOp, lambda x: x.apply(alu.ExpOp))
    return spelt | {
        alu.SinOp: elementary.sine,
        alu.CosOp: partial(elementary.sine, quarter_turns=1),
        alu.LogOp: elementary.log,
        alu.TanhOp: partial(elementary.tanh, exp=exp),
        alu.ErfOp: partial(elementary.erf, exp=exp),
    }


def expansion(
    op: Operation, target: Target, functions: dict[type, elementary.Function], tables: SharedTables | None
) -> Callable[..., Value] | None:
    if isinstance(op, vec.LookupOp) and tables:
        return tables.look_up
    if function := functions.get(type(op)):
        return lambda e, op, x: function(x)
    if isinstance(op, alu.ExactDivOp) and not target.divides_exactly:
        return quotient
    if not isinstance(op, vec.ReduceOp) or (target.reduces_integers and op.result.type == i32):
        return None
    # Vulkan's drivers guard their own reductions with a branch each, which costs more than the shuffles.
    return extreme_of_bits if target.reduces_integers and op.kind.data != "add" else butterfly


@dataclass(frozen=True)
class Legalise(ModulePass):
    name = "legalise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        functions = functions_for(target)
        for function in children(op, vec.FunctionOp):
            e = VecEmitter(function.body.block, target.lanes)
            tables = None if target.looks_up_in_registers else SharedTables(function, target)
            for illegal in ops_inside(function):
                if expand := expansion(illegal, target, functions, tables):
                    with e.inside(spelt := Block()):
                        result = expand(e, illegal, *(Value(e, operand) for operand in illegal.operands))
                    Rewriter.replace_op(illegal, [spelt.detach_op(new) for new in list(spelt.ops)], [result.ssa])
