"""A decoder-only transformer, described apart from any family's or file's spelling of it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal, Protocol

from vyrec.errors import ConfigError

Pairs = Literal["adjacent", "halves"]
Activation = Literal["silu", "gelu_tanh"]
Scoring = Literal["softmax", "sigmoid", "sqrt_softplus"]


class Attention(Protocol):
    """Describes the part of a layer that mixes tokens: `Gqa`, `Mla`, `WindowAttention`, or a plugin's own dataclass."""

    method: ClassVar[str]
    """The method of `Step` that builds it, from the normalised input, the layer's `Weights` and this description."""


class FeedForward(Protocol):
    """Describes the part of a layer that works on each token alone: `Mlp`, `Moe`, or a plugin's own dataclass."""

    method: ClassVar[str]
    """The method of `Step` that builds it, as for `Attention`. It also labels the ops, as in `layers.3.moe`."""


@dataclass(frozen=True)
class Rope:
    """Rotary position embedding. Pair `i` rotates by `position * frequencies[i]`, and is scaled by `magnitude`."""

    frequencies: tuple[float, ...]
    pairs: Pairs
    """`adjacent` is the interleaved style, and `halves` is NeoX's."""
    magnitude: float = 1.0

    @property
    def width(self) -> int:
        """How many values of a head it rotates."""
        return 2 * len(self.frequencies)


@dataclass(frozen=True)
class Gqa:
    """Grouped-query attention. The scores are multiplied by `scale`.

    A family asks for the other fields as in `config.gqa(normed=True, gated=True)`.
    """

    method: ClassVar[str] = "gqa"

    heads: int
    key_heads: int
    rope: Rope
    scale: float
    plain: int = 0
    """The values of a head after those that `rope` rotates. `Config.rotated_width` decides it."""
    biased: bool = False
    """Whether the query, key and value projections have biases."""
    normed: bool = False
    """Whether each query and key head has an RMS norm before RoPE."""
    gated: bool = False
    """Whether a sigmoid gate multiplies each head's result. Its rows follow the head's own in the query projection."""
    window: int | None = None
    """With one, a token sees only so many positions, its own among them, in a sliding-window KV cache."""

    @property
    def width(self) -> int:
        """Of a head."""
        return self.rope.width + self.plain


@dataclass(frozen=True)
class Indexer:
    """Chooses the `top_k` rows of the KV cache that a token attends to, among at most `context`."""

    heads: int
    width: int
    top_k: int
    context: int


@dataclass(frozen=True)
class Mla:
    """Multi-head latent attention. With an `indexer`, it is DeepSeek V3.2's sparse attention."""

    method: ClassVar[str] = "mla"

    heads: int
    query_rank: int | None
    """Of the low-rank query projection, if there is one."""
    latent: int
    plain: int
    """The NoPE dimensions: the values of a query or key that `rope` does not rotate."""
    value: int
    rope: Rope
    scale: float
    indexer: Indexer | None = None
    indexer_pairs: Pairs = "halves"
    """The indexer's RoPE has the frequencies of `rope`, but may pair other values."""
    reuses_indices: bool = False
    """Whether it attends to the rows that the last indexer chose, and runs none of its own."""


@dataclass(frozen=True)
class Compression:
    """One row of the KV cache for each block of `ratio` positions."""

    ratio: int
    overlaps: bool = False
    """Whether a row also draws on the block before."""
    indexer: Indexer | None = None


@dataclass(frozen=True)
class Candidates:
    """Narrows the choice of later indexers to the `count` best blocks of `block` rows."""

    count: int
    block: int


@dataclass(frozen=True)
class SharedCompression:
    """DeepSeek V4.1's `Compression`. What a layer does not make, it takes from the latest layer that did."""

    ratio: int
    makes_rows: bool = False
    """Whether it makes the compressed rows and their index keys."""
    indexer: Indexer | None = None
    """Chooses among the rows."""
    candidates: Candidates | None = None
    """Those that its indexer picks for later ones."""


@dataclass(frozen=True)
class WindowAttention:
    """DeepSeek V4's attention to a sliding window and, with `compression`, to compressed rows of all before it."""

    method: ClassVar[str] = "window_attention"

    heads: int
    width: int
    query_rank: int
    window: int
    groups: int
    group_rank: int
    """The output projection narrows each of `groups` groups of heads to this."""
    rope: Rope
    compression: Compression | SharedCompression | None = None
    plain_query: bool = False
    """Whether the query heads do without a norm."""


