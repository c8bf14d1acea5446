"""The ops that layers decompose into. Each becomes one kernel."""

import math
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from vyrec.dialects.nn.access import Access, Gathered, KvAppend, KvRows, KvWindow, SameRow
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, Elementwise, NnOp, RowWise, StoresAnyFormat, SumsRows, VariadicOp
from vyrec.dialects.nn.domains import (
    Domain,
    Index,
    Positions,
    Positive,
)
from vyrec.dialects.nn.layers import AttendOp, RoutingOp
from vyrec.dialects.nn.structure import PAGE, rows_in_page
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of
from vyrec.dialects.syntax import Flag, Int, Real
from vyrec.formats.catalogue import WIDEST_GROUP
from vyrec.formats.encoding import Format


@irdl_op_definition
class ConvertOp(NnOp):
    """`x`, rounded to the result's format. Indices are only copied."""

    name = "nn.convert"
    x = operand_def(Tensor)
    traits = traits_def(Elementwise(), StoresAnyFormat())

    def verify_(self) -> None:
        indices = format_of(self.x).is_integer
        self.sizes("x", *self.sizes("result", *shape_of(self.x), indices=indices), indices=indices)


@irdl_op_definition
class ConcatOp(VariadicOp):
    """The rows of `inputs`, side by side. They are all numbers, or all indices."""

    name = "nn.concat"
    traits = traits_def(Pure(), RowWise())

    def verify_(self) -> None:
        self.require(self.inputs, "needs an input")
        rows, indices = shape_of(self.result)[0], format_of(self.result).is_integer
        widths = [
            self.check_sizes(name, x, rows, None, indices=indices)[1] for name, x in self.named_operands().items()
        ]
        self.sizes("result", rows, sum(widths), indices=indices)

    def operations(self) -> int:
        return 0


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


class WritesCacheOp(NnOp):
    """Its result is `cache`, changed in place."""

    x = operand_def(Tensor)
    cache = operand_def(Tensor)

    @property
    def read_by_rows(self) -> str:
        return "x"

    def in_place(self) -> dict[SSAValue, SSAValue]:
        return {self.result: self.cache}

    def verify_write(self, rows: int | None) -> Any:
        tokens, heads, width = self.sizes("x", None, None, None)
        self.sizes("cache", None, heads, rows, width)
        self.require(self.result.type == self.cache.type, "the result is the cache")
        return tokens

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"cache": KvAppend()}

    def operations(self) -> int:
        return 0


@irdl_op_definition
class CacheWriteOp(WritesCacheOp):
    """Writes `x [tokens, heads, width]` to each token's row of the KV cache, in place.

    With a `ratio`, only a token that ends a block of that many positions has a row.
    """

    name = "nn.cache_write"
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    ratio = prop_def(Int, default_value=Int(1))

    def verify_(self) -> None:
        self.positive("ratio")
        self.verify_paging(self.verify_write(rows_in_page(self.ratio.data)))

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"cache": KvAppend(self.ratio.data)}

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.paged_domains(self.cache, self.ratio.data)


def operations_of_heads(*tensors: SSAValue | None) -> int:
    """On a KV row that each head of each of these `[tokens, heads, ..., width]` meets once."""
    return sum(2 * shape[1] * shape[-1] for shape in map(shape_of, filter(None, tensors)))


