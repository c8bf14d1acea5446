"""Mixture of experts: the layer, and the primitives that route tokens, sort them by expert and add up the outputs."""

from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, result_def, traits_def

from vyrec.dialects.functions import ACTIVATIONS
from vyrec.dialects.nn.access import Access, Gathered
from vyrec.dialects.nn.base import (
    ONE,
    OPTIONAL_OPERANDS,
    SILU,
    NnOp,
    RowWise,
    SumsRows,
)
from vyrec.dialects.nn.domains import Domain, Index
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.syntax import Flag, Int, Real

SCORINGS = ("softmax", "sigmoid", "sqrt_softplus")


class Rule(NamedTuple):
    """The settings of a `RoutingOp` that decide which experts are chosen."""

    top_k: int
    scoring: str
    groups: int
    kept_groups: int
    group_top: int

    def verify(self, op: NnOp, experts: int) -> None:
        groups, kept = self.groups, self.kept_groups
        op.require(self.scoring in SCORINGS, f"scoring must be one of {', '.join(SCORINGS)}")
        op.require(1 <= kept <= groups and experts % groups == 0, f"cannot keep {kept} of {groups} equal groups")
        op.require(1 <= self.group_top <= experts // groups, "group_top exceeds a group's experts")
        op.require(1 <= self.top_k <= experts // groups * kept, "top_k exceeds the experts to choose from")


class RoutingOp(NnOp):
    """An op that chooses `top_k` experts a token from a router's logits `z`.

    Scores `s` are `softmax(z)`, `sigmoid(z)` or `sqrt(softplus(z))`, by `scoring`. Experts rank by `s + bias`, and ties
    go to the lower index. They form `groups` consecutive runs, each ranked by the sum of its `group_top` best; only the
    `kept_groups` best runs compete. With a `table`, nothing is ranked: token `t` takes the experts `table[tokens[t]]`.
    A chosen expert weighs `scale * s`, after division by `sum of chosen s + 1e-20` if `normalise`. With
    `expert_scales`, its weight is then multiplied by its entry there.
    """

    top_k = prop_def(Int)
    scoring = prop_def(StringAttr, default_value=StringAttr("softmax"))
    groups = prop_def(Int, default_value=Int(1))
    kept_groups = prop_def(Int, default_value=Int(1))
    group_top = prop_def(Int, default_value=Int(1))
    normalise = prop_def(Flag, default_value=Flag(False))
    scale = prop_def(Real, default_value=ONE)

    @property
    def rule(self) -> Rule:
        return Rule(*(getattr(self, name).data for name in Rule._fields))

    def verify_routing(self, experts: int) -> None:
        self.sizes("bias", experts)
        self.sizes("expert_scales", experts)
        if hasattr(self, "table"):
            self.together("table", "tokens")
            self.sizes("table", None, self.top_k.data, indices=True)
            self.sizes("tokens", shape_of(self.result)[0], indices=True)
        self.rule.verify(self, experts)

    def table_domain(self, experts: int) -> dict[str, Domain]:
        return {"table": Index(experts, distinct=True)}


@irdl_op_definition
class MoeOp(RoutingOp):
    """The weighted sum, best expert first, of the chosen experts' `nn.mlp`. Their matrices are stacked.

    The router's logits are `router x`, or `router router_input` if it has an input of its own.
    """

    name = "nn.moe"
    x = operand_def(Tensor)
    router = operand_def(Tensor)
    gate = operand_def(Tensor)
    up = operand_def(Tensor)
    down = operand_def(Tensor)
    bias = opt_operand_def(Tensor)
    table = opt_operand_def(Tensor)
    tokens = opt_operand_def(Tensor)
    expert_scales = opt_operand_def(Tensor)
    router_input = opt_operand_def(Tensor)
    limit = opt_prop_def(Real)
    activation = prop_def(StringAttr, default_value=SILU)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(RowWise())

    def precise_operands(self) -> tuple[SSAValue, ...]:
        return (self.router,)  # A rounded one would choose other experts.

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        experts = self.sizes("router", None, hidden)[0]
        width = self.sizes("gate", experts, None, hidden)[1]
        self.sizes("up", experts, width, hidden)
        self.sizes("down", experts, hidden, width)
        self.sizes("result", tokens, hidden)
        self.sizes("router_input", tokens, hidden)
        self.choice("activation", *ACTIVATIONS)
        self.verify_routing(experts)

    def accesses(self) -> dict[str, Access]:
        experts = dict.fromkeys(("gate", "up", "down"), Gathered(by="", count=self.top_k.data))
        return super().accesses() | experts | {"table": Gathered(by="tokens")}

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.table_domain(shape_of(self.router)[0])


@irdl_op_definition
class RouteOp(RoutingOp):
    """Gives the weights (`result`) and the indices (`experts`) of each token's chosen experts, best first."""

    name = "nn.route"
    logits = operand_def(Tensor)
    bias = opt_operand_def(Tensor)
    table = opt_operand_def(Tensor)
    tokens = opt_operand_def(Tensor)
    expert_scales = opt_operand_def(Tensor)
    experts = result_def(Tensor)
    traits = traits_def(RowWise())
    irdl_options = OPTIONAL_OPERANDS

    def verify_(self) -> None:
        tokens, experts = self.sizes("logits", None, None)
        self.sizes("result", tokens, self.top_k.data)
        self.sizes("experts", tokens, self.top_k.data, indices=True)
        self.verify_routing(experts)

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"table": Gathered(by="tokens")}

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.table_domain(shape_of(self.logits)[1])


@irdl_op_definition
class SortByExpertOp(NnOp):
    """Sorts the token-expert pairs `t * K + k` of `experts [T, K]` by expert, so that each expert is read once.

    `result`, read flat, lists the pairs in that order. The first `min(T * K, E)` rows of `runs [E, 3]` are the
    expert offsets `(expert, start, end)` into that list: one for each expert in use, in any order, and then empty ones.
    A pair whose expert is `E` or more is left out.

    With `period`, row `e` is that of expert `e`, and names it modulo `period`. So each `period` rows are the `runs` of
    a stack that holds only those experts.
    """

    name = "nn.sort_by_expert"
    experts = operand_def(Tensor)
    runs = result_def(Tensor)
    period = opt_prop_def(Int)

    def verify_(self) -> None:
        self.positive("period")
        self.sizes("result", *self.sizes("experts", None, None, indices=True), indices=True)
        self.sizes("runs", None, 3, indices=True)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"experts": Index(shape_of(self.runs)[0], distinct=True)}


@irdl_op_definition
class CombineOp(NnOp):
    """`result[t] = sum over k of weights[t, k] * outputs[t, k]`, added in the order of `k`."""

    name = "nn.combine"
    outputs = operand_def(Tensor)
    weights = operand_def(Tensor)
    traits = traits_def(RowWise(), SumsRows())

    def block_operands(self) -> tuple[str, ...]:
        return ("outputs",)

    def verify_(self) -> None:
        tokens, chosen, width = self.sizes("outputs", None, None, None)
        self.sizes("weights", tokens, chosen)
        self.sizes("result", tokens, width)
