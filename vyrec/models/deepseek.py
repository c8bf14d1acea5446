"""DeepSeek V2 and V3, R1 and Kimi-K2: latent attention, dense first layers, then shared and routed experts."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from vyrec.formats.checkpoint import Checkpoint
from vyrec.models.config import Config
from vyrec.models.decoder import Decoder, Mla, Moe, Pairs, Routing
from vyrec.models.gguf import GgufConfig
from vyrec.models.hub import HubConfig
from vyrec.models.rope import RopeParameters
from vyrec.models.tensor_names import GGUF
from vyrec.models.validation import Absent, Count, CountOrZero, HeadWidth, Length, ListOf, One, Positive, Width, only


class DeepSeek(Config):
    q_lora_rank: Width | None = None
    kv_lora_rank: Width
    first_k_dense_replace: CountOrZero = 0
    n_routed_experts: Count
    n_shared_experts: CountOrZero | None = None
    moe_intermediate_size: Width
    num_experts_per_tok: Count
    n_group: Count | None = None
    topk_group: Count | None = None
    routed_scaling_factor: Positive = 1.0
    norm_topk_prob: bool | None = False

    @abstractmethod
    def attention(self) -> Mla: ...

    @abstractmethod
    def experts(self) -> Moe: ...

    def decoder(self) -> Decoder:
        return self.decoder_with(self.attention(), self.experts())

    def mla(self, plain: int, rotated: int, value: int, pairs: Pairs = "adjacent") -> Mla:
        self.require(rotated % 2 == 0, "RoPE needs an even width", "qk_rope_head_dim")
        rotation = self.rotation()
        rope, scale = rotation.rope(rotated, pairs), rotation.mla_score_gain * (plain + rotated) ** -0.5
        return Mla(self.num_attention_heads, self.q_lora_rank, self.kv_lora_rank, plain, value, rope, scale)

    def moe(
        self, scoring: Literal["softmax", "sigmoid"], *, biased: bool, grouped: bool = True, normalise: bool = False
    ) -> Moe:
        experts, top_k, width = self.n_routed_experts, self.num_experts_per_tok, self.moe_intermediate_size
        groups = grouped and self.n_group or 1
        kept = grouped and self.topk_group or groups
        group_top = 2 if biased and kept < groups else 1
        sizes = ("n_routed_experts", "n_group", "topk_group") if groups > 1 else ("n_routed_experts",)
        self.require(experts % groups == 0, "experts must form equal groups", "n_routed_experts", "n_group")
        self.require(kept <= groups, f"at most {groups} groups can be kept", "topk_group", "n_group")
        self.require(group_top <= experts // groups, "a group needs two experts", "n_routed_experts", "n_group")
        choices = experts // groups * kept
        self.require(top_k <= choices, f"a token has {choices} experts to choose from", "num_experts_per_tok", *sizes)
        if kept == groups:
            groups = kept = 1
        routing = Routing(top_k, scoring, groups, kept, group_top, normalise, self.routed_scaling_factor)
        shared_width = width * (self.n_shared_experts or 0)
        return Moe(experts, width, routing, biased, shared_width, range(self.first_k_dense_replace))


class HubDeepSeek(HubConfig, DeepSeek):
    q_lora_rank: Width | None = 1536
    kv_lora_rank: Width = 512
    qk_nope_head_dim: HeadWidth = 128
    qk_rope_head_dim: HeadWidth = 64
    v_head_dim: HeadWidth = 128
    rope_interleave: bool | None = True
    moe_layer_freq: One = None
    index_topk: Absent = None

    def attention(self) -> Mla:
        pairs: Pairs = "adjacent" if self.rope_interleave else "halves"
        return self.mla(self.qk_nope_head_dim, self.qk_rope_head_dim, self.v_head_dim, pairs)


class HubDeepSeekV2(HubDeepSeek):
    architectures: ListOf[Annotated[str, only("DeepseekV2ForCausalLM")]] | None = None
    vocab_size: Length = 102400
    n_routed_experts: Count = 64
    n_shared_experts: CountOrZero | None = 2
    moe_intermediate_size: Width = 1407
    scoring_func: Annotated[Any, only("softmax")] = None
    topk_method: Annotated[Any, only("greedy", "group_limited_greedy")] = None
    rope_interleave: Annotated[bool, only(True)] = True

    def experts(self) -> Moe:
        # As in transformers, this router does not normalise, whatever `norm_topk_prob` says.
        return self.moe("softmax", biased=False, grouped=self.topk_method == "group_limited_greedy")


class HubDeepSeekV3(HubDeepSeek):
    architectures: ListOf[Annotated[str, only("DeepseekV3ForCausalLM")]] | None = None
    vocab_size: Length = 129280
    hidden_size: Width = 7168
    intermediate_size: Width = 18432
    num_hidden_layers: Count = 61
    num_attention_heads: Count = 128
    max_position_embeddings: Length = 4096
    first_k_dense_replace: CountOrZero = 3
    n_routed_experts: Count = 256
    n_shared_experts: CountOrZero | None = 1
    moe_intermediate_size: Width = 2048
    num_experts_per_tok: Count = 8
    n_group: Count | None = 8
    topk_group: Count | None = 4
    routed_scaling_factor: Positive = 2.5
    norm_topk_prob: bool | None = True
    scoring_func: Annotated[Any, only("sigmoid")] = None
    topk_method: Annotated[Any, only("noaux_tc")] = None

    def experts(self) -> Moe:
        return self.moe("sigmoid", biased=True, normalise=bool(self.norm_topk_prob))


SOFTMAX, SIGMOID = 1, 2


class GgufDeepSeek(GgufConfig, DeepSeek):
    prefix = "deepseek2."

    # Files that split `attn_kv_b` give the cache's widths as `key_length` and `value_length`, and the heads' here.
    key_length_mla: HeadWidth | None = Field(None, alias="attention.key_length_mla")
    value_length_mla: HeadWidth | None = Field(None, alias="attention.value_length_mla")
    head_dim: Width
    value_length: Width = Field(alias="attention.value_length")
    qk_rope_head_dim: HeadWidth
    yarn_log_multiplier: Positive = Field(0.0, alias="rope.scaling.yarn_log_multiplier")
    expert_gating_func: Annotated[int, only(SOFTMAX, SIGMOID)] = SOFTMAX
    biased: bool

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        biased = any(name.endswith(GGUF["router_bias"]) for name in checkpoint.tensors)
        return {**super().entries(checkpoint), "biased": biased}

    def rotation(self) -> RopeParameters:
        mscale = 10 * self.yarn_log_multiplier  # The file keeps one of the two, which all models set alike.
        return super().rotation().model_copy(update={"mscale": mscale, "mscale_all_dim": mscale})

    def attention(self) -> Mla:
        key, rotated = self.key_length_mla or self.head_dim, self.qk_rope_head_dim
        self.require(key > rotated, "a key must exceed its RoPE part", "key_length_mla", "head_dim", "qk_rope_head_dim")
        return self.mla(key - rotated, rotated, self.value_length_mla or self.value_length)

    def experts(self) -> Moe:
        sigmoid = self.expert_gating_func == SIGMOID
        return self.moe("sigmoid" if sigmoid else "softmax", biased=self.biased, normalise=bool(self.norm_topk_prob))
