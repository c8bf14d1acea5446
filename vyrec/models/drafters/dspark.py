"""DSpark: a block of drafts in one pass, from an anchor token and a window of what some of the model's layers saw.

The step itself fills that window, as part of its KV cache. So the drafter keeps nothing between calls, and whatever
happens to a sequence happens to its window too.
"""

from dataclasses import replace
from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.functions import sigmoid
from vyrec.formats.catalogue import U32
from vyrec.models.decoder import WindowAttention
from vyrec.models.deepseek_v41_step import V41Step
from vyrec.models.drafters.kinds import Dspark
from vyrec.models.drafters.program import DraftLayers, DraftProgram
from vyrec.models.step import Step
from vyrec.models.streams_step import StreamsStep
from vyrec.models.weights import Weights

SEQUENCES = 8
"""The most whose blocks one run takes. Each row has logits in scratch memory."""


class DsparkProgram(DraftProgram, StreamsStep):
    """Each sequence gives it a whole block of `tokens`, the anchor first, and gets one row of each output.

    Where `known` is 0, the noise token takes a token's place.
    """

    name = "dspark"

    def __init__(self, layers: DraftLayers, target: Step, dspark: Dspark) -> None:
        super().__init__(layers, target)
        self.source, self.dspark = layers, dspark
        self.graph.bounds = {**self.graph.bounds, **dict.fromkeys(("tokens", "outputs"), SEQUENCES * dspark.block)}

    def tap_into(self, step: Step, h: SSAValue) -> None:
        assert isinstance(step, StreamsStep)
        weights, inputs = self.source.weights(step.graph, step), step.layer_inputs | {self.first_layer: h}
        step.enter(self.first_layer, "taps")
        taps = step.concat(*(step.mean_of_streams(inputs[layer]) for layer in self.dspark.taps))
        x = step.linear(taps, weights("taps", self.hidden, nn.shape_of(taps)[1]))
        x = step.apply(nn.RmsNormOp, x, gain=weights("taps_gain", self.hidden), eps=self.model.eps)
        for layer, kind in enumerate(self.model.stack, self.first_layer):
            attention = kind.attention
            assert isinstance(attention, WindowAttention)
            step.enter(layer, "attention")
            step.graph.add(
                nn.WindowRowsOp,
                nn.Tensor.of(["tokens", 1, attention.width]),
                x=x,
                kv=weights.of_layer(layer)("kv", attention.width, self.hidden),
                kv_gain=weights.of_layer(layer)("kv_gain", attention.width),
                angles=step.rope_angles(attention.rope),
                **step.slot_mapping("window"),
                window=attention.window + self.dspark.block,
                eps=self.model.eps,
            )

    def window_attention(self, x: SSAValue, weights: Weights, attention: WindowAttention, **named: Any) -> SSAValue:
        """Every token of a block sees the window before the block, and the whole block."""
        attention = replace(attention, window=attention.window + self.dspark.block)
        return super().window_attention(x, weights, attention, block=self.dspark.block, shared=True, **named)

    def build(self) -> nn.ProgramOp:
        embedded, known = self.embed(), self.input("known", nn.Tensor.of(["tokens", 1]))
        table = self.model.vocabulary, self.hidden
        noise = self._vocabulary_weights.cut("embedding", table, (self.hidden,), first_row=self.dspark.noise)
        embedded = self.map(lambda own, known, noise: (known > 0).select(own, noise), embedded, known, noise)
        hidden = self.head_input(self.layers(self.residual_from(embedded)))
        return self.graph.finish(**self.markov_head(hidden, self.head(self.final_norm(hidden))))

    def markov_head(self, hidden: SSAValue, unchained: SSAValue) -> dict[str, SSAValue]:
        """Each draft adds to the logits of the next. `hidden` and `unchained` have a row for each token of a block."""
        vocabulary, rank, block = self.model.vocabulary, self.dspark.rank, self.dspark.block
        table, head = (self.weights(role, vocabulary, rank) for role in ("markov_embedding", "markov_head"))
        scorer, ids = self.weights("confidence", 1, self.hidden + rank), nn.Tensor.of(["outputs"], U32)

        def embed(tokens: SSAValue) -> SSAValue:
            return self.graph.add(nn.EmbedOp, nn.Tensor.of([nn.shape_of(tokens)[0], rank]), table=table, tokens=tokens)

        logits, drafts, confidences = dict[str, SSAValue](), list[SSAValue](), list[SSAValue]()
        for place, back in enumerate(reversed(range(block))):
            if drafts:
                previous = embed(self.graph.add(nn.ReshapeOp, ids, x=drafts[-1]))
            else:
                previous = self.take_rows(embed(self.inputs["tokens"]), back)
            chained = self.add(self.take_rows(unchained, back), self.linear(previous, head))
            logits[f"logits_{place}"] = chained
            drafts.append(self.largest(chained, 1)[1])
            features = self.concat(self.take_rows(hidden, back), previous)
            score = self.graph.add(nn.MatmulOp, nn.Tensor.of(["outputs", 1]), x=features, weight=scorer, precise=True)
            confidences.append(self.map(sigmoid, score))
        return {"drafts": self.concat(*drafts), "confidences": self.concat(*confidences), **logits}


class SinglePassDsparkProgram(DsparkProgram, V41Step):
    """With V4.1's hyper-connections."""
