"""The ops that layers decompose into. Each becomes one kernel."""

from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, result_def, traits_def

from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, NnOp, StoresAnyFormat
from vyrec.dialects.nn.layers import ONE, AttendOp, RoutingOp, Rule
from vyrec.dialects.nn.structure import rows_in_page
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of
from vyrec.dialects.syntax import Flag, Int, Items, Real
from vyrec.formats.catalogue import ACTIVATIONS, F32, FORMATS
from vyrec.formats.encoding import Format


@irdl_op_definition
class MatmulOp(NnOp):
    """`result = residual + scale * y`, where `y = weight x + bias`, times `silu(gate x + gate_bias)` with a `gate`.

    The shapes choose among three forms:

        dense      x [T, in]               weight [out, in]      result [T, out]
        per head   x [T, H, in]            weight [H, out, in]   result [T, H, out]
        routed     x [T, in] or [T, K, in] weight [E, out, in]   result [T, K, out]

    The routed form takes `order` and `runs` from `nn.sort_by_expert`. With `precise`, no pass rounds `x` or `weight`.
    A `limit` cuts both products as in `nn.mlp`.

    Some variations suit few tokens. The routed form may take the chosen `experts [T, K]` unsorted; with their
    `shares [T, K]`, `y [T, out]` is then the weighted sum of `nn.combine`. Or it may choose them as `nn.route` does,
    from `logits` and `routing_bias`, by `routing = [top_k, scoring, groups, kept_groups, group_top]`. And with
    `prepare`, `x` is first rounded to that format, after `nn.rms_norm` with `gain` if there is an `eps`. With
    `streams` and `mixing`, the result is that of `nn.mix_streams`, whose branch the rest gives.
    """

    name = "nn.matmul"
    x = operand_def(Tensor)
    weight = operand_def(Tensor)
    bias = opt_operand_def(Tensor)
    gate = opt_operand_def(Tensor)
    gate_bias = opt_operand_def(Tensor)
    order = opt_operand_def(Tensor)
    runs = opt_operand_def(Tensor)
    residual = opt_operand_def(Tensor)
    experts = opt_operand_def(Tensor)
    gain = opt_operand_def(Tensor)
    shares = opt_operand_def(Tensor)
    logits = opt_operand_def(Tensor)
    routing_bias = opt_operand_def(Tensor)
    streams = opt_operand_def(Tensor)
    mixing = opt_operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)
    precise = prop_def(Flag, default_value=Flag(False))
    prepare = opt_prop_def(StringAttr)
    eps = opt_prop_def(Real)
    routing = opt_prop_def(Items)
    limit = opt_prop_def(Real)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(StoresAnyFormat())

    @property
    def input_format(self) -> Format:
        """In which `x` meets the weights."""
        return format_of(self.x) if self.prepare is None else FORMATS[self.prepare.data]

    @property
    def product_shape(self) -> Shape:
        """The result's, before any mixing."""
        return (*shape_of(self.result)[:-1], shape_of(self.weight)[-2])

    @property
    def rule(self) -> Rule:
        settings = self.routing.data if self.routing else ()
        is_whole = list(map(type, settings)) == [int, str, int, int, int]
        self.require(is_whole, 'logits need a routing such as [6, "softmax", 1, 1, 1]')
        return Rule(*settings)

    def slots(self) -> Shape:
        """`[T, K]` in the routed form, and otherwise nothing."""
        routings = [value for value in (self.order, self.experts, self.logits) if value is not None]
        self.require(len(routings) < 2, "takes only one of order, experts and logits")
        if self.logits is None:
            self.require(self.routing is None and self.routing_bias is None, "routing needs logits")
            return self.sizes("order", None, None, indices=True) or self.sizes("experts", None, None, indices=True)
        tokens, experts = self.sizes("logits", None, shape_of(self.weight)[0])
        self.sizes("routing_bias", experts)
        self.rule.verify(self, experts)
        return tokens, self.rule.top_k

    def precise_operands(self) -> tuple[SSAValue, ...]:
        return (self.x, self.weight) if self.precise.data else ()

    def verify_(self) -> None:
        if self.prepare is not None:
            self.choice("prepare", F32.name, *(format.name for format in ACTIVATIONS.values()))
        self.require(self.eps is None or self.prepare is not None, "eps needs prepare")
        self.require(self.gain is None or self.eps is not None, "gain needs eps")
        slots = self.slots()
        stacked = len(shape_of(self.weight)) > 2
        *stack, outputs, inputs = self.sizes("weight", *[None] * (2 + stacked))
        self.together("order", "runs")
        self.require(stacked or not slots, "a routed weight must be a stack of matrices")
        self.sizes("gain", inputs)
        rows = slots or (shape_of(self.x)[0], *stack)
        self.sizes("runs", *stack, 3, indices=True)
        shared_input = slots and len(shape_of(self.x)) == 2
        self.sizes("x", *(rows[:1] if shared_input else rows), inputs)
        self.sizes("gate", *stack, outputs, inputs)
        self.require(self.gate is not None or self.gate_bias is None, "gate_bias needs a gate")
        self.require(self.gate is not None or self.limit is None, "limit needs a gate")
        for name in ("bias", "gate_bias"):
            self.sizes(name, outputs)
        if self.shares is not None:
            self.require(self.experts is not None and self.prepare is None, "shares need experts, and no prepare")
            rows = self.sizes("shares", *rows)[:1]
        self.sizes("residual", *rows, outputs)
        self.together("streams", "mixing")
        count = self.sizes("streams", rows[0], None)[1] // outputs if self.streams else 1
        self.sizes("mixing", *rows, count * (1 + count))
        for name in ("streams", "result"):
            self.sizes(name, *rows, count * outputs)
        if (format := self.input_format).is_quantised:
            for weight in filter(None, (self.weight, self.gate)):
                self.require(format is ACTIVATIONS.get(format_of(weight).group), f"{format} cannot meet {weight.type}")


