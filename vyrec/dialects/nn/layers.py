"""One op for each type of layer. Matrices are `[outputs, inputs]`."""

from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, traits_def

from vyrec.dialects.functions import ACTIVATIONS
from vyrec.dialects.nn.access import Access, Gathered, SameRow
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, PAIRINGS, Elementwise, NnOp, RowWise, StoresAnyFormat
from vyrec.dialects.nn.domains import (
    Domain,
    Index,
    Positions,
    Positive,
)
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.syntax import Flag, Int, Real

ONE = Real(1.0)
SILU = StringAttr("silu")
SCORINGS = ("softmax", "sigmoid", "sqrt_softplus")


@irdl_op_definition
class EmbedOp(NnOp):
    """`result[t] = scale * table[tokens[t]]`"""

    name = "nn.embed"
    table = operand_def(Tensor)
    tokens = operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)

    def verify_(self) -> None:
        (tokens,) = self.sizes("tokens", None, indices=True)
        vocabulary, width = self.sizes("table", None, None)
        self.require(isinstance(vocabulary, int), "the table needs a fixed number of rows")
        self.sizes("result", tokens, width)

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"table": Gathered(by="tokens"), "tokens": SameRow()}

    def operations(self) -> int:
        return 0


@irdl_op_definition
class RmsNormOp(NnOp):
    """`result[t] = gain * x[t] / sqrt(mean(x[t]²) + eps)`, for each row `t` along the last axis."""

    name = "nn.rms_norm"
    x = operand_def(Tensor)
    gain = opt_operand_def(Tensor)
    eps = prop_def(Real)
    traits = traits_def(RowWise(), StoresAnyFormat())

    def verify_(self) -> None:
        *rows, width = self.sizes("x", *[None] * max(len(shape_of(self.x)), 2))
        self.sizes("gain", width)
        self.sizes("result", *rows, width)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"gain": Positive()}


@irdl_op_definition
class LayerNormOp(NnOp):
    """`result[t] = bias + rms_norm(x[t] - mean(x[t]))`"""

    name = "nn.layer_norm"
    x = operand_def(Tensor)
    gain = operand_def(Tensor)
    bias = operand_def(Tensor)
    eps = prop_def(Real)
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, width = self.sizes("x", None, None)
        self.sizes("gain", width)
        self.sizes("bias", width)
        self.sizes("result", tokens, width)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"gain": Positive()}


@irdl_op_definition
class AddOp(NnOp):
    """`result = residual + scale * branch`"""

    name = "nn.add"
    residual = operand_def(Tensor)
    branch = operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)
    traits = traits_def(Elementwise(), RowWise())

    def verify_(self) -> None:
        shape = self.sizes("residual", None, None)
        self.sizes("branch", *shape)
        self.sizes("result", *shape)


@irdl_op_definition
class TakeRowsOp(NnOp):
    """`result[i] = x[rows[i] - back]`: picks the tokens that asked for logits, or those so many rows before them.

    The first row stands in for any before it.
    """

    name = "nn.take_rows"
    x = operand_def(Tensor)
    rows = operand_def(Tensor)
    back = prop_def(Int, default_value=Int(0))

    def verify_(self) -> None:
        self.require(self.back.data >= 0, "`back` cannot be negative")
        (rows,) = self.sizes("rows", None, indices=True)
        self.sizes("result", rows, self.sizes("x", None, None)[1])

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"x": Gathered(by="rows"), "rows": SameRow()}

    def operations(self) -> int:
        return 0

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"rows": Index(shape_of(self.x)[0], rising=True)}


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


class SelfAttentionOp(NnOp):
    """Causal attention over a paged KV cache that belongs to the layer.

    Token `t` stands at `positions[t]` of its sequence. Position `u` of that sequence lies in row `u % PAGE` of page
    `pages[tables[t] + u // PAGE]`: `pages` holds the block tables, and `tables` their offsets. All tokens write their
    rows first; each then attends to positions up to its own.
    """

    x = operand_def(Tensor)
    angles = operand_def(Tensor)
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    scale = prop_def(Real)
    pairs = prop_def(StringAttr)

    def hidden_and_rotated(self) -> tuple[int, int]:
        tokens, hidden = self.sizes("x", None, None)
        self.verify_paging(tokens)
        self.sizes("result", tokens, hidden)
        self.choice("pairs", *PAIRINGS)
        return hidden, self.sizes("angles", tokens, 2, None)[2]

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.paged_domains()


