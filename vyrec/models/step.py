"""The step of a decoder: from tokens of any sequences to the logits of the rows that asked for them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.errors import ConfigError
from vyrec.models.decoder import Attention, FeedForward, Layer, Mlp, Moe
from vyrec.models.layers.delta_rule import DeltaRuleLayers
from vyrec.models.layers.feed_forward import FeedForwardLayers, gating
from vyrec.models.layers.nope_latent import NopeLatentLayers
from vyrec.models.weights import Weights


class Step(NopeLatentLayers, DeltaRuleLayers, FeedForwardLayers):
    """Builds the forward pass of a `Decoder`.

    A family whose layers differ overrides the method for that part, and names its subclass in `Config.step`. A new kind
    of layer is a new method, which its description names. A subclass with another `name` and its own `build` is a
    second program, for `Config.programs`.
    """

    config: Any = None
    """The family's `Config`, for keys that the `Decoder` has no field for. It is there from `build` on."""
    tap: "Callable[[Step, SSAValue], None] | None" = None
    """Adds what a drafter needs of the step, from the residual stream after the last layer."""

    def build(self) -> nn.ProgramOp:
        """The whole program: `embed`, each `layer`, and the `head` on the rows that need logits."""
        h = self.residual_from(self.embed())
        for layer in range(len(self.model.stack)):
            h = self.layer(h, layer)
        if self.tap:
            self.tap(self, h)
        self.graph.layer = "head"
        h = self.final_norm(self.head_input(self.take_rows(h)))
        return self.graph.finish(logits=self.head(h), **self.outputs)

    def embed(self) -> SSAValue:
        """The embeddings `[tokens, hidden]` of the input `tokens`."""
        self.graph.layer, rows = "embed", nn.Tensor.of(["tokens", self.hidden])
        table, scale = self._embedding, self.model.embedding_scale
        return self.graph.add(nn.EmbedOp, rows, table=table, tokens=self.inputs["tokens"], scale=scale)

    def residual_from(self, embedded: SSAValue) -> SSAValue:
        """The residual stream before the first layer: the embeddings themselves."""
        return embedded

    def layer(self, h: SSAValue, layer: int) -> SSAValue:
        """The residual stream after the layer of that number, from the stream `h` before it."""
        return self.layer_of_kind(h, layer, self.model.stack[layer])

    def layer_of_kind(self, h: SSAValue, layer: int, kind: Layer) -> SSAValue:
        """As `layer`, for any description: that of a draft layer beyond the model's own, for example."""
        weights, feed_forward = self.weights.of_layer(layer), kind.feed_forward
        self.enter(layer, "attention")
        h = self.add(h, self.branch(self.norm(h, weights("attention_gain", self.hidden)), weights, kind.attention))
        self.enter(layer, feed_forward.method)
        x = self.norm(h, weights("mlp_gain", self.hidden))
        if isinstance(feed_forward, Moe) and feed_forward.shared_width:
            with self.part("shared_expert"):
                h = self.add(h, self.shared_expert(x, weights, feed_forward))
        return self.add(h, self.branch(x, weights, feed_forward))

    def branch(self, x: SSAValue, weights: Weights, kind: Attention | FeedForward) -> SSAValue:
        """What one part of a layer adds to the residual stream, built by the method that `kind` names."""
        if isinstance(kind, Mlp) and kind.method == "mlp":
            return self.mlp(x, weights, "mlp", kind.width, **gating(kind.limit, kind.activation))
        if (method := getattr(self, kind.method, None)) is None:
            raise ConfigError(
                f"{type(self).__name__} has no method {kind.method} to build a {type(kind).__name__}. "
                "Add it to a subclass of Step, and name that in the family's `step`."
            )
        return method(x, weights, kind)

    def head_input(self, h: SSAValue) -> SSAValue:
        """What the final norm reads, from the residual stream after the last layer: the stream itself."""
        return h

    def final_norm(self, h: SSAValue) -> SSAValue:
        """The norm before the head."""
        return self.norm(h, self._final_gain)

    def head(self, h: SSAValue) -> SSAValue:
        """The logits of the normalised hidden states `h`."""
        model, weights = self.model, self._vocabulary_weights
        is_tied = model.tied and not weights.has("head")
        weight = self._embedding if is_tied else weights("head", model.vocabulary, self.hidden)
        logits = nn.Tensor.of([nn.shape_of(h)[0], model.vocabulary])
        return self.graph.add(nn.LmHeadOp, logits, x=h, weight=weight, scale=model.logit_scale)

    @property
    def _vocabulary_weights(self) -> Weights:
        """Those that have the embedding and the head."""
        return self.weights

    @cached_property
    def _final_gain(self) -> SSAValue:
        return self.weights("final_gain", self.hidden)

    @cached_property
    def _embedding(self) -> SSAValue:
        return self._vocabulary_weights("embedding", self.model.vocabulary, self.hidden)