@irdl_op_definition
class SwigluOp(NnOp):
    """`result = silu(gate) * up`, or with a `limit`, `silu(min(gate, limit)) * clamp(up, -limit, limit)`"""

    name = "nn.swiglu"
    gate = operand_def(Tensor)
    up = operand_def(Tensor)
    limit = opt_prop_def(Real)
    traits = traits_def(StoresAnyFormat())

    def verify_(self) -> None:
        shape = self.sizes("gate", *shape_of(self.up))
        self.sizes("up", *shape)
        self.sizes("result", *shape)


@irdl_op_definition
class ConvertOp(NnOp):
    """`x`, rounded to the result's format. Indices are only copied."""

    name = "nn.convert"
    x = operand_def(Tensor)
    traits = traits_def(StoresAnyFormat())

    def verify_(self) -> None:
        indices = format_of(self.x).is_integer
        self.sizes("x", *self.sizes("result", *shape_of(self.x), indices=indices), indices=indices)


class RotatesOp(NnOp):
    """An op on heads `x [tokens, heads, width]`, which it may normalise and rotate as `nn.rope` does."""

    x = operand_def(Tensor)
    pairs = prop_def(StringAttr, default_value=StringAttr("adjacent"))
    eps = opt_prop_def(Real)
    leading = prop_def(Flag, default_value=Flag(False))

    def rotated_sizes(self) -> Shape:
        tokens, heads, width = self.sizes("x", None, None, None)
        self.require(not self.sizes("gain", width) or self.eps is not None, "gain needs eps")
        self.verify_rotation(tokens, width)
        return tokens, heads, width


@irdl_op_definition
class RopeOp(RotatesOp):
    """Rotates each head of `x [tokens, heads, width]` by `angles` from `nn.rope_angles`, or with `back`, against them.

    If they are narrower than a head they turn its last values, or with `leading` its first. With an `eps`, each head
    first goes through `nn.rms_norm`.
    """

    name = "nn.rope"
    angles = operand_def(Tensor)
    gain = opt_operand_def(Tensor)
    pairs = prop_def(StringAttr)
    back = prop_def(Flag, default_value=Flag(False))

    def verify_(self) -> None:
        self.sizes("result", *self.rotated_sizes())


class WritesCacheOp(RotatesOp):
    """Its result is `cache`, changed in place."""

    cache = operand_def(Tensor)
    irdl_options = OPTIONAL_OPERANDS

    def verify_write(self, rows: int | None) -> Any:
        tokens, heads, width = self.rotated_sizes()
        self.sizes("cache", None, heads, rows, width)
        self.require(self.result.type == self.cache.type, "the result is the cache")
        return tokens


@irdl_op_definition
class CacheWriteOp(WritesCacheOp):
    """Writes `x [tokens, heads, width]` to each token's row of `cache`, in place, after `nn.rope` if it has `angles`.

    With a `ratio`, only a token that ends a block of that many positions has a row.
    """

    name = "nn.cache_write"
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    angles = opt_operand_def(Tensor)
    gain = opt_operand_def(Tensor)
    ratio = prop_def(Int, default_value=Int(1))

    def verify_(self) -> None:
        self.positive("ratio")
        self.verify_paging(self.verify_write(rows_in_page(self.ratio.data)))


