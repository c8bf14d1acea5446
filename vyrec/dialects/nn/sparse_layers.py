"""Layers that attend to part of a KV context: a sliding window, compressed rows, or an indexer's top-k.

A sliding-window cache keeps rows only for the latest positions. Token `t` has the entry `places[t]` of the slot mapping
`slots`, and the positions before its own have the entries before that. Slot `s` is row `s % PAGE` of page
`s // PAGE`.

With a `ratio`, a paged cache has a row for each whole block of that many positions, and position `u` sees the first
`(u + 1) // ratio` of them. A block's row lies in the page of its last position `v`, at `v % PAGE // ratio`.
Layers that cache the same value share one cache.

`candidates [tokens, C]` narrow an indexer's choice to `C` candidate blocks of `block` rows. They are block numbers in
rising order, and the last holds the newest row. If a token sees fewer blocks, it has them all and zeros follow.
"""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, opt_result_def, prop_def

from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, NnOp
from vyrec.dialects.nn.domains import (
    Domain,
    Positions,
    TopKRows,
)
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.syntax import Flag, Int, Real

ADJACENT = StringAttr("adjacent")


def rows_in_blocks(blocks: SSAValue | None, block: Int | None) -> int:
    """The most rows that these candidate blocks hold, or 0 without any."""
    return shape_of(blocks)[1] * block.data if blocks and block else 0


def verify_blocks(op: NnOp, name: str, tokens: str | int, top_k: int) -> None:
    """Of candidate blocks, which must always hold `top_k` rows. The newest may have just one."""
    if shape := op.sizes(name, tokens, None, indices=True):
        block = getattr(op, "block", None)
        op.require(block and (shape[1] - 1) * block.data >= top_k - 1, f"{name} need a block, and {top_k} rows or more")


@irdl_op_definition
class CompressorOp(NnOp):
    """For a token that ends a block of `ratio` positions, that block's row `[1, w]`. For any other, zeros.

        v = value x;  g = gate x + offsets[position % ratio]
        result = rope(norm(sum over the block of softmax(g) * v)), with a softmax for each channel

    If `v` and `g` are `2w` wide, the sum covers the first `w` channels of the block before, if there is one, and the
    last `w` of this one. `angles` are those of the block's first position, and rotate the row's last values.
    """

    name = "nn.compressor"
    x = operand_def(Tensor)
    value = operand_def(Tensor)
    gate = operand_def(Tensor)
    offsets = operand_def(Tensor)
    gain = operand_def(Tensor)
    angles = operand_def(Tensor)
    positions = operand_def(Tensor)
    places = operand_def(Tensor)
    slots = operand_def(Tensor)
    eps = prop_def(Real)
    pairs = prop_def(StringAttr, default_value=ADJACENT)

    def precise_operands(self) -> tuple[SSAValue, ...]:
        return (self.offsets,)  # A bias for each position, though it has two axes.

    def verify_(self) -> None:
        (tokens, hidden), (width,) = self.sizes("x", None, None), self.sizes("gain", None)
        channels = self.sizes("offsets", None, None)[1]
        self.require(channels in (width, 2 * width), f"offsets must be {width} or {2 * width} wide")
        self.sizes("value", channels, hidden)
        self.sizes("gate", channels, hidden)
        self.sizes("result", tokens, 1, width)
        self.verify_rotation(tokens, width)
        self.verify_slots(tokens)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.window_domains() | {"positions": Positions(shape_of(self.offsets)[0])}


@irdl_op_definition
class GatedPoolOp(NnOp):
    """For a token that ends a block of `ratio` positions, the block's sum of `softmax(gates) * values`. Else zeros.

    Each channel has a softmax of its own. The layer keeps an open block in a sliding-window cache.
    """

    name = "nn.gated_pool"
    values = operand_def(Tensor)
    gates = operand_def(Tensor)
    positions = operand_def(Tensor)
    places = operand_def(Tensor)
    slots = operand_def(Tensor)
    ratio = prop_def(Int)

    def verify_(self) -> None:
        tokens, _ = self.sizes("result", *self.sizes("gates", *self.sizes("values", None, None)))
        self.verify_slots(tokens)
        self.positive("ratio")

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.window_domains() | {"positions": Positions(self.ratio.data)}


@irdl_op_definition
class IndexerOp(NnOp):
    """The numbers of the `K` best rows that each token sees, in rising order. If it sees fewer, zeros follow.

        q[j] = rope((query query_input)[j]);  score[u] = sum over j of (head_weights x)[j] * relu(q[j] · keys[u])

    The layer caches `keys [tokens, 1, I]`, with a `ratio`. Ties go to the lower row. RoPE rotates the last values of a
    query, or with `leading` the first. No sequence may be longer than `context`.

    With `candidates`, only their rows compete. A second result gives such blocks for later indexers: the block of the
    newest row, and those others whose highest scores are the best.
    """

    name = "nn.indexer"
    x = operand_def(Tensor)
    query_input = operand_def(Tensor)
    query = operand_def(Tensor)
    head_weights = operand_def(Tensor)
    keys = operand_def(Tensor)
    angles = operand_def(Tensor)
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    candidates = opt_operand_def(Tensor)
    best_blocks = opt_result_def(Tensor)
    context = prop_def(Int)
    block = opt_prop_def(Int)
    ratio = prop_def(Int, default_value=Int(1))
    pairs = prop_def(StringAttr, default_value=ADJACENT)
    leading = prop_def(Flag, default_value=Flag(False))

    def precise_operands(self) -> tuple[SSAValue, ...]:
        return (self.head_weights,)  # Rounded, they would choose other rows.

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        heads, width = self.sizes("head_weights", None, hidden)[0], self.sizes("keys", tokens, 1, None)[2]
        self.sizes("query", heads * width, self.sizes("query_input", tokens, None)[1])
        top_k = self.sizes("result", tokens, None, indices=True)[1]
        self.verify_rotation(tokens, width)
        self.verify_paging(tokens)
        self.positive("context", "ratio", "block")
        self.require(not (self.candidates and self.best_blocks), "either takes candidates or gives them")
        verify_blocks(self, "candidates", tokens, top_k)
        verify_blocks(self, "best_blocks", tokens, top_k)

    def domains(self) -> dict[str, Domain]:
        kept = max(shape_of(self.result)[1], rows_in_blocks(self.best_blocks, self.block))
        positions = Positions(self.ratio.data, full=2 * kept * self.ratio.data)
        return super().domains() | self.paged_domains() | {"positions": positions, "candidates": TopKRows()}


