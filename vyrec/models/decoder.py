"""A decoder-only transformer, described apart from any family's or file's spelling of it."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

Pairs = Literal["adjacent", "halves"]
Scoring = Literal["softmax", "sigmoid", "sqrt_softplus"]


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[float, ...]
    pairs: Pairs
    magnitude: float = 1.0

    @property
    def width(self) -> int:
        return 2 * len(self.frequencies)


@dataclass(frozen=True)
class Gqa:
    """Each head is as wide as `rope`."""

    heads: int
    key_heads: int
    rope: Rope
    scale: float


@dataclass(frozen=True)
class Indexer:
    """Chooses the `top_k` rows that a token attends to."""

    heads: int
    width: int
    top_k: int
    context: int


@dataclass(frozen=True)
class Mla:
    heads: int
    query_rank: int | None
    latent: int
    plain: int
    """The values of a query or key that `rope` does not rotate."""
    value: int
    rope: Rope
    scale: float
    indexer: Indexer | None = None


@dataclass(frozen=True)
class Compression:
    """A row for each block of `ratio` positions."""

    ratio: int
    overlaps: bool = False
    """Whether a row also draws on the block before."""
    indexer: Indexer | None = None


@dataclass(frozen=True)
class WindowAttention:
    heads: int
    width: int
    query_rank: int
    window: int
    groups: int
    group_rank: int
    ropes: tuple[Rope, ...]
    compressions: tuple[Compression | None, ...]
    """One for each layer, like `ropes`."""

    @property
    def rope(self) -> Rope:
        return self.ropes[0]


@dataclass(frozen=True)
class Streams:
    """Hyper-connections."""

    count: int
    iterations: int
    eps: float


@dataclass(frozen=True)
class Routing:
    """The settings of `nn.moe`."""

    top_k: int
    scoring: Scoring = "softmax"
    groups: int = 1
    kept_groups: int = 1
    group_top: int = 1
    normalise: bool = False
    scale: float = 1.0


@dataclass(frozen=True)
class Moe:
    experts: int
    width: int
    routing: Routing
    biased: bool = False
    shared_width: int = 0
    dense_layers: Container[int] = ()
    """These have an MLP instead."""
    hashed_layers: Container[int] = ()
    """These look up each token's experts in a table."""
    limits: tuple[float | None, ...] = ()
    shared_limits: tuple[float | None, ...] = ()
    """The `limit` of `nn.mlp` in each layer, as `limits` holds that of `nn.moe`."""


@dataclass(frozen=True)
class Decoder:
    vocabulary: int
    hidden: int
    layers: int
    eps: float
    attention: Gqa | Mla | WindowAttention
    mlp_width: int
    moe: Moe | None = None
    tied: bool = False
    """Whether the embedding serves as the head when the checkpoint has no head of its own."""
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    streams: Streams | None = None
