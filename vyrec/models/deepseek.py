"""DeepSeek V2 and V3, R1 and Kimi-K2: latent attention, dense first layers, then shared and routed experts."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from vyrec.formats.checkpoint import Checkpoint
from vyrec.models.config import Config
from vyrec.models.decoder import Attention, Decoder, Layer, Mla, Mlp, Moe, Pairs, Routing
from vyrec.models.drafters.kinds import Mtp
from vyrec.models.gguf import GgufConfig
from vyrec.models.hub import HubConfig
from vyrec.models.omitted_keys import omitted_keys
from vyrec.models.rope import RopeParameters
from vyrec.models.tensor_names import GGUF, HUB
from vyrec.models.validation import Absent, Count, CountOrZero, HeadWidth, Length, ListOf, One, Positive, Width, only

YARN_CONTEXT = 4096


class DeepSeek(Config):
    normalises_one_expert: ClassVar[bool] = False
    """Before V3.2, the publishers' code leaves a token's only expert its score, where transformers makes it 1."""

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
    def head_widths(self) -> tuple[int, int, int]:
        """Of a head's NoPE dimensions, its RoPE dimensions and its values."""

    def attention(self) -> Mla:
        return self.mla(*self.head_widths())

    @abstractmethod
    def experts(self) -> Moe: ...

    def decoder(self) -> Decoder:
        return self.decoder_with(self.attention(), self.experts())

    def mtp(self) -> Mtp | None:
        return Mtp(Layer(self.mtp_attention(), self.experts()), self.mtp_names)

    def mtp_attention(self) -> Attention:
        return self.attention()

    def layers_with(self, attentions: Sequence[Attention]) -> list[Layer]:
        """For a model whose layers differ in their attention."""
        moe, mlp = self.experts(), Mlp(self.intermediate_size)
        return [Layer(kind, mlp if layer in moe.dense_layers else moe) for layer, kind in enumerate(attentions)]

    def mla(self, plain: int, rotated: int, value: int, pairs: Pairs = "adjacent") -> Mla:
        self.require(rotated % 2 == 0, "RoPE needs an even width", "qk_rope_head_dim")
        rotation = self.rotation()
        rope, scale = rotation.rope(rotated, pairs), rotation.mla_score_gain * (plain + rotated) ** -0.5
        return Mla(self.num_attention_heads, self.q_lora_rank, self.kv_lora_rank, plain, value, rope, scale)

    @property
    def normalises(self) -> bool:
        return bool(self.norm_topk_prob) and (self.num_experts_per_tok > 1 or self.normalises_one_expert)

    def moe(self, scoring: Literal["softmax", "sigmoid"], *, biased: bool, grouped: bool = True) -> Moe:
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
        # V2's router normalises or scales. V3's, which brought the bias, does both.
        scale = 1.0 if self.normalises and scoring == "softmax" and not biased else self.routed_scaling_factor
        routing = Routing(top_k, scoring, groups, kept, group_top, self.normalises, scale)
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

    def rotation(self) -> RopeParameters:
        """DeepSeek's code has its own defaults for YaRN, and obeys either `mscale` without the other."""
        if (rotation := super().rotation()).kind != "yarn":
            return rotation
        stated = (given for given in (self.rope_scaling, self.rope_parameters, self) if given)
        context = next(filter(None, (given.original_max_position_embeddings for given in stated)), YARN_CONTEXT)
        mscale = 1.0 if rotation.mscale is None else rotation.mscale
        magnitude = rotation.attention_factor or rotation.gain(mscale) / rotation.gain(rotation.mscale_all_dim or 0)
        return rotation.model_copy(update={"original_max_position_embeddings": context, "attention_factor": magnitude})

    def head_widths(self) -> tuple[int, int, int]:
        return self.qk_nope_head_dim, self.qk_rope_head_dim, self.v_head_dim

    def attention(self) -> Mla:
        return self.mla(*self.head_widths(), "adjacent" if self.rope_interleave else "halves")


