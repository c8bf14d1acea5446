"""Elementary functions in float32, spelt in the arithmetic that every target has."""

import math
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import f32, i32

from vyrec.dialects import alu
from vyrec.dialects.emitter import Value

Function = Callable[[Value], Value]

EXP_RANGE = (-87.0, 89.0)
"""Below it the result is no normal float. At its top the power of two is infinite, as the result should be."""
ONE_BITS, HALF_ROOT_TWO_BITS, NAN_BITS = 0x3F800000, 0x3F3504F3, 0x7FC00000
TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925)
ERF_TAIL = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
"""Abramowitz and Stegun, 7.1.26."""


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


def exp(x: Value) -> Value:
    lowest, highest = (x.emitter.constant(bound, f32) for bound in EXP_RANGE)
    n, rest = reduce_range(lowest.max(highest.min(x)), math.log(2))
    power = polynomial(rest, [1 / math.factorial(degree) for degree in range(8)]) * ((n + 127) << 23).bitcast(f32)
    return (x < lowest).select(0.0, power)


def sine(x: Value, quarter_turns: int = 0) -> Value:
    quarters, rest = reduce_range(x, math.pi / 2, short_parts=5)
    quarters += quarter_turns
    even, odd = ([(-1) ** n / math.factorial(2 * n + first) for n in range(6)] for first in (0, 1))
    magnitude = (quarters & 1).equals(0).select(polynomial(rest * rest, odd) * rest, polynomial(rest * rest, even))
    return (quarters & 2).equals(0).select(magnitude, -magnitude)


def log(x: Value) -> Value:
    """With `x = m * 2^n` and `m` near 1, `log(m)` is `2 atanh((m - 1) / (m + 1))`."""
    is_tiny = x < 2.0**-126
    bits = is_tiny.select(x * 2.0**23, x).bitcast(i32)
    n = ((bits + (ONE_BITS - HALF_ROOT_TWO_BITS)) >> 23) - 127
    m = (bits - (n << 23)).bitcast(f32)
    ratio = (m - 1.0) / (m + 1.0)
    near_one = polynomial(ratio * ratio, [2 / odd for odd in range(1, 11, 2)]) * ratio
    finite = is_tiny.select(n - 23, n).to(f32).fma(math.log(2), near_one)
    undefined = x.emitter.constant(NAN_BITS, i32).bitcast(f32)
    return (x > 0.0).select((x < math.inf).select(finite, x), x.equals(0.0).select(-math.inf, undefined))


def tanh(x: Value, exp: Function) -> Value:
    """Near 0, the closed form would lose its digits in the subtraction."""
    far = 1.0 - 2.0 / (exp(abs(x) * 2.0) + 1.0)
    return (abs(x) < 0.3).select(polynomial(x * x, TANH_SERIES) * x, (x < 0.0).select(-far, far))


def erf(x: Value, exp: Function) -> Value:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11)]
    t = 1.0 / abs(x).fma(0.3275911, 1.0)
    far = 1.0 - polynomial(t, ERF_TAIL) * t * exp(-(x * x))
    return (abs(x) < 1.0).select(polynomial(x * x, series) * x, (x < 0.0).select(-far, far))
