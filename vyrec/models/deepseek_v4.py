"""DeepSeek V4: hyper-connections, attention to a window and to compressed rows, and experts in every layer."""

from abc import abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field

from vyrec.formats.checkpoint import Checkpoint
from vyrec.models.decoder import Compression, Decoder, Layer, Moe, Rope, Routing, Scoring, Streams, WindowAttention
from vyrec.models.deepseek_v4_names import GGUF_V4, HUB_V4, SIZED_BY
from vyrec.models.deepseek_v32 import Indexed
from vyrec.models.drafters.dspark_keys import DsparkKeys
from vyrec.models.drafters.kinds import Dspark, Mtp
from vyrec.models.drafters.names import HUB_V4_MTP
from vyrec.models.gguf import GgufConfig
from vyrec.models.hub import HubConfig
from vyrec.models.rope import RopeParameters
from vyrec.models.streams_step import StreamsStep
from vyrec.models.tensor_names import HUB, Names
from vyrec.models.validation import (
    STRICT,
    Count,
    CountOrZero,
    Fraction,
    HeadWidth,
    Length,
    ListOf,
    One,
    Positive,
    PositiveOrZero,
    Theta,
    Width,
    only,
)

SLIDING, SPARSE, HEAVY = "sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"
KINDS = {0: SLIDING, 4: SPARSE, 128: HEAVY}
"""Of attention, by an entry of `compress_ratios`."""
RATIOS = {kind: ratio for ratio, kind in KINDS.items()}
SCORINGS: dict[Any, Scoring] = {"sqrtsoftplus": "sqrt_softplus", "sigmoid": "sigmoid"}
GGUF_SCORINGS: dict[int, Scoring] = {2: "sigmoid", 4: "sqrt_softplus"}
EVEN = "RoPE needs an even width"

Ratio = Annotated[int, only(*KINDS)]
StreamCount = Annotated[int, Field(gt=0, le=64)]


class DeepSeekV4(Indexed):
    step = StreamsStep
    sized_by = SIZED_BY

    head_dim: HeadWidth
    q_lora_rank: Width
    sliding_window: Length
    o_groups: Count
    o_lora_rank: Width
    compress_rope_theta: Theta
    hc_mult: StreamCount
    hc_sinkhorn_iters: Count
    hc_eps: PositiveOrZero
    n_routed_experts: Count
    num_experts_per_tok: Count
    moe_intermediate_size: Width
    routed_scaling_factor: Positive = 1.0

    @abstractmethod
    def attention_kinds(self) -> Sequence[str]: ...

    @abstractmethod
    def hashed_layers(self) -> Container[int]: ...

    @abstractmethod
    def rope(self, compressed: bool) -> Rope:
        """Of a layer with or without compressed rows."""

    @abstractmethod
    def experts(self) -> list[Moe]: ...

    def ratio(self, kind: str) -> int:
        return RATIOS[kind]

    def normalises(self) -> bool:
        """DeepSeek's code for V4 has no `norm_topk_prob`: it always normalises the chosen experts' scores."""
        return True

    def decoder(self) -> Decoder:
        streams = Streams(self.hc_mult, self.hc_sinkhorn_iters, self.hc_eps)
        return self.decoder_of(list(map(Layer, self.attentions(), self.experts())), streams=streams)

    def draft_layer(self) -> Layer:
        """It has only a window, and routes by score."""
        return Layer(self.sliding(), replace(self.experts()[-1], biased=True, hashed=False))

    def mtp(self) -> Mtp | None:
        return Mtp(self.draft_layer(), self.mtp_names, has_streams=True)

    def sliding(self) -> WindowAttention:
        """The attention of a layer without compressed rows."""
        heads, width = self.num_attention_heads, self.head_dim
        sizes = ("num_attention_heads", "head_dim", "o_groups")
        self.require(heads * width % self.o_groups == 0, "the values of the heads must form equal groups", *sizes)
        return WindowAttention(
            heads=heads,
            width=width,
            query_rank=self.q_lora_rank,
            window=self.sliding_window,
            groups=self.o_groups,
            group_rank=self.o_lora_rank,
            rope=self.rope(compressed=False),
        )

    def attentions(self) -> list[WindowAttention]:
        kinds, sliding, compressed = self.attention_kinds(), self.sliding(), self.rope(compressed=True)
        compressions = {HEAVY: Compression(self.ratio(HEAVY))} if HEAVY in kinds else {}
        if SPARSE in kinds:
            compressions[SPARSE] = Compression(
                self.ratio(SPARSE), overlaps=True, indexer=self.indexer(compressed.width)
            )
        others = {kind: replace(sliding, rope=compressed, compression=rows) for kind, rows in compressions.items()}
        return [others.get(kind, sliding) for kind in kinds]

    def moe(self, scoring: Scoring, shared: int, limits: list[float], shared_limits: list[float]) -> list[Moe]:
        experts, top_k, width = self.n_routed_experts, self.num_experts_per_tok, self.moe_intermediate_size
        sizes = ("num_experts_per_tok", "n_routed_experts")
        self.require(top_k <= experts, "a token cannot use more experts than exist", *sizes)
        routing = Routing(top_k, scoring, normalise=self.normalises(), scale=self.routed_scaling_factor)
        moe, hashed = Moe(experts, width, routing, shared_width=shared * width), self.hashed_layers()
        return [
            replace(moe, biased=n not in hashed, hashed=n in hashed, limit=own or None, shared_limit=other or None)
            for n, (own, other) in enumerate(zip(limits, shared_limits, strict=True))
        ]

    def skips(self, tensor: str) -> bool:
        """The draft model, and the routing bias of a layer that ranks no experts."""
        (prefix,), hashed = self.stored_names["layer"], self.hashed_layers()
        layer, _, name = tensor.removeprefix(prefix).partition(".")
        is_idle_bias = name in self.tensor_names["router_bias"] and layer.isdecimal() and int(layer[:9]) in hashed
        return is_idle_bias or tensor.startswith(("mtp.", "model.mtp."))


