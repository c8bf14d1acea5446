"""Causal attention: layers that own a KV cache, and the primitives that they decompose into."""

import math

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, result_def, traits_def

from vyrec.dialects.nn.access import Access, KvRows, KvWindow, SameRow
from vyrec.dialects.nn.base import (
    OPTIONAL_OPERANDS,
    PAIRINGS,
    NnOp,
    StoresAnyFormat,
)
from vyrec.dialects.nn.domains import Domain, Positions, Positive
from vyrec.dialects.nn.kv_cache import PAGE
from vyrec.dialects.nn.tensor import Shape, Tensor, shape_of
from vyrec.dialects.syntax import Flag, Int, Real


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
