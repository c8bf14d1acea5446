"""Ops of a program that runs on two devices: a GPU's call of its host, and the parts of an `nn.moe` on both."""

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)

from vyrec.dialects.functions import ACTIVATIONS
from vyrec.dialects.nn.access import Access, Gathered
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, SILU, NnOp, RowWise
from vyrec.dialects.nn.domains import Domain, Index
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.syntax import Int, Real


@irdl_op_definition
class ExpertsOp(NnOp):
    """`result[t, k]` is the `nn.mlp` of `x[t]` by expert `experts[t, k]`. It is unspecified if the stacks lack that."""

    name = "nn.experts"
    x = operand_def(Tensor)
    experts = operand_def(Tensor)
    gate = operand_def(Tensor)
    up = operand_def(Tensor)
    down = operand_def(Tensor)
    limit = opt_prop_def(Real)
    activation = prop_def(StringAttr, default_value=SILU)
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        count, width, _ = self.sizes("gate", None, None, hidden)
        self.sizes("up", count, width, hidden)
        self.sizes("down", count, hidden, width)
        self.choice("activation", *ACTIVATIONS)
        self.sizes("result", *self.sizes("experts", tokens, None, indices=True), hidden)

    def accesses(self) -> dict[str, Access]:
        chosen = Gathered(by="experts", count=shape_of(self.experts)[1])
        return super().accesses() | dict.fromkeys(("gate", "up", "down"), chosen)


@irdl_op_definition
class SplitExpertsOp(NnOp):
    """Numbers the chosen `experts` for the stacks that share them. In each, a number past its end stands for none.

    Expert `e` of `E` has the rank `ranks[e]`, and is hot if that is below `hot`. The `result` is the rank, for a stack
    of the hot ones. `cold` is the rank less `hot`, for a stack of the rest, and `2 * E` for a hot one. `on_host` is
    `e`, for a stack of all, and `E + e` for a hot one.
    """

    name = "nn.split_experts"
    experts = operand_def(Tensor)
    ranks = operand_def(Tensor)
    hot = prop_def(Int)
    cold = result_def(Tensor)
    on_host = result_def(Tensor)
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        pairs = self.sizes("experts", None, None, indices=True)
        self.require(0 < self.hot.data < self.sizes("ranks", None)[0], "some experts must be hot, and not all")
        for name in ("result", "cold", "on_host"):
            self.sizes(name, *pairs, indices=True)

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"ranks": Gathered(by="experts", count=shape_of(self.experts)[1])}

    def operations(self) -> int:
        return 0


@irdl_op_definition
class CombineSplitOp(NnOp):
    """As `nn.combine`, of the rows of `outputs` whose `ranks` are below `hot`, and otherwise those of `others`."""

    name = "nn.combine_split"
    outputs = operand_def(Tensor)
    others = operand_def(Tensor)
    ranks = operand_def(Tensor)
    weights = operand_def(Tensor)
    hot = prop_def(Int)
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, chosen, width = self.sizes("outputs", None, None, None)
        self.sizes("others", tokens, chosen, width)
        self.sizes("ranks", tokens, chosen, indices=True)
        self.sizes("weights", tokens, chosen)
        self.sizes("result", tokens, width)
        self.positive("hot")

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"ranks": Index(2 * self.hot.data)}


@irdl_op_definition
class OffloadOp(NnOp):
    """`y`. For up to `rows` rows, a program of the module `@host` computes it instead, from the other operands."""

    name = "nn.offload"
    callee = prop_def(StringAttr)
    y = operand_def(Tensor)
    x = operand_def(Tensor)
    tokens = opt_operand_def(Tensor)
    experts = opt_operand_def(Tensor)
    rows = prop_def(Int)
    irdl_options = OPTIONAL_OPERANDS

    def verify_(self) -> None:
        self.positive("rows")
        self.require(self.y.type == self.result.type, "the result is y")
