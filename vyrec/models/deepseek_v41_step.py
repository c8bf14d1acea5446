"""The step of DeepSeek V4.1: hyper-connections that lag by one branch, and Engram."""

from functools import cached_property

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.formats.catalogue import U32
from vyrec.models.decoder import Engram, Layer
from vyrec.models.streams_step import StreamsStep
from vyrec.models.weights import Weights


class V41Step(StreamsStep):
    _earlier_logits: SSAValue | None = None
    """Those of the hyper-connection before."""

    def branch_input(self, h: SSAValue, logits: SSAValue) -> SSAValue:
        earlier, self._earlier_logits = self._earlier_logits, logits
        if earlier is None:
            return self.slice(h, 0, self.hidden)
        return self.join(h, earlier)

    def head_input(self, h: SSAValue) -> SSAValue:
        assert self._earlier_logits is not None
        is_taken = nn.shape_of(h)[0] != nn.shape_of(logits := self._earlier_logits)[0]
        return self.join(h, self.take_rows(logits) if is_taken else logits)

    def layer_of_kind(self, h: SSAValue, layer: int, kind: Layer) -> SSAValue:
        if kind.engram:
            self.enter(layer, "engram")
            h = self.engram(h, self.weights.of_layer(layer), kind.engram)
        return super().layer_of_kind(h, layer, kind)

    def engram(self, h: SSAValue, weights: Weights, engram: Engram) -> SSAValue:
        """The streams, with what the table holds for the latest n-grams added to them."""
        streams, count, width, first = self.streams.count, len(engram.sizes), engram.table[1], min(engram.offsets)
        height = max(map(sum, zip(engram.offsets, engram.sizes, strict=True))) - first
        rows = self.graph.add(
            nn.NgramRowsOp,
            nn.Tensor.of(["tokens", count], U32),
            tokens=self.inputs["tokens"],
            token_map=self._token_map,
            **self.slot_mapping("window"),
            pad=engram.pad,
            multipliers=engram.multipliers,
            counts=engram.sizes,
            offsets=tuple(offset - first for offset in engram.offsets),
        )
        holder, role = (weights, "engram_table") if "engram_table" in weights.names else (self.weights, "engram_tables")
        table = holder.cut(role, engram.table, (height, width), first_row=first)
        found = self.graph.add(nn.LookUpOp, nn.Tensor.of(["tokens", count * width]), table=table, rows=rows)
        memory = self.linear(found, weights("engram_memory", (streams + 1) * self.hidden, count * width))
        roles = (role for role in ("gain", "key_gain") if f"engram_{role}" in weights.names)
        gains = {role: weights(f"engram_{role}", streams, self.hidden) for role in roles}
        return self.apply(nn.EngramGateOp, h, memory=memory, **gains, eps=self.model.eps)

    @cached_property
    def _token_map(self) -> SSAValue:
        values = next(layer.engram.token_map for layer in self.model.stack if layer.engram)
        return self.graph.add(nn.ConstantOp, nn.Tensor.of([len(values)]), values=values)