@dataclass(frozen=True)
class Streams:
    """Hyper-connections (mHC): `count` residual streams, mixed by weights from `iterations` rounds of Sinkhorn."""

    count: int
    iterations: int
    eps: float


@dataclass(frozen=True)
class Mlp:
    """A dense SwiGLU, or with another `activation` a GeGLU."""

    method: ClassVar[str] = "mlp"

    width: int
    limit: float | None = None
    """The SwiGLU clamp."""
    activation: Activation = "silu"


@dataclass(frozen=True)
class Routing:
    """How a token chooses its experts: the attributes of `nn.moe`."""

    top_k: int
    scoring: Scoring = "softmax"
    groups: int = 1
    kept_groups: int = 1
    group_top: int = 1
    normalise: bool = False
    scale: float = 1.0


@dataclass(frozen=True)
class Moe:
    """A mixture of `experts` SwiGLUs of `width`, beside a shared expert if `shared_width` is not 0."""

    method: ClassVar[str] = "moe"

    experts: int
    width: int
    routing: Routing
    biased: bool = False
    """Whether a bias is added to the scores by which experts are chosen."""
    shared_width: int = 0
    dense_layers: Container[int] = ()
    """As the `moe` of a `Decoder`: the layers that have an MLP instead."""
    hashed: bool = False
    """Whether each token's experts are looked up in a table."""
    limit: float | None = None
    """The SwiGLU clamp of the routed experts."""
    shared_limit: float | None = None
    """That of the shared expert."""
    shared_gated: bool = False
    """Whether the shared expert is weighed by the sigmoid of one logit, from the role `shared_router`."""
    activation: Activation = "silu"
    """Of the routed experts and the shared one."""


@dataclass(frozen=True)
class Engram:
    """Adds to the residual streams the rows of a table that hashes of the latest tokens name."""

    token_map: tuple[int, ...] = field(repr=False)
    """The id that is hashed for each token. Tokens that read alike have the same."""
    pad: int
    """The id that stands before a sequence's start."""
    multipliers: tuple[int, ...]
    """One for each token of the longest n-gram, the newest first."""
    sizes: tuple[int, ...]
    offsets: tuple[int, ...]
    """Each head of each n-gram has so many rows of the table, from its offset on."""
    table: tuple[int, int]
    """The shape of the stored tensor, which may hold other layers' rows too."""


@dataclass(frozen=True)
class Layer:
    """One layer of a `Decoder`. Each of its parts reads the normalised residual stream, and adds to it.

    A family that overrides `Step.layer` may describe its layers by a subclass with more fields.
    """

    attention: Attention
    feed_forward: FeedForward
    engram: Engram | None = None
    """Comes before both, in DeepSeek V4.1."""


@dataclass(frozen=True)
class Decoder:
    """An embedding, a list of layers of any kinds, a norm and a head."""

    vocabulary: int
    hidden: int
    """The width of the residual stream."""
    layers: Sequence[Layer] | int
    """The layers, or a count of layers that `attention`, `mlp_width` and `moe` describe all at once."""
    eps: float
    """Of the RMS norms."""
    attention: Attention | None = None
    """With a count of layers, the attention of each."""
    mlp_width: int = 0
    """With a count of layers, the width of those that are dense."""
    moe: Moe | None = None
    """With a count of layers, the experts of all but its `dense_layers`."""
    tied: bool = False
    """Whether the embedding serves as the head when the checkpoint has no head of its own."""
    embedding_scale: float = 1.0
    """Multiplies the embedding."""
    residual_scale: float = 1.0
    """Multiplies what each part of a layer adds to the residual stream."""
    logit_scale: float = 1.0
    """Multiplies the logits."""
    streams: Streams | None = None
    """Hyper-connections, which `StreamsStep` builds."""
    gain_offset: float = 0.0
    """Is added at load to the weight of each `Step.norm`: 1 for a checkpoint that stores `weight - 1`."""

    @cached_property
    def stack(self) -> tuple[Layer, ...]:
        """Every layer in order, whichever way `layers` gives them."""
        attention, moe, mlp = self.attention, self.moe, Mlp(self.mlp_width)
        if isinstance(self.layers, int) and attention is not None:
            kinds = (mlp if moe is None or layer in moe.dense_layers else moe for layer in range(self.layers))
            return tuple(Layer(attention, kind) for kind in kinds)
        if isinstance(self.layers, int) or attention or moe:
            raise ConfigError(
                "a Decoder has a list of layers, or a count with the `attention` and `moe` of all. Give one of the two."
            )
        return tuple(self.layers)
