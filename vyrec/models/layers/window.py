"""DeepSeek V4's and V4.1's attention to a sliding window and to compressed rows."""

from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.formats.catalogue import U32
from vyrec.models.decoder import Compression, Decoder, Indexer, Rope, SharedCompression, WindowAttention
from vyrec.models.layers.latent import LatentLayers
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names
from vyrec.models.weights import Weights


class WindowLayers(LatentLayers):
    def __init__(self, model: Decoder, names: Names, index: TensorIndex) -> None:
        super().__init__(model, names, index)
        kinds = [layer.attention for layer in model.stack if isinstance(layer.attention, WindowAttention)]
        self._latest: dict[str, Any] = {}
        """What layers with `SharedCompression` take from earlier ones."""
        self._candidates: dict[str, Any] = {}
        compressions = [kind.compression for kind in kinds if kind.compression]
        ratios = sorted({each.ratio for each in compressions if each.ratio > 1 or isinstance(each, Compression)})
        for cache in ("window", *(f"block_{ratio}" for ratio in ratios)) if kinds else ():
            self.slot_mapping(cache)  # Callers give the inputs in this order, whatever that of the layers.
        for kind in kinds:  # Their tables come ahead of the layers, where they delay nothing.
            self.rope_angles(kind.rope)
            self.rope_angles(kind.rope, lag=kind.compression.ratio - 1 if kind.compression else 0)

    def window_attention(self, x: SSAValue, weights: Weights, attention: WindowAttention, **named: Any) -> SSAValue:
        """Sliding-window attention on the normalised `x`, with its compressor, indexer and output projection.

        `named` are further attributes of `nn.window_attention`.
        """
        hidden = self.hidden
        heads, width, groups, rank = attention.heads, attention.width, attention.groups, attention.group_rank
        query_input = self.query_input(x, weights, attention.query_rank, self.model.eps)
        compressed = self._compressed(x, query_input, weights, attention)
        return self.apply(
            nn.WindowAttentionOp,
            x,
            query_input=query_input,
            query=weights("query_up", heads * width, attention.query_rank),
            kv=weights("kv", width, hidden),
            kv_gain=weights("kv_gain", width),
            sinks=weights("sinks", heads),
            group_output=weights.stack("group_output", groups, rank, heads * width // groups),
            output=weights("output", hidden, groups * rank),
            angles=self.rope_angles(attention.rope),
            **self.slot_mapping("window"),
            **compressed | named,
            window=attention.window,
            plain_query=attention.plain_query,
            scale=width**-0.5,
            eps=self.model.eps,
        )

    def _compressed(
        self, x: SSAValue, query_input: SSAValue, weights: Weights, attention: WindowAttention
    ) -> dict[str, Any]:
        """What `nn.window_attention` needs to see beyond its window."""
        if (compression := attention.compression) is None:
            return {}
        rope, ratio, indexer = attention.rope, compression.ratio, compression.indexer
        operands: dict[str, Any] = {"tables": self.inputs["tables"], "pages": self.inputs["pages"], "ratio": ratio}
        if isinstance(compression, SharedCompression):
            if compression.makes_rows and indexer:
                self._make_shared_rows(x, weights, attention, ratio, indexer.width)
            if indexer:
                self._choose_shared_rows(x, query_input, weights, rope, compression, indexer)
            return operands | {name: self._latest[name] for name in ("compressed", "chosen")}

        def compress(role: str, width: int) -> SSAValue:
            channels = 2 * width if compression.overlaps else width
            return self.graph.add(
                nn.CompressorOp,
                nn.Tensor.of(["tokens", 1, width]),
                x=x,
                value=weights(f"{role}_value", channels, self.hidden),
                gate=weights(f"{role}_gate", channels, self.hidden),
                offsets=weights(f"{role}_offsets", ratio, channels),
                gain=weights(f"{role}_gain", width),
                # A compressed row is made at the last position of its block, and rotates by the first.
                angles=self.rope_angles(rope, lag=ratio - 1),
                **self.slot_mapping(f"block_{ratio}"),
                eps=self.model.eps,
            )

        with self.part("compressor"):
            operands["compressed"] = compress("compressor", attention.width)
        if indexer is not None:
            with self.part("indexer"):
                keys, angles = compress("indexer", indexer.width), self.rope_angles(rope)
                operands["chosen"] = self.choose(x, query_input, keys, weights, indexer, angles=angles, ratio=ratio)
        return operands

    def _make_shared_rows(
        self, x: SSAValue, weights: Weights, attention: WindowAttention, ratio: int, key_width: int
    ) -> None:
        def rotated(row: SSAValue, **norm: Any) -> SSAValue:
            head = self.graph.add(nn.ReshapeOp, nn.Tensor.of(["tokens", 1, nn.shape_of(row)[1]]), x=row)
            angles = self.rope_angles(attention.rope, lag=ratio - 1)
            return self.apply(nn.RopeOp, head, angles=angles, pairs=attention.rope.pairs, **norm)

        with self.part("compressor"):
            row = self.linear(x, weights("compressor_value", attention.width, self.hidden))
            if ratio > 1:
                gates = self.linear(x, weights("compressor_gate", attention.width, self.hidden))
                state = self.slot_mapping(f"block_{ratio}")
                row = self.graph.add(nn.GatedPoolOp, nn.tensor_of(row), values=row, gates=gates, **state, ratio=ratio)
            row = self.apply(nn.RmsNormOp, row, gain=weights("compressor_gain", attention.width), eps=self.model.eps)
            self._latest["compressed"] = rotated(row)
        with self.part("indexer"):
            key = self.linear(row, weights("indexer_key", key_width, attention.width))
            self._latest["keys"] = rotated(key, gain=weights("indexer_gain", key_width), eps=self.model.eps)

    def _choose_shared_rows(
        self,
        x: SSAValue,
        query_input: SSAValue,
        weights: Weights,
        rope: Rope,
        compression: SharedCompression,
        indexer: Indexer,
    ) -> None:
        picked, rank = compression.candidates, nn.shape_of(query_input)[1]
        counts = (indexer.top_k, picked.count) if picked else (indexer.top_k,)
        with self.part("indexer"):
            op = nn.IndexerOp.of(
                [nn.Tensor.of(["tokens", count], U32) for count in counts],
                x=x,
                query_input=query_input,
                query=weights("indexer_query", indexer.heads * indexer.width, rank),
                head_weights=weights("indexer_heads", indexer.heads, self.hidden),
                keys=self._latest["keys"],
                angles=self.rope_angles(rope),
                **self.paging(),
                **({"block": picked.block} if picked else self._candidates),
                context=indexer.context,
                ratio=compression.ratio,
            )
            self._latest["chosen"] = self.graph.append(op)
        if picked:
            self._candidates = {"candidates": op.best_blocks, "block": picked.block}
