"""Qwen3.5 to 3.8: Gated DeltaNet in three layers of four, and gated grouped-query attention in the others."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from vyrec.models.config import Config
from vyrec.models.decoder import Decoder, Layer, Mlp, Moe
from vyrec.models.drafters.kinds import Mtp
from vyrec.models.drafters.names import HUB_QWEN_MTP
from vyrec.models.layers.delta_rule import DeltaRule
from vyrec.models.partial_rope import GgufPartialRope, HubPartialRope
from vyrec.models.qwen3_5_names import GGUF_QWEN3_5, HUB_QWEN3_5, SIZED_BY
from vyrec.models.validation import Count, Fraction, HeadWidth, Length, ListOf, On, Width, only

LINEAR, FULL = "linear_attention", "full_attention"
Taps = Annotated[int, Field(ge=2, le=16)]


class Qwen35(Config):
    sized_by = SIZED_BY
    gain_offset: ClassVar[float]

    full_attention_interval: Count = 4

    @abstractmethod
    def delta_rule(self) -> DeltaRule: ...

    @abstractmethod
    def stated_linear_layers(self) -> list[bool] | None: ...

    def feed_forward(self) -> Mlp | Moe:
        return Mlp(self.intermediate_size)

    def decoder(self) -> Decoder:
        delta, gqa, feed_forward = self.delta_rule(), self.gqa(normed=True, gated=True), self.feed_forward()
        heads = "linear_num_value_heads", "linear_num_key_heads"
        self.require(delta.heads % delta.key_heads == 0, "value heads must share key heads evenly", *heads)
        usual = [bool((layer + 1) % self.full_attention_interval) for layer in range(self.layers)]
        kinds = (delta if is_linear else gqa for is_linear in self.stated_linear_layers() or usual)
        layers = [Layer(kind, feed_forward) for kind in kinds]
        return self.decoder_of(layers, gain_offset=self.gain_offset)

    def mtp(self) -> Mtp:
        return Mtp(Layer(self.gqa(normed=True, gated=True), self.feed_forward()), self.mtp_names)


class HubQwen35(HubPartialRope, Qwen35):
    tensor_names = HUB_QWEN3_5
    mtp_names = HUB_QWEN_MTP
    skipped = ("model.visual.*", "visual.*", "model.language_model.visual.*", "mtp.*")
    gain_offset = 1.0

    architectures: ListOf[Annotated[str, only("Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM")]] | None = None
    vocab_size: Length = 248320
    intermediate_size: Width = 12288
    num_attention_heads: Count = 16
    num_key_value_heads: Count = 4
    head_dim: HeadWidth = 256
    max_position_embeddings: Length = 32768
    partial_rotary_factor: Fraction = 0.25
    layer_types: ListOf[Annotated[str, only(LINEAR, FULL)]] | None = None
    linear_num_value_heads: Count = 32
    linear_num_key_heads: Count = 16
    linear_key_head_dim: HeadWidth = 128
    linear_value_head_dim: HeadWidth = 128
    linear_conv_kernel_dim: Taps = 4
    attn_output_gate: On = None
    output_gate_type: Annotated[Any, only("swish", "silu")] = None

    def delta_rule(self) -> DeltaRule:
        heads = self.linear_num_value_heads, self.linear_num_key_heads
        return DeltaRule(*heads, self.linear_key_head_dim, self.linear_value_head_dim, self.linear_conv_kernel_dim)

    def stated_linear_layers(self) -> list[bool] | None:
        return [kind == LINEAR for kind in self.of_each_layer("layer_types")] if self.layer_types else None


class GgufQwen35(GgufPartialRope, Qwen35):
    prefix = "qwen35."
    tensor_names = GGUF_QWEN3_5
    gain_offset = 0.0  # The converter has added it.

    recurrent_layers: ListOf[bool] | None = Field(None, alias="attention.recurrent_layers")
    linear_num_value_heads: Count = Field(alias="ssm.time_step_rank")
    linear_num_key_heads: Count = Field(alias="ssm.group_count")
    linear_key_head_dim: HeadWidth = Field(alias="ssm.state_size")
    linear_conv_kernel_dim: Taps = Field(alias="ssm.conv_kernel")
    values: Width = Field(alias="ssm.inner_size")

    def delta_rule(self) -> DeltaRule:
        heads, key_heads = self.linear_num_value_heads, self.linear_num_key_heads
        self.require(self.values % heads == 0, "heads must have equal widths", "values", "linear_num_value_heads")
        delta = DeltaRule(heads, key_heads, self.linear_key_head_dim, self.values // heads, self.linear_conv_kernel_dim)
        return replace(delta, round_robin=True, log_rate=False)

    def stated_linear_layers(self) -> list[bool] | None:
        return self.of_each_layer("recurrent_layers") if self.recurrent_layers else None
