"""A model given by a handful of sizes, with no checkpoint."""

from dataclasses import fields
from typing import Any, Self

from pydantic import ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from vyrec.errors import ConfigError, did_you_mean
from vyrec.models.decoder import Decoder, Mla, Moe, Routing
from vyrec.models.rope import RopeParameters
from vyrec.models.validation import Count, CountOrZero, HeadWidth, Length, Positive, Theta, Width, explain

WIDEST_DEFAULT_EXPERT = 2048


@dataclass(frozen=True, kw_only=True, config={"strict": True, "extra": "forbid", "allow_inf_nan": False})
class Ds4FlashConfig:
    """The sizes of the per-layer programs and of the model made of them. The defaults are DeepSeek-V3's."""

    vocab_size: Length = 129280
    hidden_dim: Width = 7168
    num_layers: Count = 61
    num_heads: Count = 128
    head_dim: HeadWidth = 128
    kv_lora_rank: Width = 512
    qk_rope_head_dim: HeadWidth = 64
    num_experts: Count = 256
    moe_top_k: Count = 8
    shared_expert_hidden_dim: Width = 18432
    rms_norm_eps: Positive = 1e-6
    max_seq_len: Length = 4096

    # Only the whole model reads the rest.
    expert_hidden_dim: Width | None = None
    """Of a routed expert. By default that of the shared expert, but at most 2048."""
    q_lora_rank: Width | None = None
    """By default queries are projected in one step."""
    num_dense_layers: CountOrZero = 0
    """The first layers, which have an MLP as wide as the shared expert and no routed experts."""
    rope_theta: Theta = 10_000.0

    @model_validator(mode="wrap")
    @classmethod
    def _check(cls, arguments: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            config = validate(arguments)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] != "unexpected_keyword_argument":
                raise ConfigError(explain(error)) from None
            key, keys = str(fault["loc"][0]), [field.name for field in fields(cls)]
            raise ConfigError(
                f"{key} is not a key of the model. Use any of {', '.join(keys)}.{did_you_mean(key, keys)}"
            ) from None
        for part, whole in (("moe_top_k", "num_experts"), ("qk_rope_head_dim", "head_dim")):
            if (value := getattr(config, part)) > (limit := getattr(config, whole)):
                raise ConfigError(f"{part} is {value}, but {whole} is only {limit}. Lower {part} or raise {whole}.")
        return config

    def decoder(self) -> Decoder:
        """DeepSeek's layers, whose keys have `head_dim` NoPE dimensions beside the RoPE ones."""
        head, shared = self.head_dim, self.shared_expert_hidden_dim
        rotated = self.qk_rope_head_dim + self.qk_rope_head_dim % 2  # RoPE rotates whole pairs.
        rope = RopeParameters(rope_theta=self.rope_theta).rope(rotated, "adjacent")
        mla = Mla(self.num_heads, self.q_lora_rank, self.kv_lora_rank, head, head, rope, (head + rotated) ** -0.5)
        width = self.expert_hidden_dim or min(shared, WIDEST_DEFAULT_EXPERT)
        moe = Moe(
            self.num_experts,
            width,
            Routing(self.moe_top_k),
            shared_width=shared,
            dense_layers=range(self.num_dense_layers),
        )
        return Decoder(self.vocab_size, self.hidden_dim, self.num_layers, self.rms_norm_eps, mla, shared, moe)
