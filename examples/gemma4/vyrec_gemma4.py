"""Gemma 4's text model: its layers, then the keys of its `config.json`, with the defaults of transformers."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BaseModel, Field
from xdsl.ir import SSAValue

import vyrec
from vyrec.dialects import nn
from vyrec.dialects.functions import gelu_tanh, tanh
from vyrec.models.decoder import Decoder, Gqa, Layer, Mlp, Moe, Rope, Routing
from vyrec.models.hub import HubConfig
from vyrec.models.rope import RopeParameters
from vyrec.models.step import Step
from vyrec.models.tensor_names import HUB
from vyrec.models.validation import (
    Absent,
    Count,
    CountOrZero,
    Fraction,
    HeadWidth,
    Length,
    Positive,
    Theta,
    Width,
    only,
)
from vyrec.models.weights import Weights

SLIDING, FULL = "sliding_attention", "full_attention"


@dataclass(frozen=True)
class GemmaLayer(Layer):
    attention: Gqa
    kv_source: int = 0
    """The layer whose keys and values it attends to: itself, or an earlier one."""
    keys_are_values: bool = False
    moe: Moe | None = None
    """Experts beside the dense MLP."""


class Gemma4Step(Step):
    def build(self) -> nn.ProgramOp:
        self.keys_and_values: dict[int, tuple[SSAValue, SSAValue]] = {}
        return super().build()

    def embed(self) -> SSAValue:
        """Also makes an input for each layer, from the embedding and from a table of its own."""
        h = super().embed()
        if width := self.config.hidden_size_per_layer_input:
            layers, weights = len(self.model.stack), self.weights
            table = weights("inputs_embedding", self.config.vocab_size_per_layer_input, layers * width)
            projected = self.linear(h, weights("inputs_projection", layers * width, self.hidden))
            projected = self.split_heads(self.map(lambda y: y * self.hidden**-0.5, projected), layers)
            context = self.join_heads(self.norm(projected, weights("inputs_gain", width)))
            rows, tokens = nn.tensor_of(context), self.inputs["tokens"]
            own = self.graph.add(nn.EmbedOp, rows, table=table, tokens=tokens, scale=width**0.5)
            self.layer_inputs = self.map(lambda a, b: (a + b) * 0.5**0.5, context, own)
        return h

    def layer(self, h: SSAValue, number: int) -> SSAValue:
        """Each branch has a norm before it and one after it."""
        layer, weights = self.model.stack[number], self.weights.of_layer(number)
        assert isinstance(layer, GemmaLayer)

        def norm(x: SSAValue, role: str) -> SSAValue:
            return self.norm(x, weights(f"{role}_gain", self.hidden))

        self.enter(number, "attention")
        h = self.add(h, norm(self.attention(norm(h, "attention"), weights, layer, number), "after_attention"))

        self.enter(number, "mlp")
        y = self.branch(norm(h, "mlp"), weights, layer.feed_forward)
        if moe := layer.moe:
            y = norm(y, "after_dense")
            self.enter(number, "moe")
            gain = self.map(lambda gain: gain * self.hidden**-0.5, weights("router_gain", self.hidden))
            routing = {"router_input": self.norm(h, gain), "expert_scales": weights("router_scales", moe.experts)}
            y = self.add(y, norm(self.moe(norm(h, "moe"), weights, moe, **routing), "after_moe"))
        h = self.add(h, norm(y, "after_mlp"))

        if width := self.config.hidden_size_per_layer_input:
            self.enter(number, "input")
            gate = self.linear(h, weights("input_gate", width, self.hidden))
            own = self.slice(self.layer_inputs, number * width, width)
            x = self.map(lambda gate, own: gelu_tanh(gate) * own, gate, own)
            h = self.add(h, norm(self.linear(x, weights("input_up", self.hidden, width)), "after_input"))
        return self.map(lambda h, scale: h * scale, h, weights("layer_scale", 1))

    def attention(self, x: SSAValue, weights: Weights, layer: GemmaLayer, number: int) -> SSAValue:
        gqa = layer.attention

        def project(role: str, heads: int) -> SSAValue:
            return self.split_heads(self.linear(x, weights(role, heads * gqa.width, self.hidden)), heads)

        q = self.norm(project("query", gqa.heads), weights("query_head_gain", gqa.width))
        if layer.kv_source == number:
            k = project("key", gqa.key_heads)
            v = k if layer.keys_are_values else project("value", gqa.key_heads)
            self.keys_and_values[number] = self.norm(k, weights("key_head_gain", gqa.width)), self.norm(v)
        k, v = self.keys_and_values[layer.kv_source]  # Layers with the same ones share a KV cache.
        attended = self.join_heads(self.attend(nn.RotaryAttentionOp, q, gqa, keys=k, values=v))
        return self.linear(attended, weights("output", self.hidden, gqa.heads * gqa.width))

    def head(self, h: SSAValue) -> SSAValue:
        logits, cap = super().head(h), self.config.final_logit_softcapping
        return self.map(lambda logit: cap * tanh(logit / cap), logits) if cap else logits


class GemmaRope(RopeParameters):
    """`proportional` keeps the frequencies of a whole head, but rotates only the fastest pairs."""

    rope_type: Annotated[str, only("default", "proportional")]
    rope_theta: Theta
    type: Absent = None
    factor: Annotated[Any, only(1)] = None
    partial_rotary_factor: Fraction = 1.0

    def of_head(self, width: int) -> Rope:
        whole = self.rope(width, "halves")
        rotated = int(self.partial_rotary_factor * width // 2) if self.rope_type == "proportional" else width // 2
        return replace(whole, frequencies=whole.frequencies[:rotated] + (0.0,) * (width // 2 - rotated))


ROPES = {
    SLIDING: GemmaRope(rope_type="default", rope_theta=1e4),
    FULL: GemmaRope(rope_type="proportional", rope_theta=1e6, partial_rotary_factor=0.25),
}
HEAD_COUNTS = "num_attention_heads", "num_key_value_heads", "num_global_key_value_heads"
HEAD_WIDTHS = "head_dim", "global_head_dim"


class Heads(BaseModel, extra="forbid", strict=True):
    head_dim: HeadWidth | None = None
    num_key_value_heads: Count | None = None


@vyrec.register_family("gemma4")
@vyrec.register_family("gemma4_text")
class Gemma4(HubConfig):
    step = Gemma4Step
    skipped = ("model.vision_tower.*", "model.embed_vision.*", "model.audio_tower.*", "model.embed_audio.*")
    tensor_names = HUB | {
        "inputs_embedding": ("model.embed_tokens_per_layer.weight",),
        "inputs_projection": ("model.per_layer_model_projection.weight",),
        "inputs_gain": ("model.per_layer_projection_norm.weight",),
        "after_attention_gain": ("post_attention_layernorm.weight",),
        "mlp_gain": ("pre_feedforward_layernorm.weight",),
        "after_dense_gain": ("post_feedforward_layernorm_1.weight",),
        "moe_gain": ("pre_feedforward_layernorm_2.weight",),
        "after_moe_gain": ("post_feedforward_layernorm_2.weight",),
        "after_mlp_gain": ("post_feedforward_layernorm.weight",),
        "router": ("router.proj.weight",),
        "router_gain": ("router.scale",),
        "router_scales": ("router.per_expert_scale",),
        "experts_gate_up": ("experts.gate_up_proj",),
        "experts_down": ("experts.down_proj",),
        "input_gate": ("per_layer_input_gate.weight",),
        "input_up": ("per_layer_projection.weight",),
        "after_input_gain": ("post_per_layer_input_norm.weight",),
        "layer_scale": ("layer_scalar",),
    }
    sized_by = {
        "query.*|key.*|value|output": (*HEAD_COUNTS, *HEAD_WIDTHS, "per_layer_config"),
        "inputs?_.*": ("hidden_size_per_layer_input", "vocab_size_per_layer_input", "num_hidden_layers"),
        "mlp_(gate|up|down)": ("intermediate_size", "use_double_wide_mlp", "num_kv_shared_layers"),
        "router_scales": ("num_experts",),
    }

    vocab_size: Length = 262144
    hidden_size: Width = 2304
    intermediate_size: Width = 9216
    num_hidden_layers: Count = 30
    max_position_embeddings: Length = 131072
    tie_word_embeddings: bool = True
    final_logit_softcapping: Positive | None = None

    num_attention_heads: Count = 8
    num_key_value_heads: Count = 4
    num_global_key_value_heads: Count | None = None
    head_dim: HeadWidth = 256
    global_head_dim: HeadWidth = 512
    per_layer_config: dict[Annotated[str, Field(pattern=r"^[0-9]{1,4}$")], Heads] | None = None
    """By layer. transformers saves it in place of the two keys for global layers."""
    layer_types: list[Annotated[str, only(SLIDING, FULL)]] | None = None
    sliding_window: Length = 512
    rope_parameters: dict[str, GemmaRope] | None = None  # type: ignore[assignment]
    attention_k_eq_v: bool = False
    num_kv_shared_layers: CountOrZero = 0
    use_double_wide_mlp: bool = False

    enable_moe_block: bool = False
    num_experts: Count | None = None
    top_k_experts: Count | None = None
    moe_intermediate_size: Width | None = None

    hidden_size_per_layer_input: CountOrZero = 256
    vocab_size_per_layer_input: Length = 262144

    # `HubConfig` refuses biases and the like.
    hidden_activation: Annotated[Any, only("gelu_pytorch_tanh")] = None
    use_bidirectional_attention: Annotated[Any, only("vision")] = None
    rope_scaling: Absent = None

    def decoder(self) -> Decoder:
        has_all_tokens = not self.hidden_size_per_layer_input or self.vocab_size_per_layer_input >= self.vocab_size
        self.require(has_all_tokens, "each token needs a per-layer input", "vocab_size_per_layer_input", "vocab_size")
        kinds = [SLIDING if (number + 1) % 6 else FULL for number in range(self.layers)]
        kinds = [*(self.of_each_layer("layer_types") if self.layer_types else kinds)[:-1], FULL]  # As transformers.
        layers, last_of_kind, moe = [], {}, self.moe()
        for number, kind in enumerate(kinds):
            gqa, width = self.attention(number, kind), self.intermediate_size
            if not self.shares_kv(number):
                last_of_kind[gqa] = number
            elif self.use_double_wide_mlp:
                width *= 2
            self.require(gqa in last_of_kind, f"layer {number} needs an earlier one like it", "num_kv_shared_layers")
            mlp = Mlp(width, activation="gelu_tanh")
            is_joined = self.attention_k_eq_v and kind == FULL
            layers.append(GemmaLayer(gqa, mlp, kv_source=last_of_kind[gqa], keys_are_values=is_joined, moe=moe))
        return self.decoder_of(layers, embedding_scale=self.hidden_size**0.5)

    def attention(self, number: int, kind: str) -> Gqa:
        own = Heads()
        if self.per_layer_config is not None:
            own = next((heads for key, heads in self.per_layer_config.items() if int(key) == number), own)
        elif kind == FULL:
            key_heads = self.num_global_key_value_heads if self.attention_k_eq_v else None
            own = Heads(head_dim=self.global_head_dim, num_key_value_heads=key_heads)
        heads, key_heads = self.num_attention_heads, own.num_key_value_heads or self.num_key_value_heads
        width, ropes = own.head_dim or self.head_dim, self.rope_parameters or ROPES
        self.require(
            heads % key_heads == 0, "query heads must share key heads evenly", *HEAD_COUNTS, "per_layer_config"
        )
        self.require(width % 2 == 0, "RoPE needs heads of even width", *HEAD_WIDTHS, "per_layer_config")
        self.require(kind in ropes, f"{kind} needs a RoPE", "rope_parameters")
        window = self.sliding_window if kind == SLIDING else None
        return Gqa(heads, key_heads, ropes[kind].of_head(width), scale=1.0, window=window)

    def moe(self) -> Moe | None:
        if not self.enable_moe_block:
            return None
        experts, top_k, width = self.num_experts or 0, self.top_k_experts or 0, self.moe_intermediate_size or 0
        rule = "experts need num_experts, top_k_experts and moe_intermediate_size"
        self.require(0 not in (experts, top_k, width), rule, "enable_moe_block")
        self.require(top_k <= experts, "a token cannot use more experts than exist", "top_k_experts", "num_experts")
        return Moe(experts, width, Routing(top_k, normalise=True), activation="gelu_tanh")

    def shares_kv(self, number: int) -> bool:
        return number >= self.layers - self.num_kv_shared_layers

    def skips(self, tensor: str) -> bool:
        """A layer that shares keys and values may still have weights for its own."""
        found = re.search(r"\.layers\.(\d+)\.self_attn\.[kv]_(proj|norm)\.", tensor)
        return found is not None and self.shares_kv(int(found[1]))
