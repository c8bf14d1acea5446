"""The ops that the layers of `sparse_layers` decompose into. That module says where their rows lie."""

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, traits_def

from vyrec.dialects.nn.access import Access, KvRows, KvWindow, SameRow
from vyrec.dialects.nn.attention import operations_of_heads
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, NnOp, StoresAnyFormat
from vyrec.dialects.nn.domains import (
    Domain,
    Positions,
    TopKRows,
)
from vyrec.dialects.nn.kv_cache import rows_in_page
from vyrec.dialects.nn.sparse_layers import rows_in_blocks, verify_blocks
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.syntax import Int, Real

EVERY_POSITION = Int(1)


def top_k_positions(ratio: Int, kept: int, room: int) -> Positions:
    """For an op that keeps so many rows, and has room for the scores of so many, or for any number."""
    return Positions(ratio.data, full=2 * kept * ratio.data, below=room and (room + 1) * ratio.data - 1)


@irdl_op_definition
class PoolOp(NnOp):
    """The sum of `nn.compressor`, from the cached state of its `values` and of its `gates` before their `offsets`."""

    name = "nn.pool"
    values = operand_def(Tensor)
    gates = operand_def(Tensor)
    offsets = operand_def(Tensor)
    positions = operand_def(Tensor)
    places = operand_def(Tensor)
    slots = operand_def(Tensor)

    def verify_(self) -> None:
        (tokens, _, width), channels = self.sizes("result", None, 1, None), self.sizes("offsets", None, None)[1]
        self.require(channels in (width, 2 * width), f"offsets must be {width} or {2 * width} wide")
        self.sizes("gates", *self.sizes("values", None, 1, None, channels))
        self.verify_slots(tokens)

    def accesses(self) -> dict[str, Access]:
        ratio, channels = shape_of(self.offsets)
        blocks = KvWindow(ratio * channels // shape_of(self.result)[-1], every=ratio)
        return super().accesses() | {"values": blocks, "gates": blocks, "positions": SameRow(), "places": SameRow()}

    def kv_operations(self) -> int:
        return operations_of_heads(self.result)

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.window_domains(self.gates) | {"positions": Positions(shape_of(self.offsets)[0])}


@irdl_op_definition
class IndexerScoresOp(NnOp):
    """`result[t, u] = sum over j of weights[t, j] * relu(query[t, j] · keys[u])`, for the rows `u` that `t` sees.

    The rest is unspecified. So is all of it for a token that sees at most `top_k` rows, and has nothing to choose.
    With `candidates`, `u` counts only the rows of those blocks.
    """

    name = "nn.indexer_scores"
    query = operand_def(Tensor)
    weights = operand_def(Tensor)
    keys = operand_def(Tensor)
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    candidates = opt_operand_def(Tensor)
    top_k = prop_def(Int)
    ratio = prop_def(Int, default_value=EVERY_POSITION)
    block = opt_prop_def(Int)

    def verify_(self) -> None:
        tokens, heads, width = self.sizes("query", None, None, None)
        self.positive("top_k", "ratio", "block")
        self.sizes("weights", tokens, heads)
        self.sizes("keys", None, 1, rows_in_page(self.ratio.data), width)
        verify_blocks(self, "candidates", tokens, self.top_k.data)
        self.sizes("result", tokens, rows_in_blocks(self.candidates, self.block) or None)
        self.verify_paging(tokens)

    def accesses(self) -> dict[str, Access]:
        own = dict.fromkeys(("query", "weights", "positions", "tables", "candidates"), SameRow())
        keys = KvRows(self.ratio.data, rows_in_blocks(self.candidates, self.block), beyond=self.top_k.data)
        return super().accesses() | own | {"keys": keys}

    def kv_operations(self) -> int:
        return operations_of_heads(self.query)

    def domains(self) -> dict[str, Domain]:
        positions = top_k_positions(self.ratio, self.top_k.data, 0 if self.candidates else shape_of(self.result)[1])
        return super().domains() | self.paged_domains(self.keys) | {"positions": positions, "candidates": TopKRows()}

    @property
    def writes_rows_partly(self) -> bool:
        return True


@irdl_op_definition
class TopKIndicesOp(NnOp):
    """The result of `nn.indexer`, from that of `nn.indexer_scores`."""

    name = "nn.top_k_indices"
    ranks = operand_def(Tensor)
    positions = operand_def(Tensor)
    candidates = opt_operand_def(Tensor)
    ratio = prop_def(Int, default_value=EVERY_POSITION)
    block = opt_prop_def(Int)

    def verify_(self) -> None:
        tokens, _ = self.sizes("ranks", None, None)
        self.sizes("positions", tokens, indices=True)
        self.positive("ratio", "block")
        verify_blocks(self, "candidates", tokens, self.sizes("result", tokens, None, indices=True)[1])
        self.sizes("ranks", tokens, rows_in_blocks(self.candidates, self.block) or None)

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"ranks": SameRow(partly=True), "positions": SameRow(), "candidates": SameRow()}

    def domains(self) -> dict[str, Domain]:
        room = 0 if self.candidates else shape_of(self.ranks)[1]
        positions = top_k_positions(self.ratio, shape_of(self.result)[1], room)
        return super().domains() | {"positions": positions, "candidates": TopKRows()}


