"""The metadata of a GGUF file that every family has."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.models.config import Config
from vyrec.models.decoder import Gqa, Pairs
from vyrec.models.drafters.names import GGUF_MTP
from vyrec.models.rope import RopeParameters
from vyrec.models.tensor_names import GGUF
from vyrec.models.validation import CountOrZero, Factor, HeadWidth, Length, On, One, Positive, Theta, only

KEYS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "num_local_experts": "expert_count",
    "n_routed_experts": "expert_count",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "n_shared_experts": "expert_shared_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "first_k_dense_replace": "leading_dense_block_count",
    "n_group": "expert_group_count",
    "topk_group": "expert_group_used_count",
    "routed_scaling_factor": "expert_weights_scale",
    "norm_topk_prob": "expert_weights_norm",
    "q_lora_rank": "attention.q_lora_rank",
    "kv_lora_rank": "attention.kv_lora_rank",
    "qk_rope_head_dim": "rope.dimension_count",
    "index_n_heads": "attention.indexer.head_count",
    "index_head_dim": "attention.indexer.key_length",
    "index_topk": "attention.indexer.top_k",
    "sliding_window": "attention.sliding_window",
    "o_groups": "attention.output_group_count",
    "o_lora_rank": "attention.output_lora_rank",
    "compress_rope_theta": "attention.compress_rope_freq_base",
    "hc_mult": "hyper_connection.count",
    "hc_sinkhorn_iters": "hyper_connection.sinkhorn_iterations",
    "hc_eps": "hyper_connection.epsilon",
    "embedding_multiplier": "embedding_scale",
    "attention_multiplier": "attention.scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}
"""GGUF's spelling of Hugging Face's keys."""

WITHOUT_EFFECT = {"rope.scaling.finetuned", "expert_shared_feed_forward_length"}


class GgufConfig(Config, extra="forbid", alias_generator=lambda field: KEYS.get(field, field)):
    """Every key under the architecture's prefix describes the computation, so an unknown one is refused."""

    tensor_names = GGUF
    mtp_names = GGUF_MTP
    vocabulary_tensor: ClassVar[str] = GGUF["embedding"][0]
    """It has a row for each token."""
    gqa_pairs: ClassVar[Pairs] = "adjacent"  # The converter has reordered the rows of each query and key head.

    tie_word_embeddings: bool = True
    tensor_data_layout: Annotated[Any, only("reference", "Meta AI original pth")] = None
    nextn_predict_layers: CountOrZero = 0
    value_length: HeadWidth | None = Field(None, alias="attention.value_length")
    causal: On = Field(None, alias="attention.causal")
    qk_rope_head_dim: HeadWidth | None = None
    rope_theta: Theta = Field(10_000.0, alias="rope.freq_base")
    scaling: Annotated[Any, only("none", "linear", "yarn")] = Field("linear", alias="rope.scaling.type")
    factor: Factor = Field(1.0, alias="rope.scaling.factor")
    original_context: Length | None = Field(None, alias="rope.scaling.original_context_length")
    beta_fast: Factor | None = Field(None, alias="rope.scaling.yarn_beta_fast")
    beta_slow: Factor | None = Field(None, alias="rope.scaling.yarn_beta_slow")
    truncate: bool = Field(True, alias="rope.scaling.yarn_truncate")
    attention_factor: Positive | None = Field(None, alias="rope.scaling.yarn_attn_factor")
    extra_magnitude: One = Field(None, alias="rope.scaling.attn_factor")
    extrapolation: One = Field(None, alias="rope.scaling.yarn_ext_factor")

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        if (name := cls.vocabulary_tensor) not in checkpoint.tensors:
            raise CheckpointError(f"{checkpoint.path}: {name} is missing. Use a file that holds a whole model.")
        if len(shape := checkpoint.tensors[name].shape) != 2:
            raise CheckpointError(
                f"{checkpoint.tensors[name].file}: {name} has shape {list(shape)}, but it should be a matrix. "
                "Convert or fetch the file again."
            )
        required = {field.alias for field in cls.model_fields.values() if field.is_required()}
        entries = {}
        for prefixed, value in checkpoint.metadata.items():
            key = prefixed.removeprefix(cls.prefix)
            unset = value == 0 and not isinstance(value, bool) and key not in required  # GGUF has no null.
            if key != prefixed and key not in WITHOUT_EFFECT and not unset:
                entries[key] = value
        if "rope.scale_linear" in entries:  # The name in older files.
            entries.setdefault("rope.scaling.factor", entries.pop("rope.scale_linear"))
        return entries | {"vocab_size": shape[0]}

    @property
    def layers(self) -> int:
        """`block_count` includes the draft layers of multi-token prediction, which do not affect the logits."""
        layers = self.num_hidden_layers - self.nextn_predict_layers
        self.require(layers > 0, "some layer must not be a draft", "num_hidden_layers", "nextn_predict_layers")
        return layers

    def rotation(self) -> RopeParameters:
        return RopeParameters(
            rope_type="default" if self.scaling == "none" else self.scaling,
            rope_theta=self.rope_theta,
            factor=self.factor,
            original_max_position_embeddings=self.original_context or self.max_position_embeddings,
            beta_fast=self.beta_fast,
            beta_slow=self.beta_slow,
            truncate=self.truncate,
            attention_factor=self.attention_factor,
        )

    def gqa(self, scale: float | None = None, **features: Any) -> Gqa:
        gqa = super().gqa(scale, **features)
        head = gqa.width
        self.require(self.value_length in (None, head), f"values must be {head} wide, as keys are", "value_length")
        return gqa

    def rotated_width(self, head: int) -> int:
        self.require(self.qk_rope_head_dim in (None, head), f"RoPE must cover all {head} values", "qk_rope_head_dim")
        return head
