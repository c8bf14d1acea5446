"""Multi-head latent attention, and an indexer over pooled keys."""

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, prop_def

from vyrec.dialects.nn.attention import AttendOp, SelfAttentionOp
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS, NnOp
from vyrec.dialects.nn.domains import (
    Domain,
    Positions,
    Positive,
    TopKRows,
)
from vyrec.dialects.nn.tensor import Tensor, shape_of
from vyrec.dialects.syntax import Int, Real


class MlaLike(NnOp):
    """The operands that latent attention has with RoPE and without."""

    x = operand_def(Tensor)
    query = operand_def(Tensor)
    kv_down = operand_def(Tensor)
    kv_gain = operand_def(Tensor)
    key_up = operand_def(Tensor)
    value_up = operand_def(Tensor)
    output = operand_def(Tensor)
    query_down = opt_operand_def(Tensor)
    query_gain = opt_operand_def(Tensor)
    query_input = opt_operand_def(Tensor)
    chosen = opt_operand_def(Tensor)
    eps = prop_def(Real)
    irdl_options = OPTIONAL_OPERANDS

    def verify_projections(self, shared: int) -> None:
        """`shared` is the width of the keys that all heads share."""
        tokens, hidden = self.sizes("x", None, None)
        heads, latent, nope = self.sizes("key_up", None, None, None)
        self.together("query_down", "query_gain")
        rank = hidden if self.query_down is None else self.sizes("query_down", None, hidden)[0]
        self.sizes("query_gain", rank)
        if self.query_input is not None:
            self.require(self.query_down is None, "takes only one of query_down and query_input")
            rank = self.sizes("query_input", tokens, None)[1]
        self.sizes("chosen", tokens, None, indices=True)
        self.sizes("query", heads * (nope + shared), rank)
        self.sizes("kv_down", latent + shared, hidden)
        self.sizes("kv_gain", latent)
        self.sizes("output", hidden, heads * self.sizes("value_up", heads, None, latent)[1])

    @property
    def shared_width(self) -> int:
        return shape_of(self.kv_down)[0] - shape_of(self.kv_gain)[0]

    def domains(self) -> dict[str, Domain]:
        return super().domains() | {"chosen": TopKRows()}


@irdl_op_definition
class MlaOp(MlaLike, SelfAttentionOp):
    """Multi-head latent attention, with H heads, a latent of C, N NoPE and R RoPE key dimensions, and V values.

        q[h] = qn[N] | qr[R] = query (norm(query_down x), or x without query_down)
        c[C] | kr[R] = kv_down x;  c = norm(c);  rotate qr and kr;  cache c and kr
        result = output (join over h of latent_attention(qn, qr, c, kr, key_up, value_up))

    `key_up` is `[H, C, N]` and `value_up` is `[H, V, C]`. Both norms use `eps`. A `query_input` is what `query`
    multiplies, for a model that shares it with `nn.indexer`. With that op's `chosen`, only those positions count.
    """

    name = "nn.mla"

    def verify_(self) -> None:
        self.verify_projections(self.hidden_and_rotated()[1])


@irdl_op_definition
class NopeMlaOp(MlaLike):
    """`nn.mla` that rotates nothing (NoPE). Its heads may share no key dimensions: R may be 0.

    With a `pool`, `chosen` is from `nn.pooled_indexer`. The positions of those blocks of `pool` count, and those of
    the block that is still open.
    """

    name = "nn.nope_mla"
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    scale = prop_def(Real)
    pool = prop_def(Int, default_value=Int(1))

    def verify_(self) -> None:
        tokens, hidden = self.sizes("x", None, None)
        rows, (latent,) = self.sizes("kv_down", None, hidden)[0], self.sizes("kv_gain", None)
        self.require(isinstance(rows, int) and isinstance(latent, int), "its weights need fixed sizes")
        self.verify_projections(max(rows - latent, 0))
        self.verify_paging(tokens)
        self.sizes("result", tokens, hidden)
        self.positive("pool")

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.paged_domains(ratio=self.pool.data)