class HeadsAttendOp(AttendOp):
    """Consecutive query heads share each head of the caches.

    With a `window`, a token sees only so many positions, which count from the first of them. They lie in
    sliding-window caches, as `places` and `slots` say, and the block tables only tell sequences apart.
    """

    query = operand_def(Tensor)
    keys = operand_def(Tensor)
    values = operand_def(Tensor)
    rope_query = opt_operand_def(Tensor)
    rope_keys = opt_operand_def(Tensor)
    positions = opt_operand_def(Tensor)
    tables = opt_operand_def(Tensor)
    pages = opt_operand_def(Tensor)
    places = opt_operand_def(Tensor)
    slots = opt_operand_def(Tensor)
    window = opt_prop_def(Int)
    run = prop_def(Int, default_value=Int(1))
    irdl_options = OPTIONAL_OPERANDS

    @property
    def is_expanded(self) -> bool:
        return False

    def most_splits(self, run: int) -> float:
        """A window must have pages for each KV split, if they go to one `run` at a time."""
        return math.ceil(self.window.data / (run * PAGE)) if self.window else math.inf

    def attended_sizes(self) -> Shape:
        self.positive("run", "window")
        tokens, heads, width = self.sizes("query", None, None, None)
        self.together("places", "slots", "window")
        self.require(self.pages or not self.window, "a window needs pages")
        self.verify_slots(tokens)
        shared, _ = self.cache_sizes("keys", None, width)
        self.require(heads % shared == 0, "query heads must share key heads evenly")
        self.together("rope_query", "rope_keys")
        if self.rope_query is not None:
            width = self.sizes("rope_query", tokens, heads, None)[2]
            self.cache_sizes("rope_keys", 1 if self.is_expanded else shared, width)
        return tokens, heads, self.cache_sizes("values", shared, None)[1]

    def accesses(self) -> dict[str, Access]:
        own = dict.fromkeys(("query", "rope_query", "positions", "tables", "places"), SameRow())
        rows = KvWindow(self.window.data) if self.window else KvRows()
        return super().accesses() | own | dict.fromkeys(("keys", "values", "rope_keys"), rows)

    def kv_operations(self) -> int:
        return operations_of_heads(self.query, self.rope_query, self.result)

    def domains(self) -> dict[str, Domain]:
        if self.window is None:
            return super().domains() | self.paged_domains(self.rope_keys if self.is_expanded else self.keys)
        sliding = self.window_domains(self.keys) | {"positions": Positions(full=self.window.data)}
        return super().domains() | self.paged_domains() | sliding


@irdl_op_definition
class AttentionOp(HeadsAttendOp):
    """`result[h] = sum over u of softmax(scale * (query[h] · keys[u] + rope_query[h] · rope_keys[u])) * values[u]`

    With `parts`, it has the same bits as `nn.attention_splits` and `nn.merge_splits` with that many KV splits.

    With `expanded`, `keys` and `values` are those of `nn.expand_latents`, with a page for each entry of `pages`. Only
    `rope_keys` is then a KV cache, whose one head all share.
    """

    name = "nn.attention"
    parts = prop_def(Int, default_value=Int(1))
    expanded = prop_def(Flag, default_value=Flag(False))
    traits = traits_def(StoresAnyFormat())

    @property
    def is_expanded(self) -> bool:
        return self.expanded.data

    def verify_(self) -> None:
        self.require(not self.is_expanded or self.pages and not self.window, "`expanded` needs pages, and no window")
        self.sizes("result", *self.attended_sizes())
        self.positive("parts")
        self.require(self.parts.data == 1 or self.pages, "parts need pages")
        self.require(self.parts.data <= self.most_splits(self.run.data), "the window is too short for so many parts")


@irdl_op_definition
class AttentionSplitsOp(HeadsAttendOp):
    """Split-KV attention, as in flash decoding. Pages go round-robin to `P` splits, `run` at a time.

    `result` is `[tokens, heads, P, width]`. `softmax [tokens, heads, 2, P]` holds each split's highest score, and the
    sum of `exp(score - highest)`. For a split with no page, both are unspecified.
    """

    name = "nn.attention_splits"
    softmax = result_def(Tensor)

    def verify_(self) -> None:
        tokens, heads, width = self.attended_sizes()
        self.require(self.pages is not None, "needs pages")
        self.sizes("softmax", tokens, heads, 2, parts := self.sizes("result", tokens, heads, None, width)[2])
        self.require(parts <= self.most_splits(self.run.data), "the window is too short for so many splits")

    @property
    def writes_rows_partly(self) -> bool:
        return True


@irdl_op_definition
class MergeSplitsOp(NnOp):
    """The result of `nn.attention`, from those of `nn.attention_splits`."""

    name = "nn.merge_splits"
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

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {
            "parts": SameRow(partly=True),
            "softmax": SameRow(partly=True),
            "positions": SameRow(),
        }

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"softmax": Positive(), "positions": Positions()}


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