@irdl_op_definition
class GqaOp(SelfAttentionOp):
    """Grouped-query attention with RoPE over the whole head, whose width is that of `angles`."""

    name = "nn.gqa"
    query = operand_def(Tensor)
    key = operand_def(Tensor)
    value = operand_def(Tensor)
    output = operand_def(Tensor)

    def verify_(self) -> None:
        hidden, head = self.hidden_and_rotated()
        queries, keys = self.sizes("query", None, hidden)[0], self.sizes("key", None, hidden)[0]
        self.require(keys % head == 0 and queries % keys == 0, "query heads must share key heads evenly")
        self.sizes("value", keys, hidden)
        self.sizes("output", hidden, queries)


@irdl_op_definition
class RotaryAttentionOp(SelfAttentionOp):
    """`nn.gqa` without its four products, for models that make their queries `x`, keys and values in another way.

    They are all `[tokens, heads * width]`, with heads as wide as `angles`, or all `[tokens, heads, width]`. Then
    `angles` may be narrower, and rotate the leading values of each head.

    With a `window`, a token sees only so many positions. The cache is then a sliding-window one, in which token `t` has
    the slot `slots[places[t]]`, and the positions before it have the entries before that.

    Layers that differ only in `x` and `scale` share one KV cache.
    """

    name = "nn.rotary_attention"
    keys = operand_def(Tensor)
    values = operand_def(Tensor)
    places = opt_operand_def(Tensor)
    slots = opt_operand_def(Tensor)
    window = opt_prop_def(Int)
    irdl_options = OPTIONAL_OPERANDS

    def domains(self) -> dict[str, Domain]:
        if self.window is None:
            return super().domains()
        return super().domains() | self.window_domains() | {"positions": Positions(full=self.window.data)}

    def verify_(self) -> None:
        self.together("places", "slots", "window")
        self.positive("window")
        self.verify_slots(shape_of(self.x)[0])
        if len(shape_of(self.x)) == 3:
            tokens, heads, width = self.sizes("result", *self.sizes("x", None, None, None))
            key_heads = self.sizes("values", *self.sizes("keys", tokens, None, width))[1]
            self.require(heads % key_heads == 0, "query heads must share key heads evenly")
            self.verify_paging(tokens)
            return self.verify_rotation(tokens, width)
        queries, head = self.hidden_and_rotated()
        tokens, keys = self.sizes("keys", shape_of(self.x)[0], None)
        self.require(keys % head == 0 and queries % keys == 0, "query heads must share key heads evenly")
        self.sizes("values", tokens, keys)


class AttendOp(NnOp):
    """Causal attention over rows that are already written.

    With `positions`, `tables` and `pages`, the rows lie in paged caches as for `nn.mla`. Without them they are plain
    `[rows, heads, width]` tensors of one sequence, whose last rows belong to the queries.
    """

    scale = prop_def(Real)

    def cache_sizes(self, name: str, heads: int | None, width: int | None) -> tuple[int, int]:
        """Check a cache operand and give its heads and width."""
        self.together("positions", "tables", "pages")
        tokens = shape_of(self.result)[0]
        paged = self.sizes("positions", tokens, indices=True)
        self.sizes("tables", tokens, indices=True)
        self.sizes("pages", None, indices=True)
        shape = self.sizes(name, None, heads, None, width) if paged else self.sizes(name, None, heads, width)
        return (shape[1], shape[-1]) if shape else (0, 0)


@irdl_op_definition
class MlpOp(NnOp):
    """`result = down (activation(gate x) * (up x))`, each product plus its bias if it has one.

    The `activation` is "silu", for a SwiGLU, or "gelu_tanh", for a GeGLU with GELU's tanh approximation.

    With a `limit` (the SwiGLU clamp), the gate's product is first cut to at most that, and the up product to
    within `±limit`.
    """

    name = "nn.mlp"
    x = operand_def(Tensor)
    gate = operand_def(Tensor)
    up = operand_def(Tensor)
    down = operand_def(Tensor)
    gate_bias = opt_operand_def(Tensor)
    up_bias = opt_operand_def(Tensor)
    down_bias = opt_operand_def(Tensor)
    limit = opt_prop_def(Real)
    activation = prop_def(StringAttr, default_value=SILU)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        width = self.sizes("gate", None, hidden)[0]
        self.sizes("up", width, hidden)
        self.sizes("down", hidden, width)
        self.sizes("gate_bias", width)
        self.sizes("up_bias", width)
        self.sizes("down_bias", hidden)
        self.choice("activation", *ACTIVATIONS)
        self.sizes("result", tokens, hidden)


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
class LmHeadOp(NnOp):
    """`result = scale * (weight x + bias)`"""

    name = "nn.lm_head"
    x = operand_def(Tensor)
    weight = operand_def(Tensor)
    bias = opt_operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)
    traits = traits_def(RowWise())

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        vocabulary = self.sizes("weight", None, hidden)[0]
        self.sizes("bias", vocabulary)
        self.sizes("result", tokens, vocabulary)
