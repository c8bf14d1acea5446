"""GLM-5.3-Flash: hyper-connections around Kimi Delta Attention, or around latent attention to chosen blocks of rows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field
from xdsl.ir import SSAValue

from vyrec.models.decoder import Attention, Decoder, Layer, Mlp, Moe, Streams
from vyrec.models.deepseek_v4 import StreamCount
from vyrec.models.deepseek_v4_names import streams
from vyrec.models.deepseek_v32 import GGUF_V32, HUB_V32, INDEXED, SIZED_BY
from vyrec.models.drafters.kinds import Mtp
from vyrec.models.glm4 import EXPERT_COUNT
from vyrec.models.kimi_delta import (
    FULL,
    GGUF_KDA,
    HUB_KDA,
    KDA_SIZED_BY,
    LINEAR,
    GgufKimiDelta,
    HubKimiDelta,
    KimiDelta,
    LowerBound,
)
from vyrec.models.layers.delta_rule import DeltaRule
from vyrec.models.layers.latent import KEY_EPS
from vyrec.models.layers.nope_latent import NopeMla
from vyrec.models.shared_indexers import GgufSharedIndexers, HubSharedIndexers, SharedIndexers
from vyrec.models.streams_step import StreamsStep
from vyrec.models.tensor_names import Names
from vyrec.models.validation import Count, HeadWidth, Length, ListOf, On, Positive, PositiveOrZero, Width, only

HUB_NAMES: Names = {
    **HUB_V32,
    **HUB_KDA,
    **streams("attention", "hc_attn_", "attn_hc."),
    **streams("mlp", "hc_ffn_", "ffn_hc."),
    "indexer_gate": ("self_attn.indexer.index_kpool_compress_gate",),
    "indexer_offsets": ("self_attn.indexer.index_kpool_compress_ape",),
}
GGUF_NAMES: Names = {
    **GGUF_V32,
    **GGUF_KDA,
    **streams("attention", "hc_attn_", suffix=".weight"),
    **streams("mlp", "hc_ffn_", suffix=".weight"),
    "indexer_gate": ("indexer_compressor_gate.weight",),
    "indexer_offsets": ("indexer_compressor_ape.weight",),
}
OWN_SIZED_BY = {"indexer_(gate|offsets)": ("index_kpool", "index_head_dim"), ".*_streams.*": ("hc_mult", "hidden_size")}
LOWER_BOUND = -5.0
Zero = Annotated[int, only(0)]


class MeanStreamsStep(StreamsStep):
    def head_input(self, h: SSAValue) -> SSAValue:
        return self.mean_of_streams(h)


class Glm5Next(KimiDelta, SharedIndexers):
    step = MeanStreamsStep
    sized_by = SIZED_BY | KDA_SIZED_BY | OWN_SIZED_BY

    hc_mult: StreamCount = 4
    hc_sinkhorn_iters: Count = 20
    hc_eps: PositiveOrZero = 1e-6
    index_kpool: Count

    @abstractmethod
    def limits(self, routed: bool) -> Sequence[float]:
        """Each layer's SwiGLU clamp, of its routed experts or of its other MLPs. 0 is none."""

    def sparse_attention(self, **others: Any) -> NopeMla:
        pool = self.index_kpool
        self.require(self.index_topk % pool == 0, "an indexer chooses whole blocks", "index_topk", "index_kpool")
        indexer = replace(self.indexer(rotated=0), top_k=self.index_topk // pool)
        return self.nope_mla(eps=self.rms_norm_eps, indexer=indexer, pool=pool, **others)

    def attentions(self) -> list[Attention]:
        linear, is_linear, mla = self.delta_rule(), self.linear_layers(), self.sparse_attention()
        if not all(is_linear):
            self.require_an_indexer(is_linear.index(False))
        return [linear if is_linear[n] else replace(mla, reuses_indices=self.reuses[n]) for n in range(self.layers)]

    def clamped(self, layer: Layer, routed: float, others: float) -> Layer:
        if isinstance(moe := layer.feed_forward, Moe):
            return Layer(layer.attention, replace(moe, limit=routed or None, shared_limit=others or None))
        return Layer(layer.attention, Mlp(self.intermediate_size, others or None))

    def decoder(self) -> Decoder:
        layers = map(self.clamped, self.layers_with(self.attentions()), self.limits(True), self.limits(False))
        return self.decoder_of(list(layers), streams=Streams(self.hc_mult, self.hc_sinkhorn_iters, self.hc_eps))

    def mtp(self) -> Mtp:
        """It has no hyper-connections, and the clamps of the last layer."""
        layer = Layer(self.sparse_attention(), self.experts())
        return Mtp(self.clamped(layer, self.limits(True)[-1], self.limits(False)[-1]), self.mtp_names)


class HubGlm5Next(HubKimiDelta, Glm5Next, HubSharedIndexers):
    tensor_names = HUB_NAMES
    skipped = ("model.visual.*", "visual.*")

    architectures: ListOf[Annotated[str, only("Glm5NextForConditionalGeneration", "Glm5NextForCausalLM")]] | None = None
    vocab_size: Length = 154880
    hidden_size: Width = 4096
    intermediate_size: Width = 12288
    num_hidden_layers: Count = 45
    num_attention_heads: Count = 64
    head_dim: Any = None
    max_position_embeddings: Length = 1 << 20
    rms_norm_eps: Positive = 1e-5
    layer_types: ListOf[Annotated[str, only(LINEAR, FULL, *INDEXED)]] | None = None
    q_lora_rank: Width = 1536
    qk_nope_head_dim: HeadWidth = 256
    qk_rope_head_dim: Zero = 0
    v_head_dim: HeadWidth = 256
    index_n_heads: Count = 32
    index_head_dim: HeadWidth = 128
    index_topk: Width = 2048
    index_kpool: Count = 16
    linear_num_heads: Count = 64
    linear_lower_bound: LowerBound | None = LOWER_BOUND
    n_routed_experts: Count = Field(288, validation_alias=EXPERT_COUNT)
    n_group: Count | None = 1
    topk_group: Count | None = 1
    swiglu_limit: Positive | None = 10.0
    mhc: On = None
    index_kpool_compress: On = None
    index_kpool_always_select_tail: On = None

    def is_linear_by_default(self, layer: int) -> bool:
        return layer % 4 != 3

    def delta_rule(self) -> DeltaRule:
        bound, stated = self.linear_lower_bound, self.linear_attn_config
        if stated is not None:
            bound = stated.gate_lower_bound if "gate_lower_bound" in stated.model_fields_set else bound
            bound = LOWER_BOUND if bound is None and stated.safe_gate else bound
        return replace(super().delta_rule(), lower_bound=bound)

    def limits(self, routed: bool) -> Sequence[float]:
        return [self.swiglu_limit or 0.0] * self.layers


class GgufGlm5Next(GgufKimiDelta, Glm5Next, GgufSharedIndexers):
    prefix = "glm5-next."
    tensor_names = GGUF_NAMES

    q_lora_rank: Width
    qk_rope_head_dim: Zero = 0
    index_kpool: Count = Field(alias="attention.indexer.kpool")
    selects_tail: On = Field(None, alias="attention.indexer.kpool_select_tail")
    key_eps: Positive = Field(KEY_EPS, alias="attention.layer_norm_epsilon")
    swiglu_clamp_exp: ListOf[PositiveOrZero] | PositiveOrZero = 0.0
    swiglu_clamp_shexp: ListOf[PositiveOrZero] | PositiveOrZero | None = None

    def sparse_attention(self, **others: Any) -> NopeMla:
        return super().sparse_attention(key_eps=self.key_eps, **others)

    def limits(self, routed: bool) -> Sequence[float]:
        field = "swiglu_clamp_exp" if routed or self.swiglu_clamp_shexp is None else "swiglu_clamp_shexp"
        return self.of_each_layer(field) if isinstance(limit := getattr(self, field), list) else [limit] * self.layers


class EarlyGgufGlm5Next(GgufGlm5Next):
    """Files that were published before llama.cpp settled on the architecture's name."""

    prefix = "glm5next."
