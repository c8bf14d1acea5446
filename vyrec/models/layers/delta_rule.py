"""Linear attention by the gated delta rule: Gated DeltaNet, and Kimi Delta Attention."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.dialects.functions import exp, sigmoid, silu, softplus
from vyrec.formats.catalogue import U32
from vyrec.models.builder import Builder
from vyrec.models.weights import Weights

STATE_INPUTS = {"segments": "segments", "sources": "tokens", "targets": "tokens", "state_pages": "state_entries"}
PARTS = ("query", "key", "value")


@dataclass(frozen=True)
class DeltaRule:
    """Linear attention whose `heads` each keep a state of `value_width` by `key_width`, after a convolution of `taps`.

    The roles of its weights start with `delta_`. Its projections are `qkv` or `query`, `key` and `value`, and their
    convolutions `taps` or `query_taps` and so on. The others are `beta`, `decay`, `rate`, `bias`, `gate`, `gain` and
    `output`. A file may join some as `qkv_gate` and `beta_decay`.
    """

    method: ClassVar[str] = "delta_rule"

    heads: int
    key_heads: int
    key_width: int
    value_width: int
    taps: int
    rank: int = 0
    """If not 0, it is Kimi Delta Attention: each channel has a decay, the gate is a sigmoid and not a SiLU, and both
    come through `decay_down` and `gate_down`, projections of this rank."""
    lower_bound: float | None = None
    """With one, the decay's logarithm is `lower_bound * sigmoid(rate * a)`, and otherwise `-rate * softplus(a)`."""
    round_robin: bool = False
    """Whether heads take the key heads in turn, as in Qwen's GGUF files."""
    log_rate: bool = True
    """Whether the checkpoint has the logarithm of each head's rate, `A_log`. GGUF has the rate itself, negated."""

    @property
    def widths(self) -> tuple[int, int, int]:
        """Of all queries, keys and values."""
        return self.key_heads * self.key_width, self.key_heads * self.key_width, self.heads * self.value_width