class HeadsAttendOp(AttendOp):
    """Consecutive query heads share each head of the caches."""

    query = operand_def(Tensor)
    keys = operand_def(Tensor)
    values = operand_def(Tensor)
    rope_query = opt_operand_def(Tensor)
    rope_keys = opt_operand_def(Tensor)
    positions = opt_operand_def(Tensor)
    tables = opt_operand_def(Tensor)
    pages = opt_operand_def(Tensor)
    run = prop_def(Int, default_value=Int(1))
    irdl_options = OPTIONAL_OPERANDS

    def attended_sizes(self) -> Shape:
        self.positive("run")
        tokens, heads, width = self.sizes("query", None, None, None)
        shared, _ = self.cache_sizes("keys", None, width)
        self.require(heads % shared == 0, "query heads must share key heads evenly")
        self.together("rope_query", "rope_keys")
        if self.rope_query is not None:
            self.cache_sizes("rope_keys", shared, self.sizes("rope_query", tokens, heads, None)[2])
        return tokens, heads, self.cache_sizes("values", shared, None)[1]


@irdl_op_definition
class AttentionOp(HeadsAttendOp):
    """`result[h] = sum over u of softmax(scale * (query[h] · keys[u] + rope_query[h] · rope_keys[u])) * values[u]`

    With `parts`, it has the very bits of `nn.attention_parts` and `nn.join_parts` with that many.
    """

    name = "nn.attention"
    parts = prop_def(Int, default_value=Int(1))
    traits = traits_def(StoresAnyFormat())

    def verify_(self) -> None:
        self.sizes("result", *self.attended_sizes())
        self.positive("parts")
        self.require(self.parts.data == 1 or self.pages, "parts need pages")


@irdl_op_definition
class AttentionPartsOp(HeadsAttendOp):
    """`nn.attention` over each of `P` parts of a paged history alone. The parts take its pages in turn, `run` each.

    `result` is `[tokens, heads, P, width]`. `softmax [tokens, heads, 2, P]` holds each part's highest score, and the
    sum of `exp(score - highest)`. For a part with no page, both are unspecified.
    """

    name = "nn.attention_parts"
    softmax = result_def(Tensor)

    def verify_(self) -> None:
        tokens, heads, width = self.attended_sizes()
        self.require(self.pages is not None, "needs pages")
        self.sizes("softmax", tokens, heads, 2, self.sizes("result", tokens, heads, None, width)[2])


@irdl_op_definition
class JoinPartsOp(NnOp):
    """The result of `nn.attention`, from those of `nn.attention_parts`."""

    name = "nn.join_parts"
    parts = operand_def(Tensor)
    softmax = operand_def(Tensor)
    positions = operand_def(Tensor)
    run = prop_def(Int, default_value=Int(1))
    traits = traits_def(StoresAnyFormat())

    def verify_(self) -> None:
        self.positive("run")
        tokens, heads, parts, width = self.sizes("parts", None, None, None, None)
        self.sizes("softmax", tokens, heads, 2, parts)
        self.sizes("positions", tokens, indices=True)
        self.sizes("result", tokens, heads, width)


@irdl_op_definition
class RouteOp(RoutingOp):
    """Gives the weights (`result`) and the indices (`experts`) of each token's chosen experts, best first."""

    name = "nn.route"
    logits = operand_def(Tensor)
    bias = opt_operand_def(Tensor)
    table = opt_operand_def(Tensor)
    tokens = opt_operand_def(Tensor)
    experts = result_def(Tensor)
    irdl_options = OPTIONAL_OPERANDS

    def verify_(self) -> None:
        tokens, experts = self.sizes("logits", None, None)
        self.sizes("result", tokens, self.top_k.data)
        self.sizes("experts", tokens, self.top_k.data, indices=True)
        self.verify_routing(experts)


@irdl_op_definition
class SortByExpertOp(NnOp):
    """Sorts the slots `t * K + k` of `experts [T, K]` by expert, so that each expert's matrices are read once.

    `result`, read flat, lists the slots in that order. The first `min(T * K, E)` rows of `runs [E, 3]` are
    `(expert, start, end)` into that list: one for each expert in use, in any order, and empty runs for the rest.
    """

    name = "nn.sort_by_expert"
    experts = operand_def(Tensor)
    runs = result_def(Tensor)

    def verify_(self) -> None:
        self.sizes("result", *self.sizes("experts", None, None, indices=True), indices=True)
        self.sizes("runs", None, 3, indices=True)


@irdl_op_definition
class CombineOp(NnOp):
    """`result[t] = residual[t] + scale * sum over k of weights[t, k] * outputs[t, k]`, added in the order of `k`."""

    name = "nn.combine"
    outputs = operand_def(Tensor)
    weights = operand_def(Tensor)
    residual = opt_operand_def(Tensor)
    scale = prop_def(Real, default_value=ONE)

    def verify_(self) -> None:
        tokens, chosen, width = self.sizes("outputs", None, None, None)
        self.sizes("weights", tokens, chosen)
        self.sizes("residual", tokens, width)
        self.sizes("result", tokens, width)
