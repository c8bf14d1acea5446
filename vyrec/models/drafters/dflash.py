"""DSpark for V4 or V4.1 in a GGUF file of its own, whose architecture llama.cpp calls `dflash`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field

from vyrec.formats.checkpoint import Checkpoint
from vyrec.models.decoder import Decoder, Streams, WindowAttention
from vyrec.models.deepseek_v4 import GgufDeepSeekV4
from vyrec.models.drafters.dspark_keys import Block, Taps, Token
from vyrec.models.drafters.kinds import Dspark
from vyrec.models.drafters.names import GGUF_DSPARK
from vyrec.models.validation import Count, HeadWidth, On, Theta, Width

ARCHITECTURE = "dflash"
NOISE = "tokenizer.ggml.mask_token_id"


class GgufDflash(GgufDeepSeekV4):
    prefix = f"{ARCHITECTURE}."
    vocabulary_tensor = GGUF_DSPARK["markov_embedding"][0]

    block_size: Block
    target_layers: Taps
    single_pass: bool = Field(False, alias="hyper_connection.single_pass")
    sample_from_anchor: On = None
    has_confidence_head: On = None
    noise: Token = Field(alias="tokenizer.ggml.mask_token_id")
    markov_rank: Width

    # No layer has compressed rows.
    compress_rope_theta: Theta = 10_000.0
    index_n_heads: Count = 1
    index_head_dim: HeadWidth = 1
    index_topk: Width = 1

    @classmethod
    def _prefix_of(cls, metadata: Mapping[str, Any], key: str) -> str:
        return "" if key == NOISE else cls.prefix

    @classmethod
    def entries(cls, checkpoint: Checkpoint) -> Mapping[str, Any]:
        entries = {**super().entries(checkpoint), "markov_rank": checkpoint.tensors[cls.vocabulary_tensor].shape[1]}
        return entries | ({NOISE: checkpoint.metadata[NOISE]} if NOISE in checkpoint.metadata else {})

    def normalises(self) -> bool:
        return not self.single_pass or self.norm_topk_prob and self.num_experts_per_tok > 1

    def sliding(self) -> WindowAttention:
        return replace(super().sliding(), plain_query=self.single_pass)

    def decoder(self) -> Decoder:
        self.require(not any(self.compress_ratios), "DSpark's layers have only a window", "compress_ratios")
        streams = Streams(self.hc_mult, self.hc_sinkhorn_iters, self.hc_eps)
        return self.decoder_of([self.draft_layer()] * self.layers, streams=streams)

    def mtp(self) -> None:
        return None

    def dspark(self) -> Dspark:
        sizes = self.block_size, self.noise, self.markov_rank
        return Dspark(self.draft_layer(), GGUF_DSPARK, tuple(self.target_layers), *sizes, self.single_pass)
