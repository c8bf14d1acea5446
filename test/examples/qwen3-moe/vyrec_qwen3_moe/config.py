"""The keys of Qwen3-MoE's `config.json`, with the defaults of transformers, and the names of its tensors."""

from typing import Annotated, Any

import vyrec
from vyrec.models.decoder import Decoder, Moe, Routing
from vyrec.models.hub import HubConfig
from vyrec.models.tensor_names import HUB
from vyrec.models.validation import Absent, Count, CountOrZero, Length, Off, Width, only
from vyrec_qwen3_moe.step import Qwen3Step

EXPERTS = ("num_experts", "num_local_experts")


@vyrec.register_family("qwen3_moe")
class Qwen3Moe(HubConfig):
    step = Qwen3Step
    tensor_names = HUB | {
        "query_head_gain": ("self_attn.q_norm.weight",),
        "key_head_gain": ("self_attn.k_norm.weight",),
    }
    sized_by = {
        ".*_head_gain": ("head_dim", "hidden_size", "num_attention_heads"),
        "router": (*EXPERTS, "hidden_size"),
        "experts_.*": (*EXPERTS, "moe_intermediate_size", "hidden_size"),
    }

    vocab_size: Length = 151936
    hidden_size: Width = 2048
    intermediate_size: Width = 6144
    num_hidden_layers: Count = 24
    num_key_value_heads: Count = 4
    max_position_embeddings: Length = 32768
    moe_intermediate_size: Width = 768
    num_experts: CountOrZero | None = None
    num_local_experts: CountOrZero | None = None
    """What transformers 5 calls `num_experts` when it saves a config."""
    num_experts_per_tok: Count = 8
    norm_topk_prob: bool = False
    decoder_sparse_step: Count = 1
    mlp_only_layers: list[int] | None = None

    # `HubConfig` refuses biases, other activations and the like.
    architectures: list[Annotated[str, only("Qwen3MoeForCausalLM")]] | None = None
    use_sliding_window: Off = None
    sliding_window: Any = None
    """Has no effect without `use_sliding_window`."""
    dual_chunk_attention_config: Absent = None

    def decoder(self) -> Decoder:
        return self.decoder_with(self.gqa(), self.moe())

    def moe(self) -> Moe | None:
        counts = {self.num_experts, self.num_local_experts} - {None}
        self.require(len(counts) < 2, "there can be only one number of experts", *EXPERTS)
        if not (experts := next(iter(counts), 128)):
            return None
        top_k = self.num_experts_per_tok
        self.require(top_k <= experts, "a token cannot use more experts than exist", "num_experts_per_tok", *EXPERTS)
        between = {layer for layer in range(self.layers) if (layer + 1) % self.decoder_sparse_step}
        routing = Routing(top_k, normalise=self.norm_topk_prob)
        return Moe(experts, self.moe_intermediate_size, routing, dense_layers=between.union(self.mlp_only_layers or ()))