@irdl_op_definition
class PooledIndexerOp(NnOp):
    """`nn.indexer` without RoPE, over one key for each whole block of P positions. It gives the numbers of blocks.

        k = layer_norm(key x);  g = gate x + offsets[position % P]
        keys[block] = sum over the block of softmax(g) * k, with a softmax for each channel

    The layer keeps `k` and `g` of the open block in a sliding-window cache, as `nn.compressor` does.
    """

    name = "nn.pooled_indexer"
    x = operand_def(Tensor)
    query_input = operand_def(Tensor)
    query = operand_def(Tensor)
    head_weights = operand_def(Tensor)
    key = operand_def(Tensor)
    gain = operand_def(Tensor)
    bias = operand_def(Tensor)
    gate = operand_def(Tensor)
    offsets = operand_def(Tensor)
    positions = operand_def(Tensor)
    tables = operand_def(Tensor)
    pages = operand_def(Tensor)
    places = operand_def(Tensor)
    slots = operand_def(Tensor)
    context = prop_def(Int)
    eps = prop_def(Real)

    def precise_operands(self) -> tuple[SSAValue, ...]:
        return self.head_weights, self.offsets  # Rounded, they would choose other blocks.

    def verify_(self) -> None:
        (tokens, hidden), (pool, width) = self.sizes("x", None, None), self.sizes("offsets", None, None)
        heads = self.sizes("head_weights", None, hidden)[0]
        self.require(isinstance(pool, int) and isinstance(heads, int), "its weights need fixed sizes")
        self.sizes("query", heads * width, self.sizes("query_input", tokens, None)[1])
        self.sizes("gate", *self.sizes("key", width, hidden))
        self.sizes("bias", *self.sizes("gain", width))
        self.sizes("result", tokens, None, indices=True)
        self.verify_paging(tokens)
        self.verify_slots(tokens)
        self.positive("context")

    def domains(self) -> dict[str, Domain]:
        pool = shape_of(self.offsets)[0]
        own = {"positions": Positions(pool, full=2 * shape_of(self.result)[1] * pool), "gain": Positive()}
        return super().domains() | self.paged_domains() | self.window_domains() | own


@irdl_op_definition
class LatentAttentionOp(AttendOp):
    """The core of MLA, where every head expands the same latent rows:

    score[h, u] = scale * (query[h] · key_up[h]ᵀ latents[u] + rope_query[h] · rope_keys[u])
    result[h] = sum over u of softmax(score[h])[u] * value_up[h] latents[u]

    With `chosen` from `nn.indexer`, `u` is only one of those.
    """

    name = "nn.latent_attention"
    query = operand_def(Tensor)
    rope_query = operand_def(Tensor)
    latents = operand_def(Tensor)
    rope_keys = operand_def(Tensor)
    key_up = operand_def(Tensor)
    value_up = operand_def(Tensor)
    positions = opt_operand_def(Tensor)
    tables = opt_operand_def(Tensor)
    pages = opt_operand_def(Tensor)
    chosen = opt_operand_def(Tensor)
    irdl_options = OPTIONAL_OPERANDS

    def verify_(self) -> None:
        tokens, heads, nope = self.sizes("query", None, None, None)
        latent = self.sizes("key_up", heads, None, nope)[1]
        self.cache_sizes("latents", 1, latent)
        self.require(not self.sizes("chosen", tokens, None, indices=True) or self.pages, "chosen needs pages")
        self.cache_sizes("rope_keys", 1, self.sizes("rope_query", tokens, heads, None)[2])
        self.sizes("result", tokens, heads, self.sizes("value_up", heads, None, latent)[1])

    def domains(self) -> dict[str, Domain]:
        return super().domains() | self.paged_domains(self.latents) | {"chosen": TopKRows()}