class PartialRope(RopeParameters):
    partial_rotary_factor: Fraction | None = None


class Ropes(PartialRope):
    """Either the scaling of the layers with compressed rows, or the whole of both kinds."""

    main: PartialRope | None = None
    compress: PartialRope | None = None


class CompressRates(BaseModel):
    model_config = STRICT

    compressed_sparse_attention: Count | None = None
    heavily_compressed_attention: Count | None = None


class HubDeepSeekV4(HubConfig, DeepSeekV4):
    exponent_scales = True

    architectures: ListOf[Annotated[str, only("DeepseekV4ForCausalLM")]] | None = None
    vocab_size: Length = 129280
    num_hidden_layers: Count = 43
    num_attention_heads: Count = 64
    max_position_embeddings: Length = 1048576
    head_dim: HeadWidth = 512
    q_lora_rank: Width = 1024
    sliding_window: Length = 128
    o_groups: Count = 8
    o_lora_rank: Width = 1024
    index_n_heads: Count = 64
    index_head_dim: HeadWidth = 128
    index_topk: Width = 512
    compress_rope_theta: Theta = 160_000.0
    rope_scaling: Ropes | None = None
    rope_parameters: Ropes | None = None
    hc_mult: StreamCount = 4
    hc_sinkhorn_iters: Count = 20
    hc_eps: PositiveOrZero = 1e-6
    n_routed_experts: Count = Field(256, validation_alias=AliasChoices("num_local_experts", "n_routed_experts"))
    moe_intermediate_size: Width = Field(
        2048, validation_alias=AliasChoices("intermediate_size", "moe_intermediate_size")
    )
    num_experts_per_tok: Count = 6
    routed_scaling_factor: Positive = 1.5
    scoring_func: Annotated[str, only(*SCORINGS)] = "sqrtsoftplus"
    topk_method: Annotated[Any, only("noaux_tc")] = None
    swiglu_limit: PositiveOrZero = 10.0
    """In DeepSeek's code, 0 is no limit."""
    n_shared_experts: One = None

    # Transformers saves each of these, and prefers it to DeepSeek's key below it.
    layer_types: ListOf[Annotated[str, only(*RATIOS)]] | None = None
    compress_ratios: ListOf[Ratio] | None = None
    mlp_layer_types: ListOf[Annotated[str, only("hash_moe", "moe")]] | None = None
    num_hash_layers: CountOrZero | None = None
    partial_rotary_factor: Fraction | None = None
    qk_rope_head_dim: HeadWidth | None = None

    compress_rates: CompressRates | None = None
    compress_rate_csa: Count | None = None
    compress_rate_hca: Count | None = None

    is_resaved: bool
    tensor_names = HUB_V4
    mtp_names = HUB_V4_MTP

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        is_resaved = any(name.startswith(HUB["layer"]) for name in checkpoint.tensors)
        return {**super().entries(checkpoint), "is_resaved": is_resaved}

    @property
    def stored_names(self) -> Names:
        """Transformers keeps its own prefix, even where it restores DeepSeek's names."""
        return HUB_V4 | {"layer": HUB["layer"]} if self.is_resaved else HUB_V4

    def dspark(self) -> Dspark:
        """V4 names the layers whose outputs it reads."""
        described = DsparkKeys.read(self._metadata).describe(self.draft_layer())
        return replace(described, taps=tuple(layer + 1 for layer in described.taps))

    def attention_kinds(self) -> Sequence[str]:
        if self.layer_types is not None:
            return self.of_each_layer("layer_types")
        if self.compress_ratios is not None:
            return [KINDS[ratio] for ratio in self.of_each_layer("compress_ratios")]
        return [SPARSE if layer > 2 and layer % 2 else HEAVY for layer in range(self.layers)]

    def ratio(self, kind: str) -> int:
        overriding = self.compress_rate_csa if kind == SPARSE else self.compress_rate_hca
        ratio = overriding or (getattr(self.compress_rates, kind) if self.compress_rates else RATIOS[kind])
        self.require(ratio is not None, f"{kind} needs a rate", "compress_rates")
        return ratio

    def hashed_layers(self) -> Container[int]:
        if self.mlp_layer_types is None:
            return range(3 if self.num_hash_layers is None else self.num_hash_layers)
        return {layer for layer, kind in enumerate(self.of_each_layer("mlp_layer_types")) if kind == "hash_moe"}

    def experts(self) -> list[Moe]:
        limits = [self.swiglu_limit] * self.layers
        return self.moe(SCORINGS[self.scoring_func], 1, limits, limits)

    def rope(self, compressed: bool) -> Rope:
        sizes = ("head_dim", "partial_rotary_factor", "qk_rope_head_dim")
        stated = None if self.partial_rotary_factor else self.qk_rope_head_dim
        self.require((stated or 0) % 2 == 0, EVEN, "qk_rope_head_dim")
        keys = self.rope_keys(compressed)
        share = keys.pop("partial_rotary_factor", self.partial_rotary_factor)
        width = stated if stated and not share else int(self.head_dim * (share or 1 / 8))
        pairs = -(-width // 2)  # The product can fall just short of an even width. Transformers leaves it odd.
        self.require(0 < 2 * pairs <= self.head_dim, "RoPE must rotate some pairs, within a head", *sizes)
        rotation = RopeParameters.model_validate(keys)
        return rotation.rope(2 * pairs if rotation.kind == "yarn" else width, "adjacent")

    def rope_keys(self, compressed: bool) -> dict[str, Any]:
        stated = (given for given in (self.rope_scaling, self.rope_parameters) if given and given.model_fields_set)
        given = next(stated, Ropes()).model_dump(exclude_unset=True, exclude_none=True)
        keys = {"rope_theta": self.rope_theta, "original_max_position_embeddings": self.max_position_embeddings}
        if {"main", "compress"} <= given.keys():
            return keys | given["compress" if compressed else "main"]
        if not compressed:
            return keys
        scaling = {key: given[key] for key in given.keys() - {"main", "compress", "partial_rotary_factor"}}
        overriding = self.model_dump(include={"original_max_position_embeddings"}, exclude_none=True)
        return keys | {"attention_factor": 1.0} | scaling | overriding | {"rope_theta": self.compress_rope_theta}


class GgufDeepSeekV4(GgufConfig, DeepSeekV4):
    prefix = "deepseek4."
    tensor_names = GGUF_V4

    intermediate_size: Width = 1
    """No layer is dense."""
    num_key_value_heads: One = None
    head_dim: HeadWidth
    qk_rope_head_dim: HeadWidth
    compress_ratios: ListOf[Ratio] = Field(alias="attention.compress_ratios")
    embedding_length_out: Width | None = None
    """Of what a draft model reads."""
    n_shared_experts: Count = 1
    n_group: One = None
    topk_group: One = None
    norm_topk_prob: bool = True
    expert_gating_func: Annotated[int, only(*GGUF_SCORINGS)]
    hash_layer_count: CountOrZero = 0
    swiglu_clamp_exp: ListOf[PositiveOrZero]
    swiglu_clamp_shexp: ListOf[PositiveOrZero] | None = None

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        entries = dict(super().entries(checkpoint))
        if not any(".nextn." in name for name in checkpoint.tensors):
            entries.pop("nextn_predict_layers", None)  # Some files count draft layers that they left out.
        for key in ("swiglu_clamp_exp", "swiglu_clamp_shexp"):
            if isinstance(limit := checkpoint.metadata.get(cls.prefix + key), float):
                entries[key] = [limit] * len(checkpoint.tensors)  # One for all layers, which are fewer than tensors.
        return entries

    def attention_kinds(self) -> Sequence[str]:
        return [KINDS[ratio] for ratio in self.of_each_layer("compress_ratios")]

    def hashed_layers(self) -> Container[int]:
        return range(self.hash_layer_count)

    def experts(self) -> list[Moe]:
        limits = self.of_each_layer("swiglu_clamp_exp")
        shared_limits = limits if self.swiglu_clamp_shexp is None else self.of_each_layer("swiglu_clamp_shexp")
        return self.moe(GGUF_SCORINGS[self.expert_gating_func], self.n_shared_experts, limits, shared_limits)

    def rope(self, compressed: bool) -> Rope:
        width = self.qk_rope_head_dim
        self.require(width % 2 == 0, EVEN, "qk_rope_head_dim")
        self.require(width <= self.head_dim, "RoPE must stay within a head", "qk_rope_head_dim", "head_dim")
        self.require(self.value_length in (None, self.head_dim), "keys serve as values", "value_length", "head_dim")
        if not compressed:
            return RopeParameters(rope_theta=self.rope_theta).rope(width, "adjacent")
        own = {"rope_theta": self.compress_rope_theta, "attention_factor": self.attention_factor or 1.0}
        return self.rotation().model_copy(update=own).rope(width, "adjacent")