class BlockSelectionOp(NnOp):
    ranks = operand_def(Tensor)
    positions = operand_def(Tensor)
    block = prop_def(Int)
    ratio = prop_def(Int, default_value=EVERY_POSITION)

    def verify_(self) -> None:
        self.sizes("positions", self.sizes("ranks", None, None)[0], indices=True)
        self.positive("ratio", "block")

    def accesses(self) -> dict[str, Access]:
        return super().accesses() | {"ranks": SameRow(partly=True), "positions": SameRow()}


@irdl_op_definition
class BlockScoresOp(BlockSelectionOp):
    """The highest of each `block` scores from `nn.indexer_scores`, among the rows that a token sees.

    The rest is unspecified. So is all of it for a token that sees at most `top_k` blocks.
    """

    name = "nn.block_scores"
    top_k = prop_def(Int)

    def verify_(self) -> None:
        super().verify_()
        tokens, room = shape_of(self.ranks)
        self.sizes("result", tokens, -(-room // self.block.data))
        self.positive("top_k")

    def domains(self) -> dict[str, Domain]:
        kept, room = self.top_k.data * self.block.data, shape_of(self.ranks)[1]
        return super().domains() | {"positions": top_k_positions(self.ratio, kept, room)}

    @property
    def writes_rows_partly(self) -> bool:
        return True


@irdl_op_definition
class TopKBlocksOp(BlockSelectionOp):
    """The candidate blocks that `nn.indexer` gives, from the result of `nn.block_scores`."""

    name = "nn.top_k_blocks"

    def verify_(self) -> None:
        super().verify_()
        self.sizes("result", shape_of(self.ranks)[0], None, indices=True)

    def domains(self) -> dict[str, Domain]:
        kept, room = (shape_of(blocks)[1] * self.block.data for blocks in (self.result, self.ranks))
        return super().domains() | {"positions": top_k_positions(self.ratio, kept, room)}


@irdl_op_definition
class SparseAttentionOp(NnOp):
    """Attention of all heads to the same rows, which are keys and values at once.

    They are those of the last `window` positions in the sliding-window cache `recent`, and then those that the token
    sees in the paged cache `rows`, or only the `chosen` of these, if it sees more. `rope_query · rope_keys` adds to a
    score as in `nn.attention`. `exp(sinks[h])` adds to a softmax's sum.

    With a `pool`, `chosen` numbers whole blocks of that many rows, and the rows of the open block count too.

    With a `block`, the step's tokens come in blocks of that many. Each has the window of the last token of its block.
    """

    name = "nn.sparse_attention"
    query = operand_def(Tensor)
    positions = operand_def(Tensor)
    recent = opt_operand_def(Tensor)
    places = opt_operand_def(Tensor)
    slots = opt_operand_def(Tensor)
    rows = opt_operand_def(Tensor)
    tables = opt_operand_def(Tensor)
    pages = opt_operand_def(Tensor)
    chosen = opt_operand_def(Tensor)
    rope_query = opt_operand_def(Tensor)
    rope_keys = opt_operand_def(Tensor)
    sinks = opt_operand_def(Tensor)
    scale = prop_def(Real)
    window = opt_prop_def(Int)
    ratio = prop_def(Int, default_value=EVERY_POSITION)
    pool = prop_def(Int, default_value=Int(1))
    block = prop_def(Int, default_value=Int(1))
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(StoresAnyFormat())

    @property
    def keys(self) -> SSAValue:
        """One of its caches. They have the same width."""
        cache = self.rows or self.recent
        assert cache is not None
        return cache

    values = keys

    def verify_(self) -> None:
        tokens, heads, width = self.sizes("result", *self.sizes("query", None, None, None))
        self.together("recent", "places", "slots", "window")
        self.together("rows", "tables", "pages")
        self.together("rope_query", "rope_keys")
        self.positive("window", "ratio", "pool", "block")
        self.require(self.block.data == 1 or not self.rows, "a block of tokens sees only a window")
        self.require(self.recent or (self.rows and self.ratio.data == 1), "every token must see a row")
        self.require(self.rows or not self.chosen, "chosen needs rows")
        self.require(not (self.recent and self.rope_query), "a sliding-window cache has no rope_keys")
        self.sizes("recent", None, 1, None, width)
        self.sizes("rows", None, 1, height := rows_in_page(self.ratio.data), width)
        self.sizes("rope_keys", None, 1, height, *self.sizes("rope_query", tokens, heads, None)[2:])
        self.sizes("chosen", tokens, None, indices=True)
        self.sizes("sinks", heads)
        self.verify_paging(tokens)
        self.verify_slots(tokens)

    @property
    def kv_rows(self) -> KvRows:
        return KvRows(self.ratio.data, top_k=(shape_of(self.chosen)[1] + 1) * self.pool.data - 1 if self.chosen else 0)

    @property
    def kv_window(self) -> KvWindow:
        return KvWindow(self.window.data if self.window else 0)

    def accesses(self) -> dict[str, Access]:
        places = ("positions", "places") if self.block.data == 1 else ()
        own = dict.fromkeys(("query", "rope_query", "tables", "chosen", *places), SameRow())
        return super().accesses() | own | {"recent": self.kv_window, "rows": self.kv_rows, "rope_keys": self.kv_rows}

    def kv_operations(self) -> int:
        return operations_of_heads(self.query, self.rope_query, self.result)

    def domains(self) -> dict[str, Domain]:
        full = max(2 * self.kv_rows.top_k * self.ratio.data, self.kv_window.size)
        own = {"positions": Positions(self.ratio.data * self.pool.data, full), "chosen": TopKRows()}
        return super().domains() | self.paged_domains(self.rows) | self.window_domains(self.recent) | own
