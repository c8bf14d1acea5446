"""GLM-5 to 5.2: DeepSeek V3.2 with interleaved pairs in the indexer, whose choice later layers may reuse."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from vyrec.models.decoder import Decoder, Mla
from vyrec.models.deepseek import DeepSeek
from vyrec.models.deepseek_v32 import HUB_V32, INDEXED, SIZED_BY, GgufDeepSeekV32
from vyrec.models.glm4 import EXPERT_COUNT, HubGlm
from vyrec.models.shared_indexers import GgufSharedIndexers, HubSharedIndexers, SharedIndexers, periodic
from vyrec.models.validation import Count, HeadWidth, ListOf, On, Width, only

CONTEXT_SINCE_5_2 = 1 << 20


class Glm5(DeepSeek, SharedIndexers):
    def decoder(self) -> Decoder:
        self.require_an_indexer(0)
        mla = self.mtp_attention()
        return self.decoder_of(self.layers_with([replace(mla, reuses_indices=reuses) for reuses in self.reuses]))

    def mtp_attention(self) -> Mla:
        """That of any layer with an indexer of its own."""
        return replace(self.attention(), indexer_pairs="adjacent")


class HubGlm5(HubGlm, Glm5, HubSharedIndexers):
    tensor_names = HUB_V32
    sized_by = SIZED_BY

    architectures: ListOf[Annotated[str, only("GlmMoeDsaForCausalLM")]] | None = None
    hidden_size: Width = 6144
    intermediate_size: Width = 12288
    num_hidden_layers: Count = 78
    num_attention_heads: Count = 64
    q_lora_rank: Width = 2048
    index_n_heads: Count = 32
    index_head_dim: HeadWidth = 128
    index_topk: Width = 2048
    n_routed_experts: Count = Field(256, validation_alias=EXPERT_COUNT)
    layer_types: ListOf[Annotated[str, only(*INDEXED)]] | None = None
    rope_interleave: Annotated[bool, only(True)] = True
    indexer_rope_interleave: On = None

    def attention(self) -> Mla:
        return self.with_indexer(super().attention())


class GgufGlm5(GgufDeepSeekV32, Glm5, GgufSharedIndexers):
    prefix = "glm-dsa."
    omits_keys = False

    def stated_reuse(self) -> Sequence[bool]:
        """The first files of 5.2 do not list their indexers. Like llama.cpp, tell them by their context."""
        is_unlisted = self.indexer_types is None and self.max_position_embeddings >= CONTEXT_SINCE_5_2
        return periodic(self.layers, period=4, offset=3) if is_unlisted else super().stated_reuse()
