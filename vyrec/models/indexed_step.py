"""The step of DeepSeek V3.2, whose latent attention reads only the positions that an indexer chooses."""

from dataclasses import replace

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.models.decoder import Decoder, Mla
from vyrec.models.step import LATENT_EPS, Step
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names
from vyrec.models.weights import Weights

KEY_EPS = 1e-6
ROTATION = {"pairs": "halves", "leading": True}
"""Unlike MLA's, at the same frequencies."""


class IndexedStep(Step):
    def __init__(self, model: Decoder, names: Names, index: TensorIndex) -> None:
        super().__init__(model, names, index)
        self.indexer_angles = self.rope_angles(replace(model.attention.rope, pairs="halves"))

    def mla_queries(self, x: SSAValue, weights: Weights, mla: Mla) -> dict[str, SSAValue]:
        assert mla.indexer is not None and mla.query_rank is not None
        query_input = self.query_input(x, weights, mla.query_rank, LATENT_EPS)
        with self.part("indexer"):
            keys = self.indexer_keys(x, weights, mla.indexer.width)
            chosen = self.choose(x, query_input, keys, weights, mla.indexer, angles=self.indexer_angles, **ROTATION)
        query = weights("query_up", mla.heads * (mla.plain + mla.rope.width), mla.query_rank)
        return {"query": query, "query_input": query_input, "chosen": chosen}

    def indexer_keys(self, x: SSAValue, weights: Weights, width: int) -> SSAValue:
        keys = self.linear(x, weights("indexer_key", width, self.hidden))
        gain, bias = weights("indexer_gain", width), weights("indexer_bias", width)
        keys = self.apply(nn.LayerNormOp, keys, gain=gain, bias=bias, eps=KEY_EPS)
        keys = self.graph.add(nn.ReshapeOp, nn.Tensor.of(["tokens", 1, width]), x=keys)
        return self.apply(nn.RopeOp, keys, angles=self.indexer_angles, **ROTATION)
