"""The step of DeepSeek V4: a residual of several streams, and attention to a window and to compressed rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.formats.catalogue import U32
from vyrec.models.decoder import Decoder, WindowAttention
from vyrec.models.step import BOUNDS, Step
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names
from vyrec.models.weights import Weights

TRAIL_BOUNDS = {"trail_entries": 2**31 - 1}


class StreamsStep(Step):
    def __init__(self, model: Decoder, names: Names, index: TensorIndex) -> None:
        super().__init__(model, names, index)
        assert isinstance(model.attention, WindowAttention) and model.moe is not None and model.streams is not None
        self.attention, self.experts, self.streams = model.attention, model.moe, model.streams
        ratios = sorted({compression.ratio for compression in self.attention.compressions if compression})
        self.graph.bounds = BOUNDS | TRAIL_BOUNDS
        trails = ["window_slots", *(f"block_{ratio}_slots" for ratio in ratios)]
        for name, size in {"places": "tokens", **dict.fromkeys(trails, "trail_entries")}.items():
            self.inputs[name] = self.graph.input(name, nn.Tensor.of([size], U32))
        self.lagged_angles = {(self.attention.rope, 0): self.angles}
        for rope, compression in zip(self.attention.ropes, self.attention.compressions, strict=True):
            # A compressed row is made at the last position of its block, and turns by the first.
            for lag in (0, compression.ratio - 1 if compression else 0):
                if (rope, lag) not in self.lagged_angles:
                    self.lagged_angles[rope, lag] = self.rope_angles(rope, lag)

    def residual_from(self, embedded: SSAValue) -> SSAValue:
        return self.graph.add(nn.RepeatOp, nn.Tensor.of(["tokens", self.streams.count * self.hidden]), x=embedded)

    def head_input(self, h: SSAValue) -> SSAValue:
        return self.join(h, self.stream_logits(h, self.weights, "final", self.streams.count, parts=1))

    def layer(self, h: SSAValue, layer: int) -> SSAValue:
        h = self.connect(h, layer, "attention", "attention", self.window_attention)
        return self.connect(h, layer, "mlp", "moe", self.feed_forward)

    def connect(
        self, h: SSAValue, layer: int, role: str, part: str, branch: Callable[[SSAValue, Weights, int], SSAValue]
    ) -> SSAValue:
        """A hyper-connection around `branch`."""
        weights, streams = self.weights.of_layer(layer), self.streams
        self.enter(layer, "streams")
        logits = self.stream_logits(h, weights, role, streams.count * (2 + streams.count), parts=3)
        shares = nn.Tensor.of(["tokens", streams.count * (1 + streams.count)])
        mixing = self.graph.add(nn.SinkhornOp, shares, logits=logits, iterations=streams.iterations, eps=streams.eps)
        x = self.join(h, logits)
        with self.part(part):
            y = branch(self.norm(x, weights(f"{role}_gain", self.hidden)), weights, layer)
        return self.apply(nn.MixStreamsOp, h, branch=y, mixing=mixing)

    def stream_logits(self, h: SSAValue, weights: Weights, role: str, count: int, parts: int) -> SSAValue:
        rows, width = nn.shape_of(h)
        return self.graph.add(
            nn.StreamLogitsOp,
            nn.Tensor.of([rows, count]),
            x=h,
            weight=weights(f"{role}_streams", count, width),
            base=weights(f"{role}_streams_base", count),
            scale=weights(f"{role}_streams_scale", parts),
            eps=self.model.eps,
        )

    def join(self, h: SSAValue, logits: SSAValue) -> SSAValue:
        joined = nn.Tensor.of([nn.shape_of(h)[0], self.hidden])
        return self.graph.add(nn.JoinStreamsOp, joined, x=h, logits=logits, eps=self.streams.eps)

    def trail(self, kind: str) -> dict[str, SSAValue]:
        return {name: self.inputs[name] for name in ("positions", "places")} | {"slots": self.inputs[f"{kind}_slots"]}

    def window_attention(self, x: SSAValue, weights: Weights, layer: int) -> SSAValue:
        attention, hidden = self.attention, self.hidden
        heads, width, groups, rank = attention.heads, attention.width, attention.groups, attention.group_rank
        query_input = self.query_input(x, weights, attention.query_rank, self.model.eps)
        history = self.history(x, query_input, weights, layer)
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
            angles=self.lagged_angles[attention.ropes[layer], 0],
            **self.trail("window"),
            **history,
            window=attention.window,
            scale=width**-0.5,
            eps=self.model.eps,
        )

    def history(self, x: SSAValue, query_input: SSAValue, weights: Weights, layer: int) -> dict[str, Any]:
        """What `nn.window_attention` needs to see beyond its window."""
        if (compression := self.attention.compressions[layer]) is None:
            return {}
        rope, ratio, indexer = self.attention.ropes[layer], compression.ratio, compression.indexer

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
                angles=self.lagged_angles[rope, ratio - 1],
                **self.trail(f"block_{ratio}"),
                eps=self.model.eps,
            )

        history: dict[str, Any] = {"tables": self.inputs["tables"], "pages": self.inputs["pages"], "ratio": ratio}
        with self.part("compressor"):
            history["compressed"] = compress("compressor", self.attention.width)
        if indexer is not None:
            with self.part("indexer"):
                keys, angles = compress("indexer", indexer.width), self.lagged_angles[rope, 0]
                history["chosen"] = self.choose(x, query_input, keys, weights, indexer, angles=angles, ratio=ratio)
        return history

    def feed_forward(self, x: SSAValue, weights: Weights, layer: int) -> SSAValue:
        moe, hashing = self.experts, {}
        with self.part("shared_expert"):
            shared = self.mlp(x, weights, "shared", moe.shared_width, limit=moe.shared_limits[layer])
        if layer in moe.hashed_layers:
            table = weights.indices("router_table", self.model.vocabulary, moe.routing.top_k, below=moe.experts)
            moe, hashing = replace(moe, biased=False), {"table": table, "tokens": self.inputs["tokens"]}
        return self.add(shared, self.moe(x, weights, moe, **hashing, limit=moe.limits[layer]))