@irdl_op_definition
class WindowAttentionOp(NnOp):
    """Attention of H heads to rows of D values that are keys and values at once.

        q[h] = rope(unit((query query_input)[h]));  kv = rope(norm(kv x));  keep kv in a sliding-window cache
        rows = kv of the last `window` positions, and the compressed rows that the token sees
        o[h] = sum of exp(s) * row / (sum of exp(s) + exp(sinks[h])), where s = scale * q[h] · row
        result = output (join over g of group_output[g] (group g of the heads of o, each after inverse RoPE))

    The layer caches `compressed [tokens, 1, D]` from `nn.compressor`, with a `ratio`. With `chosen` from `nn.indexer`,
    only those rows count. RoPE rotates the last values of a head, and `unit` is `norm` without a weight. A
    `plain_query` does without it.

    With a `block`, the step's tokens come in blocks of that many. Each has the window of the last token of its block.
    With `shared`, the cache is that of the step's `nn.window_rows` of the same label.
    """

    name = "nn.window_attention"
    x = operand_def(Tensor)
    query_input = operand_def(Tensor)
    query = operand_def(Tensor)
    kv = operand_def(Tensor)
    kv_gain = operand_def(Tensor)
    sinks = operand_def(Tensor)
    group_output = operand_def(Tensor)
    output = operand_def(Tensor)
    angles = operand_def(Tensor)
    positions = operand_def(Tensor)
    places = operand_def(Tensor)
    slots = operand_def(Tensor)
    compressed = opt_operand_def(Tensor)
    tables = opt_operand_def(Tensor)
    pages = opt_operand_def(Tensor)
    chosen = opt_operand_def(Tensor)
    window = prop_def(Int)
    scale = prop_def(Real)
    eps = prop_def(Real)
    ratio = prop_def(Int, default_value=Int(1))
    pairs = prop_def(StringAttr, default_value=ADJACENT)
    plain_query = prop_def(Flag, default_value=Flag(False))
    block = prop_def(Int, default_value=Int(1))
    shared = prop_def(Flag, default_value=Flag(False))
    irdl_options = OPTIONAL_OPERANDS

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        (heads,), (width,) = self.sizes("sinks", None), self.sizes("kv_gain", None)
        self.sizes("query", heads * width, self.sizes("query_input", tokens, None)[1])
        self.sizes("kv", width, hidden)
        groups = shape_of(self.group_output)[0]
        self.require(isinstance(groups, int) and heads * width % groups == 0, "the heads must form equal groups")
        self.sizes("output", hidden, groups * self.sizes("group_output", groups, None, heads * width // groups)[1])
        self.sizes("result", tokens, hidden)
        self.together("compressed", "tables", "pages")
        self.require(self.chosen is None or self.compressed is not None, "chosen needs compressed")
        self.sizes("compressed", tokens, 1, width)
        self.sizes("chosen", tokens, None, indices=True)
        self.verify_rotation(tokens, width)
        self.verify_paging(tokens)
        self.verify_slots(tokens)
        self.positive("window", "ratio", "block")
        self.require(self.block.data == 1 or not self.compressed, "a block of tokens sees only a window")

    def domains(self) -> dict[str, Domain]:
        own = {"positions": Positions(self.ratio.data, full=self.window.data), "chosen": TopKRows()}
        return super().domains() | self.paged_domains() | self.window_domains() | own


@irdl_op_definition
class WindowRowsOp(NnOp):
    """The rows `rope(norm(kv x))` of `nn.window_attention`, which it keeps in a `shared` sliding-window cache.

    So a step can fill the cache of a layer that runs in another program, as a drafter's does.
    """

    name = "nn.window_rows"
    x = operand_def(Tensor)
    kv = operand_def(Tensor)
    kv_gain = operand_def(Tensor)
    angles = operand_def(Tensor)
    positions = operand_def(Tensor)
    places = operand_def(Tensor)
    slots = operand_def(Tensor)
    window = prop_def(Int)
    eps = prop_def(Real)
    pairs = prop_def(StringAttr, default_value=ADJACENT)

    def verify_(self) -> None:
        (tokens, hidden), (width,) = self.sizes("x", None, None), self.sizes("kv_gain", None)
        self.sizes("kv", width, hidden)
        self.sizes("result", tokens, 1, width)
        self.verify_rotation(tokens, width)
        self.verify_slots(tokens)
        self.positive("window")

    @property
    def fills_shared_cache(self) -> bool:
        return True

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.window_domains() | {"positions": Positions()}