class HubDeepSeekV2(HubDeepSeek):
    architectures: ListOf[Annotated[str, only("DeepseekV2ForCausalLM")]] | None = None
    vocab_size: Length = 102400
    n_routed_experts: Count = 64
    n_shared_experts: CountOrZero | None = 2
    moe_intermediate_size: Width = 1407
    scoring_func: Annotated[Any, only("softmax")] = None
    topk_method: Annotated[Any, only("greedy", "group_limited_greedy")] = None
    rope_interleave: Annotated[bool, only(True)] = True

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        """DeepSeek's default is no shared experts, and transformers' is two. The weights show which one was meant."""
        (shared,), entries = HUB["shared_up"], super().entries(checkpoint)
        if checkpoint.tensors and not any(name.endswith(shared) for name in checkpoint.tensors):
            return {"n_shared_experts": None, **entries}
        return entries

    def experts(self) -> Moe:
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
        return self.moe("sigmoid", biased=True)


class HubAfterV3(HubDeepSeekV3):
    """What later models with V3's experts have in common."""

    normalises_one_expert = True

    mlp_layer_types: ListOf[Annotated[str, only("dense", "sparse")]] | None = None

    def experts(self) -> Moe:
        if self.mlp_layer_types is None:
            return super().experts()
        kinds = self.of_each_layer("mlp_layer_types")
        return replace(super().experts(), dense_layers={layer for layer, kind in enumerate(kinds) if kind == "dense"})


SOFTMAX, SIGMOID = 1, 2


class GgufDeepSeek(GgufConfig, DeepSeek):
    prefix = "deepseek2."
    omits_keys: ClassVar[bool] = True
    """Whether the architecture is older than some keys that its models need."""

    # Files that split `attn_kv_b` give the cache's widths as `key_length` and `value_length`, and the heads' here.
    key_length_mla: HeadWidth | None = Field(None, alias="attention.key_length_mla")
    value_length_mla: HeadWidth | None = Field(None, alias="attention.value_length_mla")
    head_dim: Width
    value_length: Width = Field(alias="attention.value_length")
    qk_rope_head_dim: HeadWidth
    yarn_log_multiplier: Positive = Field(0.0, alias="rope.scaling.yarn_log_multiplier")
    expert_gating_func: Annotated[int, only(SOFTMAX, SIGMOID)] | None = None
    biased: bool

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        stated = super().read(checkpoint)
        return stated.model_copy(update=omitted_keys(stated.scoring, dict(stated))) if cls.omits_keys else stated

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        biased = any(name.endswith(GGUF["router_bias"]) for name in checkpoint.tensors)
        return {**super().entries(checkpoint), "biased": biased}

    def skips(self, tensor: str) -> bool:
        """ik_llama.cpp's files have `attn_kv_b`, and beside it the same values in two tensors."""
        return tensor.endswith(GGUF["key_up"] + GGUF["value_up"]) or super().skips(tensor)

    def rotation(self) -> RopeParameters:
        mscale = 10 * self.yarn_log_multiplier  # The file keeps one of the two, which all models set alike.
        return super().rotation().model_copy(update={"mscale": mscale, "mscale_all_dim": mscale})

    def head_widths(self) -> tuple[int, int, int]:
        key, rotated = self.key_length_mla or self.head_dim, self.qk_rope_head_dim
        self.require(key > rotated, "a key must exceed its RoPE part", "key_length_mla", "head_dim", "qk_rope_head_dim")
        return key - rotated, rotated, self.value_length_mla or self.value_length

    @property
    def scoring(self) -> Literal["softmax", "sigmoid"]:
        """The key is missing from V2's first files, and wherever the config had no `scoring_func`. V2 has no bias."""
        is_sigmoid = self.biased if self.expert_gating_func is None else self.expert_gating_func == SIGMOID
        return "sigmoid" if is_sigmoid else "softmax"

    def experts(self) -> Moe:
        return self.moe(self.scoring, biased=self.biased)
