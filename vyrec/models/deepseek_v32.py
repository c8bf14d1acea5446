"""DeepSeek V3.2: V3 with an indexer in every layer."""

from dataclasses import replace
from typing import Annotated, Any

from vyrec.models.config import Config
from vyrec.models.decoder import Indexer, Mla
from vyrec.models.deepseek import GgufDeepSeek, HubAfterV3
from vyrec.models.tensor_names import GGUF, HUB, Names
from vyrec.models.validation import Count, HeadWidth, Length, ListOf, Width, only

INDEXED = ("indexed_attention", "deepseek_sparse_attention")
"""What `layer_types` calls a layer with an indexer."""
HUB_V32: Names = HUB | {
    "indexer_query": ("self_attn.indexer.wq_b.weight",),
    "indexer_heads": ("self_attn.indexer.weights_proj.weight",),
    "indexer_key": ("self_attn.indexer.wk.weight",),
    "indexer_gain": ("self_attn.indexer.k_norm.weight",),
    "indexer_bias": ("self_attn.indexer.k_norm.bias",),
}
GGUF_V32: Names = GGUF | {
    "indexer_query": ("indexer.attn_q_b.weight",),
    "indexer_heads": ("indexer.proj.weight",),
    "indexer_key": ("indexer.attn_k.weight",),
    "indexer_gain": ("indexer.k_norm.weight",),
    "indexer_bias": ("indexer.k_norm.bias",),
}
SIZED_BY = {
    "indexer_query": ("index_n_heads", "index_head_dim", "q_lora_rank"),
    "indexer_heads": ("index_n_heads", "hidden_size"),
    "indexer_(gain|bias)": ("index_head_dim",),
    "indexer_key": ("index_head_dim", "hidden_size"),
}


class Indexed(Config):
    """The keys of an indexer."""

    index_n_heads: Count
    index_head_dim: HeadWidth
    index_topk: Width

    def indexer(self, rotated: int) -> Indexer:
        self.require(rotated <= self.index_head_dim, f"RoPE rotates {rotated} values of a head", "index_head_dim")
        return Indexer(self.index_n_heads, self.index_head_dim, self.index_topk, self.max_position_embeddings)

    def with_indexer(self, mla: Mla) -> Mla:
        return replace(mla, indexer=self.indexer(mla.rope.width))


class HubDeepSeekV32(HubAfterV3, Indexed):
    sized_by = SIZED_BY
    tensor_names = HUB_V32

    architectures: ListOf[Annotated[str, only("DeepseekV32ForCausalLM")]] | None = None
    max_position_embeddings: Length = 163840
    q_lora_rank: Width = 1536
    index_n_heads: Count = 64
    index_head_dim: HeadWidth = 128
    index_topk: Width = 2048
    rope_interleave: Annotated[bool, only(True)] = True
    layer_types: ListOf[Annotated[Any, only(*INDEXED)]] | None = None

    def attention(self) -> Mla:
        return self.with_indexer(super().attention())


class GgufDeepSeekV32(GgufDeepSeek, Indexed):
    prefix = "deepseek32."
    sized_by = SIZED_BY
    normalises_one_expert = True
    tensor_names = GGUF_V32

    q_lora_rank: Width

    def attention(self) -> Mla:
        return self.with_indexer(super().attention())
