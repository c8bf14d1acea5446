"""Rotary position embedding."""

import math

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, traits_def

from vyrec.dialects.nn.access import Access, SameRow
from vyrec.dialects.nn.base import (
    ONE,
    PAIRINGS,
    NnOp,
    RowWise,
)
from vyrec.dialects.nn.domains import Domain, Positions, Positive
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.syntax import Flag, Int, Real
from vyrec.formats.catalogue import WIDEST_GROUP
from vyrec.formats.encoding import Format


@irdl_op_definition
class RopeAnglesOp(NnOp):
    """The cos/sin table of RoPE over `r` values, `[tokens, 2, r]`, shared by every layer.

    Pair `i` rotates by `a = positions[t] * (frequencies[i] / divisors[i])`, each step rounded to float32. It is values
    `2i, 2i + 1` when `pairs` is "adjacent" (interleaved), and `i, i + r/2` when it is "halves" (NeoX). For both values,
    `result[t, 0]` holds `magnitude * cos a`. `result[t, 1]` holds `magnitude * sin a`, negated for the first of the
    two. So a rotation is `x * result[t, 0] + partner(x) * result[t, 1]`. A `lag` is first taken from each position.
    """

    name = "nn.rope_angles"
    positions = operand_def(Tensor)
    frequencies = operand_def(Tensor)
    divisors = opt_operand_def(Tensor)
    pairs = prop_def(StringAttr)
    magnitude = prop_def(Real, default_value=ONE)
    lag = prop_def(Int, default_value=Int(0))

    def verify_(self) -> None:
        (tokens,) = self.sizes("positions", None, indices=True)
        (half,) = self.sizes("frequencies", None)
        self.sizes("divisors", half)
        self.sizes("result", tokens, 2, 2 * half)
        self.choice("pairs", *PAIRINGS)

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"positions": SameRow()}

    def operations(self) -> int:
        return 0  # Its frequencies are no weights.

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"positions": Positions(), "divisors": Positive()}


@irdl_op_definition
class RopeOp(NnOp):
    """Rotates each head of `x [tokens, heads, width]` by `angles` from `nn.rope_angles`, or with `back`, inversely.

    If they are narrower than a head they rotate its last values, or with `leading` its first. With an `eps`, each head
    first goes through `nn.rms_norm`.

    Each `hadamard` values of the result are then multiplied by Sylvester's Hadamard matrix, scaled to be orthogonal.
    That keeps the products of queries and keys, and spreads the outliers that would make their quantisation coarse.
    """

    name = "nn.rope"
    x = operand_def(Tensor)
    angles = operand_def(Tensor)
    gain = opt_operand_def(Tensor)
    pairs = prop_def(StringAttr)
    eps = opt_prop_def(Real)
    leading = prop_def(Flag, default_value=Flag(False))
    back = prop_def(Flag, default_value=Flag(False))
    hadamard = prop_def(Int, default_value=Int(1))
    traits = traits_def(RowWise())

    @property
    def is_elementwise(self) -> bool:
        is_plain = self.eps is None and not self.leading.data and self.hadamard.data == 1
        return is_plain and self.pairs.data == "adjacent" and shape_of(self.x)[-1] % 2 == 0

    @property
    def reads_neighbours(self) -> bool:
        return True

    def block_operands(self) -> tuple[str, ...]:
        return ("x",) if self.is_elementwise else ()

    def can_store(self, format: Format) -> bool:
        return self.is_elementwise or self.hadamard.data > 1 or not format.is_quantised

    def verify_(self) -> None:
        tokens, heads, width = self.sizes("x", None, None, None)
        self.require(not self.sizes("gain", width) or self.eps is not None, "gain needs eps")
        self.verify_rotation(tokens, width)
        self.positive("hadamard")
        divides = math.gcd(width, WIDEST_GROUP) % self.hadamard.data == 0
        self.require(divides, f"hadamard must divide {WIDEST_GROUP} and a head's width")
        self.sizes("result", tokens, heads, width)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"gain": Positive()}
