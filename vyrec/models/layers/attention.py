"""Grouped-query attention over the paged KV cache."""

import operator
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.functions import sigmoid
from vyrec.dialects.syntax import Op
from vyrec.formats.catalogue import U32
from vyrec.models.builder import Builder
from vyrec.models.decoder import Decoder, Gqa, Mla
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names
from vyrec.models.weights import Weights


class AttentionLayers(Builder):
    def __init__(self, model: Decoder, names: Names, index: TensorIndex) -> None:
        super().__init__(model, names, index)
        self._first_rope = next(filter(None, (getattr(layer.attention, "rope", None) for layer in model.stack)), None)
        self.angles = self.rope_angles(self._first_rope) if self._first_rope else None
        """The cos/sin table of the first layer that has RoPE. `rope_angles` gives that of any other."""

    def paging(self) -> dict[str, SSAValue]:
        """The operands by which an op finds a token's rows in the KV cache: `positions`, `tables` and `pages`."""
        return {name: self.inputs[name] for name in ("positions", "tables", "pages")}

    def slot_mapping(self, cache: str) -> dict[str, SSAValue]:
        """The operands `positions`, `places` and `slots` for a sliding-window cache, whose input is `CACHE_slots`."""
        self.graph.bounds = {**self.graph.bounds, "trail_entries": 2**31 - 1}
        return {
            "positions": self.inputs["positions"],
            "places": self.input("places", nn.Tensor.of(["tokens"], U32)),
            "slots": self.input(f"{cache}_slots", nn.Tensor.of(["trail_entries"], U32)),
        }

    def attend(self, kind: type[Op], x: SSAValue, attention: Gqa | Mla, **named: Any) -> SSAValue:
        """An op such as `nn.RotaryAttentionOp`, with `paging` and the RoPE, scale and window of `attention`.

        It takes the queries `x`, and `keys` and `values` by name, all before RoPE. Layers that hand it the same keys
        and values, with the same RoPE and window, share one KV cache.
        """
        angles = self.angles if attention.rope == self._first_rope else self.rope_angles(attention.rope)
        named |= {"angles": angles, "pairs": attention.rope.pairs, "scale": attention.scale}
        if isinstance(attention, Gqa) and attention.window:
            named |= self.slot_mapping("window") | {"window": attention.window}
        return self.apply(kind, x, **self.paging() | named)

    def gqa(self, x: SSAValue, weights: Weights, gqa: Gqa) -> SSAValue:
        """Grouped-query attention on the normalised `x`, with its output projection."""
        queries, keys = gqa.heads * gqa.width, gqa.key_heads * gqa.width
        rows = {"query": queries * (1 + gqa.gated), "key": keys, "value": keys}
        matrices = self._projections(weights, rows)
        if gqa == Gqa(gqa.heads, gqa.key_heads, gqa.rope, gqa.scale):
            return self.attend(nn.GqaOp, x, gqa, **matrices, output=weights("output", self.hidden, queries))

        projected = {role: self.linear(x, matrix) for role, matrix in matrices.items()}
        for role, bias in self._biases(weights, rows).items() if gqa.biased else ():
            projected[role] = self.map(operator.add, projected[role], bias)
        q = with_gates = self.split_heads(projected["query"], gqa.heads)
        k, v = (self.split_heads(projected[role], gqa.key_heads) for role in ("key", "value"))
        if gqa.gated:
            q = self.slice(with_gates, 0, gqa.width)
        if gqa.normed:
            q = self.norm(q, weights("query_head_gain", gqa.width))
            k = self.norm(k, weights("key_head_gain", gqa.width))
        gates = self.slice(with_gates, gqa.width, gqa.width) if gqa.gated else None
        attended = self.attend(nn.RotaryAttentionOp, q, gqa, keys=k, values=v)
        if gates is not None:
            attended = self.map(lambda y, gate: y * sigmoid(gate), attended, gates)
        return self.linear(self.join_heads(attended), weights("output", self.hidden, queries))

    def _projections(self, weights: Weights, rows: dict[str, int]) -> dict[str, SSAValue]:
        if not weights.joins("query_key_value", "query"):
            return {role: weights(role, count, self.hidden) for role, count in rows.items()}
        joined = "query_key_value", (sum(rows.values()), self.hidden)
        return {role: weights.cut(*joined, (rows[role], self.hidden), first_row=first) for role, first in starts(rows)}

    def _biases(self, weights: Weights, rows: dict[str, int]) -> dict[str, SSAValue]:
        if not weights.joins("query_key_value_bias", "query_bias"):
            return {role: weights(f"{role}_bias", count) for role, count in rows.items()}
        joined = weights("query_key_value_bias", sum(rows.values()))
        return {role: self.slice(joined, first, rows[role]) for role, first in starts(rows)}


def starts(rows: dict[str, int]) -> Iterator[tuple[str, int]]:
    """Where each part begins in a tensor that joins them."""
    return zip(rows, accumulate(rows.values(), initial=0), strict=False)
