"""A decoder-only transformer, described apart from any family's or file's spelling of it."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

Pairs = Literal["adjacent", "halves"]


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
class Mla:
    heads: int
    query_rank: int | None
    latent: int
    plain: int
    """The values of a query or key that `rope` does not rotate."""
    value: int
    rope: Rope
    scale: float


@dataclass(frozen=True)
class Routing:
    """The settings of `nn.moe`."""

    top_k: int
    scoring: Literal["softmax", "sigmoid"] = "softmax"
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


@dataclass(frozen=True)
class Decoder:
    vocabulary: int
    hidden: int
    layers: int
    eps: float
    attention: Gqa | Mla
    mlp_width: int
    moe: Moe | None = None
    tied: bool = False
    """Whether the embedding serves as the head when the checkpoint has no head of its own."""
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_scale: float = 1.0
