"""Spell out the ops that a target has no instruction for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.target import target_of
from vyrec.passes.vec.shared_tables import SharedTables
from vyrec.targets import Cpu, Gpu, Target

EXP_RANGE = (-87.0, 89.0)
"""Below it the result is no normal float. At its top the power of two is infinite, as the result should be."""


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest degree first."""
    total = x.fma(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.fma(x, coefficient)
    return total


def reduce_range(x: Value, period: float, short_parts: int = 0) -> tuple[Value, Value]:
    """`n` and `x - n * period`. The period is subtracted in parts, which together are far more exact than a float.

    A short part has four bits, so its product with `n` is exact even where `fma` rounds twice, as a GPU's may.
    """
    n = (x * (1 / period)).apply(alu.RoundOp)
    for bits in [4] * short_parts + [24, 24]:
        fraction, exponent = math.frexp(period)
        part = math.ldexp(round(fraction * 2**bits), exponent - bits)
        x, period = n.fma(-part, x), period - part
    return n.to(i32), x


def exp(e: VecEmitter, op: Any, x: Value) -> Value:
    lowest, highest = (e.constant(bound, f32) for bound in EXP_RANGE)
    n, rest = reduce_range(lowest.max(highest.min(x)), math.log(2))
    power = polynomial(rest, [1 / math.factorial(degree) for degree in range(8)]) * ((n + 127) << 23).bitcast(f32)
    return (x < lowest).select(0.0, power)


def sine(e: VecEmitter, op: Any, x: Value) -> Value:
    quarters, rest = reduce_range(x, math.pi / 2, short_parts=5)
    quarters += int(isinstance(op, alu.CosOp))
    even, odd = ([(-1) ** n / math.factorial(2 * n + first) for n in range(6)] for first in (0, 1))
    magnitude = (quarters & 1).equals(0).select(polynomial(rest * rest, odd) * rest, polynomial(rest * rest, even))
    return (quarters & 2).equals(0).select(magnitude, -magnitude)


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
    join = {"add": alu.AddOp, "max": alu.MaxOp, "min": alu.MinOp}[op.kind.data]
    for level in reversed(range(e.lanes.bit_length() - 1)):
        x = e.binary(join, x, e.swap_lanes(x, 1 << level))
    return e.pure(vec.FirstLaneOp, x.element, x)


def expansion(op: Operation, target: Target, tables: SharedTables | None = None) -> Callable[..., Value] | None:
    if isinstance(op, vec.LookupOp) and tables:
        return tables.look_up
    # A GPU's own sine is too coarse for the angles of long contexts.
    if isinstance(op, alu.SinOp | alu.CosOp):
        return sine
    if isinstance(op, alu.ExactDivOp) and not isinstance(target, Cpu):
        return quotient
    # Drivers guard a GPU's own reductions with a branch each, which costs more than the shuffles.
    if isinstance(op, vec.ReduceOp):
        return butterfly
    return exp if isinstance(op, alu.ExpOp) and isinstance(target, Cpu) else None


@dataclass(frozen=True)
class Legalise(ModulePass):
    name = "legalise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        for function in [function for function in op.ops if isinstance(function, vec.FunctionOp)]:
            e = VecEmitter(function.body.block, target.lanes)
            tables = SharedTables(function, target) if isinstance(target, Gpu) else None
            for illegal in ops_inside(function):
                if expand := expansion(illegal, target, tables):
                    with e.inside(spelt := Block()):
                        result = expand(e, illegal, *(Value(e, operand) for operand in illegal.operands))
                    Rewriter.replace_op(illegal, [spelt.detach_op(new) for new in list(spelt.ops)], [result.ssa])