class DeltaRuleLayers(Builder):
    def recurrent(self, kind: type[nn.RecurrentOp], like: SSAValue, rows: int, width: int, **named: Any) -> SSAValue:
        """An op whose result has the type of `like`, with a recurrent state of its own, of `rows` by `width`."""
        self.graph.bounds = {**self.graph.bounds, "segments": self.graph.bounds["tokens"], "state_entries": 2**31 - 1}
        tables = {name: self.input(name, nn.Tensor.of([size], U32)) for name, size in STATE_INPUTS.items()}
        state = self.graph.add(nn.CacheOp, type := nn.Tensor.of(["cache_pages", 1, rows, width]), recurrent=True)
        types: Any = nn.tensor_of(like), type
        return self.graph.add(kind, types, state=state, positions=self.inputs["positions"], **tables, **named)

    def delta_rule(self, x: SSAValue, weights: Weights, delta: DeltaRule) -> SSAValue:
        """The gated delta rule on the normalised `x`, with its convolution, output gate and output projection."""
        query, key, value = self._convolved(x, weights, delta)
        value = self._heads(value, delta.value_width)
        attended = self.recurrent(
            nn.DeltaRuleOp,
            value,
            delta.heads * delta.value_width,
            delta.key_width,
            query=self._heads(query, delta.key_width),
            key=self._heads(key, delta.key_width),
            value=value,
            decay=self._log_decay(x, weights, delta),
            beta=self.map(sigmoid, self.linear(x, self._of_heads(weights, "beta", delta))),
            round_robin=delta.round_robin,
        )
        normalised = self.apply(
            nn.RmsNormOp, attended, gain=weights("delta_gain", delta.value_width), eps=self.model.eps
        )
        gate = self._heads(self._gate(x, weights, delta), delta.value_width)
        gated = self._shaped(self.map(lambda y, gate: y * gate, normalised, gate), "tokens", delta.widths[2])
        return self.linear(gated, weights("delta_output", self.hidden, delta.widths[2]))

    def _convolved(self, x: SSAValue, weights: Weights, delta: DeltaRule) -> list[SSAValue]:
        """The queries, keys and values."""
        whole, starts = sum(delta.widths), list(accumulate(delta.widths, initial=0))

        def part_of(part: str, width: int, start: int) -> SSAValue:
            if weights.has("delta_qkv"):
                return weights.cut("delta_qkv", (whole, self.hidden), (width, self.hidden), first_row=start)
            return weights(f"delta_{part}", width, self.hidden)

        if weights.has("delta_qkv_gate"):
            matrix = weights.cut("delta_qkv_gate", (whole + delta.widths[2], self.hidden), (whole, self.hidden))
        elif weights.joins("delta_qkv", "delta_query") and weights.joins("delta_taps", "delta_query_taps"):
            matrix = weights("delta_qkv", whole, self.hidden)
        else:
            parts = zip(PARTS, delta.widths, starts, strict=False)
            return [
                self._convolve(x, part_of(part, width, start), weights, delta, f"{part}_taps", start)
                for part, width, start in parts
            ]
        joined = self._convolve(x, matrix, weights, delta, "taps", 0)
        return [self.slice(joined, start, width) for width, start in zip(delta.widths, starts, strict=False)]

    def _convolve(
        self, x: SSAValue, matrix: SSAValue, weights: Weights, delta: DeltaRule, taps: str, first: int
    ) -> SSAValue:
        """A projection and its convolution, whose channels start at `first` if all have one tensor of taps."""
        channels, width = nn.shape_of(matrix)[0], math.gcd(delta.key_width, delta.value_width)
        role, stored = f"delta_{taps}", channels
        if weights.joins("delta_taps", role):
            role, stored = "delta_taps", sum(delta.widths)
        shapes = (stored, 1, delta.taps), (stored, delta.taps), (1, stored, 1, delta.taps)
        where = {"first_row": first if stored > channels else 0, "transposed": True}
        kernel = weights.cut(role, stored_shape(weights, role, *shapes), (delta.taps, channels), **where)
        rows = self._heads(self.linear(x, matrix), width)
        state_rows = (delta.taps - 1) * channels // width
        result = self.recurrent(nn.CausalConvOp, rows, state_rows, width, x=rows, taps=kernel)
        return self._shaped(result, "tokens", channels)

    def _log_decay(self, x: SSAValue, weights: Weights, delta: DeltaRule) -> SSAValue:
        heads, width = delta.heads, delta.key_width if delta.rank else 1
        if delta.rank:
            raw = self._low_rank(x, weights, "decay", delta.rank, heads * width)
        else:
            raw = self.linear(x, self._of_heads(weights, "decay", delta))
        stored = stored_shape(weights, "delta_rate", (heads,), (heads, 1), (1, heads, 1), (1, 1, heads, 1))
        rate, bias = weights.cut("delta_rate", stored, stored[-2:]), weights("delta_bias", heads * width)
        pair = self._shaped(bias, heads, width), self._shaped(rate, heads, 1)
        rates = self.map(lambda _, rate: exp(rate) if delta.log_rate else abs(rate), *pair)

        def log_decay(raw: Value, bias: Value, rate: Value) -> Value:
            if delta.lower_bound is None:
                return -rate * softplus(raw + bias)
            return delta.lower_bound * sigmoid(rate * (raw + bias))

        return self._heads(self.map(log_decay, raw, bias, self._shaped(rates, heads * width)), width)

    def _gate(self, x: SSAValue, weights: Weights, delta: DeltaRule) -> SSAValue:
        width, before = delta.widths[2], sum(delta.widths)
        if delta.rank:
            return self.map(sigmoid, self._low_rank(x, weights, "gate", delta.rank, width))
        if weights.has("delta_qkv_gate"):
            joined = "delta_qkv_gate", (before + width, self.hidden)
            matrix = weights.cut(*joined, (width, self.hidden), first_row=before)
        else:
            matrix = weights("delta_gate", width, self.hidden)
        return self.map(silu, self.linear(x, matrix))

    def _of_heads(self, weights: Weights, part: str, delta: DeltaRule) -> SSAValue:
        """The matrix that gives each head its `beta` or its `decay`."""
        shape = delta.heads, self.hidden
        if not weights.has("delta_beta_decay"):
            return weights(f"delta_{part}", *shape)
        first_row = delta.heads if part == "decay" else 0
        return weights.cut("delta_beta_decay", (2 * delta.heads, self.hidden), shape, first_row=first_row)

    def _low_rank(self, x: SSAValue, weights: Weights, part: str, rank: int, width: int) -> SSAValue:
        narrowed = self.linear(x, weights(f"delta_{part}_down", rank, self.hidden))
        return self.linear(narrowed, weights(f"delta_{part}", width, rank))

    def _heads(self, x: SSAValue, width: int) -> SSAValue:
        return self._shaped(x, "tokens", nn.shape_of(x)[1] // width, width)

    def _shaped(self, x: SSAValue, *shape: int | str) -> SSAValue:
        return self.graph.add(nn.ReshapeOp, nn.Tensor.of(shape, nn.format_of(x)), x=x)


def stored_shape(weights: Weights, role: str, *shapes: nn.Shape) -> nn.Shape:
    """The one that the checkpoint has, since files differ in their axes of size 1. By default, the first."""
    return next((shape for shape in shapes if weights.index.has_shape(weights.source(role), shape)), shapes[0])
