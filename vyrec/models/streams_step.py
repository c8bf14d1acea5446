"""The step of a model with hyper-connections (mHC), whose residual is several streams."""

from functools import cached_property

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.functions import total
from vyrec.models.decoder import Attention, FeedForward, Layer, Moe, Streams
from vyrec.models.step import Step
from vyrec.models.weights import Weights


class StreamsStep(Step):
    """Builds a `Decoder` that has `streams`, with layers of any kinds."""

    @property
    def streams(self) -> Streams:
        assert self.model.streams is not None, "the Decoder has no streams"
        return self.model.streams

    @cached_property
    def layer_inputs(self) -> dict[int, SSAValue]:
        """The streams before each layer that has been built."""
        return {}

    def each_stream(self, h: SSAValue) -> list[SSAValue]:
        return [self.slice(h, start, self.hidden) for start in range(0, nn.shape_of(h)[1], self.hidden)]

    def mean_of_streams(self, h: SSAValue) -> SSAValue:
        return self.map(lambda *values: total(values) * (1 / self.streams.count), *self.each_stream(h))

    def residual_from(self, embedded: SSAValue) -> SSAValue:
        return self.graph.add(nn.RepeatOp, nn.Tensor.of(["tokens", self.streams.count * self.hidden]), x=embedded)

    def head_input(self, h: SSAValue) -> SSAValue:
        return self.join(h, self.stream_logits(h, self.weights, "final", self.streams.count, parts=1))

    def layer_of_kind(self, h: SSAValue, layer: int, kind: Layer) -> SSAValue:
        self.layer_inputs[layer] = h
        h = self.connect(h, layer, "attention", "attention", kind.attention)
        return self.connect(h, layer, "mlp", kind.feed_forward.method, kind.feed_forward)

    def connect(self, h: SSAValue, layer: int, role: str, part: str, kind: Attention | FeedForward) -> SSAValue:
        """A hyper-connection around one part of a layer."""
        weights, streams = self.weights.of_layer(layer), self.streams
        self.enter(layer, "streams")
        logits = self.stream_logits(h, weights, role, streams.count * (2 + streams.count), parts=3)
        mixed = nn.Tensor.of(["tokens", streams.count * (1 + streams.count)])
        mixing = self.graph.add(nn.SinkhornOp, mixed, logits=logits, iterations=streams.iterations, eps=streams.eps)
        x = self.branch_input(h, logits)
        with self.part(part):
            y = self.whole_branch(self.norm(x, weights(f"{role}_gain", self.hidden)), weights, kind)
        return self.apply(nn.MixStreamsOp, h, branch=y, mixing=mixing)

    def branch_input(self, h: SSAValue, logits: SSAValue) -> SSAValue:
        """What a part of a layer reads of the streams, given the `logits` of its own hyper-connection."""
        return self.join(h, logits)

    def whole_branch(self, x: SSAValue, weights: Weights, kind: Attention | FeedForward) -> SSAValue:
        """As `branch`, with the shared expert."""
        if not (isinstance(kind, Moe) and kind.shared_width):
            return self.branch(x, weights, kind)
        with self.part("shared_expert"):
            shared = self.shared_expert(x, weights, kind)
        return self.add(shared, self.branch(x, weights, kind))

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
