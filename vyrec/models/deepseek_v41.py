"""DeepSeek V4.1: V4 whose layers share compressed rows and their choice, with Engram tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from vyrec.formats.checkpoint import Checkpoint
from vyrec.models.decoder import Candidates, Decoder, SharedCompression, WindowAttention
from vyrec.models.deepseek_v4 import DeepSeekV4, GgufDeepSeekV4, HubDeepSeekV4
from vyrec.models.deepseek_v4_names import GGUF_V41, HUB_V41
from vyrec.models.deepseek_v41_step import V41Step
from vyrec.models.drafters.dspark_keys import DsparkKeys
from vyrec.models.drafters.kinds import Dspark
from vyrec.models.engram import EngramKeys, GgufEngram, HubEngram
from vyrec.models.tensor_names import Names
from vyrec.models.validation import Absent, Count, CountOrZero, ListOf, One, Positive, Width, only

SOURCES = ("kv_source_layer_ids", "index_source_layer_ids", "compress_ratios")
BLOCKS = ("candidate_topk_blocks", "candidate_block_size")


class DeepSeekV41(DeepSeekV4, EngramKeys):
    step = V41Step
    trained_kv_cache = "fp4"

    kv_source_layer_ids: ListOf[CountOrZero]
    index_source_layer_ids: ListOf[CountOrZero]
    candidate_source_layer_id: Annotated[int, Field(ge=-1)] = -1
    candidate_topk_blocks: Annotated[int, Field(ge=0, le=1 << 20)] = 0
    candidate_block_size: CountOrZero = 0
    norm_topk_prob: bool = True

    def normalises(self) -> bool:
        return self.norm_topk_prob and self.num_experts_per_tok > 1

    def decoder(self) -> Decoder:
        decoder, engrams = super().decoder(), self.engrams()
        return replace(decoder, layers=[replace(each, engram=engrams.get(n)) for n, each in enumerate(decoder.stack)])

    def mtp(self) -> None:
        return None

    def sliding(self) -> WindowAttention:
        return replace(super().sliding(), plain_query=True)

    def attentions(self) -> list[WindowAttention]:
        sliding, rope = self.sliding(), self.rope(compressed=True)
        return [
            replace(sliding, rope=rope, compression=each) if each else sliding for each in self.compressions(rope.width)
        ]

    def compressions(self, rotated: int) -> list[SharedCompression | None]:
        ratios, makers, choosers = (
            self.of_each_layer("compress_ratios"),
            *map(set, (self.kv_source_layer_ids, self.index_source_layer_ids)),
        )
        compressed = {layer for layer, ratio in enumerate(ratios) if ratio}
        self.require(makers <= choosers <= compressed, "a source needs compressed rows and an indexer", *SOURCES)
        found, made, candidates = list[SharedCompression | None](), 0, self.candidates(ratios)
        for layer, ratio in enumerate(ratios):
            made = ratio if layer in makers else made
            self.require(ratio in (0, made), f"layer {layer} needs a source with its ratio", *SOURCES)
            indexer = self.indexer(rotated) if layer in choosers else None
            picked = candidates if layer == self.candidate_source_layer_id else None
            found.append(SharedCompression(ratio, layer in makers, indexer, picked) if ratio else None)
        return found

    def candidates(self, ratios: list[int]) -> Candidates | None:
        """None if no indexer would use them."""
        source, count, block = self.candidate_source_layer_id, self.candidate_topk_blocks, self.candidate_block_size
        if source < 0:
            return None
        keys = ("candidate_source_layer_id", *SOURCES[1:])
        self.require(source in self.index_source_layer_ids, "only an indexer can pick candidate blocks", *keys)
        if not (later := {ratios[layer] for layer in self.index_source_layer_ids if layer > source}):
            return None
        self.require(later == {ratios[source]}, "indexers that share candidate blocks need one ratio", *keys)
        is_enough = count and block and (count - 1) * block >= self.index_topk - 1
        rule = "the candidate blocks must hold a whole choice of rows, even when the newest has just one"
        self.require(bool(is_enough), rule, *BLOCKS, "index_topk")
        self.require(count * block <= 1 << 24, f"candidate blocks may hold {1 << 24:,} rows", *BLOCKS)
        return Candidates(count, block)


class HubDeepSeekV41(HubDeepSeekV4, HubEngram, DeepSeekV41):
    tensor_names = HUB_V41
    skipped = ("vision.*", "aligner.*", "image_*", "*.gate.bias_vl")

    architectures: ListOf[Annotated[str, only("DeepseekV41ForCausalLM")]] | None = None
    rms_norm_eps: Positive = 1e-20
    compress_ratios: ListOf[CountOrZero]
    gate_temp: One = None
    num_hash_layers: Annotated[int, only(0)] = 0
    layer_types: Absent = None
    mlp_layer_types: Absent = None

    @property
    def stored_names(self) -> Names:
        return self.tensor_names

    def dspark(self) -> Dspark:
        return replace(DsparkKeys.read(self._metadata).describe(self.draft_layer()), single_pass=True)


class GgufDeepSeekV41(GgufDeepSeekV4, GgufEngram, DeepSeekV41):
    prefix = "deepseek41."
    tensor_names = GGUF_V41
    skipped = ("*.exp_probs_b_vl.bias",)

    compress_ratios: ListOf[CountOrZero] = Field(alias="attention.compress_ratios")
    kv_source_layer_ids: ListOf[CountOrZero] = Field(alias="attention.kv_source_layers")
    index_source_layer_ids: ListOf[CountOrZero] = Field(alias="attention.indexer.source_layers")
    candidate_source_layer_id: Annotated[int, Field(ge=-1)] = Field(
        -1, alias="attention.indexer.candidate_source_layer"
    )
    candidate_topk_blocks: Width = Field(0, alias="attention.indexer.candidate_top_k_blocks")
    candidate_block_size: Count = Field(0, alias="attention.indexer.candidate_block_size")
    hash_layer_count: Annotated[int, only(0)] = 0

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        """Here a 0 is a layer, and not a key that is unset."""
        key = "attention.indexer.candidate_source_layer"
        return {**super().entries(checkpoint), key: checkpoint.metadata.get(cls.prefix + key, -1)}
