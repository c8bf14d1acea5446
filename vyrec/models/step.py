"""The step of a decoder: from tokens of any sequences to the logits of the rows that asked for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.graph import Graph
from vyrec.dialects.syntax import Op
from vyrec.formats.catalogue import U32
from vyrec.models.decoder import Decoder, Gqa, Indexer, Mla, Moe, Rope, WindowAttention
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names
from vyrec.models.weights import Weights

BOUNDS = {"tokens": 512, "outputs": 512, "page_entries": 2**31 - 1}
INPUTS = {"tokens": "tokens", "positions": "tokens", "tables": "tokens", "pages": "page_entries", "rows": "outputs"}

LATENT_EPS = 1e-6
"""MLA's two inner norms ignore the config's `rms_norm_eps`."""


class Step:
    """A family whose layers differ overrides the method for that part, and names its subclass in `Config.step`."""

    def __init__(self, model: Decoder, names: Names, index: TensorIndex) -> None:
        self.model, self.hidden = model, model.hidden
        self.graph = Graph("step", BOUNDS)
        self.weights = Weights(self.graph, names, index)
        self.inputs = {name: self.graph.input(name, nn.Tensor.of([size], U32)) for name, size in INPUTS.items()}
        self.angles = self.rope_angles(model.attention.rope)

    def build(self) -> nn.ProgramOp:
        model, graph, weights = self.model, self.graph, self.weights
        embedding = weights("embedding", model.vocabulary, self.hidden)
        stream = nn.Tensor.of(["tokens", self.hidden])
        graph.layer = "embed"
        h = graph.add(nn.EmbedOp, stream, table=embedding, tokens=self.inputs["tokens"], scale=model.embedding_scale)
        h = self.residual_from(h)
        for layer in range(model.layers):
            h = self.layer(h, layer)
        graph.layer = "head"
        h = graph.add(nn.TakeRowsOp, nn.Tensor.of(["outputs", nn.shape_of(h)[1]]), x=h, rows=self.inputs["rows"])
        h = self.norm(self.head_input(h), weights("final_gain", self.hidden))
        head = embedding if model.tied and not weights.has("head") else weights("head", model.vocabulary, self.hidden)
        logits = nn.Tensor.of(["outputs", model.vocabulary])
        return graph.finish(logits=graph.add(nn.LmHeadOp, logits, x=h, weight=head, scale=model.logit_scale))

    def residual_from(self, embedded: SSAValue) -> SSAValue:
        return embedded

    def head_input(self, h: SSAValue) -> SSAValue:
        return h

    def layer(self, h: SSAValue, layer: int) -> SSAValue:
        weights, attention, moe = self.weights.of_layer(layer), self.model.attention, self.model.moe
        assert not isinstance(attention, WindowAttention), "only StreamsStep builds such layers"
        self.enter(layer, "attention")
        x = self.norm(h, weights("attention_gain", self.hidden))
        attended = self.mla(x, weights, attention) if isinstance(attention, Mla) else self.gqa(x, weights, attention)
        h = self.add(h, attended)
        if moe is None or layer in moe.dense_layers:
            self.enter(layer, "mlp")
            x = self.norm(h, weights("mlp_gain", self.hidden))
            return self.add(h, self.mlp(x, weights, "mlp", self.model.mlp_width))
        self.enter(layer, "moe")
        x = self.norm(h, weights("mlp_gain", self.hidden))
        if moe.shared_width:
            self.enter(layer, "shared_expert")
            h = self.add(h, self.mlp(x, weights, "shared", moe.shared_width))
            self.enter(layer, "moe")
        return self.add(h, self.moe(x, weights, moe))

    def enter(self, layer: int, part: str) -> None:
        self.graph.layer = f"layers.{layer}.{part}"

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Label ops as another part of the same layer for a while."""
        outer = self.graph.layer
        self.graph.layer = f"{outer.rpartition('.')[0]}.{name}"
        yield
        self.graph.layer = outer

    def rope_angles(self, rope: Rope, lag: int = 0) -> SSAValue:
        pairs = len(rope.frequencies)
        return self.graph.add(
            nn.RopeAnglesOp,
            nn.Tensor.of(["tokens", 2, rope.width]),
            positions=self.inputs["positions"],
            frequencies=self.graph.add(nn.ConstantOp, nn.Tensor.of([pairs]), values=rope.frequencies),
            divisors=self.weights("rope_divisors", pairs) if self.weights.has("rope_divisors") else None,
            pairs=rope.pairs,
            magnitude=rope.magnitude,
            lag=lag,
        )

    def apply(self, kind: type[Op], x: SSAValue, **named: Any) -> SSAValue:
        return self.graph.add(kind, nn.tensor_of(x), x=x, **named)

    def norm(self, x: SSAValue, gain: SSAValue) -> SSAValue:
        return self.apply(nn.RmsNormOp, x, gain=gain, eps=self.model.eps)

    def linear(self, x: SSAValue, weight: SSAValue) -> SSAValue:
        result = nn.Tensor.of([nn.shape_of(x)[0], nn.shape_of(weight)[0]])
        return self.graph.add(nn.MatmulOp, result, x=x, weight=weight)

    def add(self, h: SSAValue, branch: SSAValue) -> SSAValue:
        return self.graph.add(nn.AddOp, nn.tensor_of(h), residual=h, branch=branch, scale=self.model.residual_scale)

    def attend(self, kind: type[Op], x: SSAValue, attention: Gqa | Mla, **named: Any) -> SSAValue:
        paging = {name: self.inputs[name] for name in ("positions", "tables", "pages")}
        named |= {"angles": self.angles, "pairs": attention.rope.pairs, "scale": attention.scale}
        return self.apply(kind, x, **paging, **named)

    def gqa(self, x: SSAValue, weights: Weights, gqa: Gqa) -> SSAValue:
        hidden, queries, keys = self.hidden, gqa.heads * gqa.rope.width, gqa.key_heads * gqa.rope.width
        if weights.joins("query_key_value", "query"):
            joined = "query_key_value", (queries + 2 * keys, hidden)
            query = weights.cut(*joined, (queries, hidden))
            key = weights.cut(*joined, (keys, hidden), first_row=queries)
            value = weights.cut(*joined, (keys, hidden), first_row=queries + keys)
        else:
            query = weights("query", queries, hidden)
            key, value = weights("key", keys, hidden), weights("value", keys, hidden)
        output = weights("output", hidden, queries)
        return self.attend(nn.GqaOp, x, gqa, query=query, key=key, value=value, output=output)

    def query_input(self, x: SSAValue, weights: Weights, rank: int, eps: float) -> SSAValue:
        """What the queries of both an attention and its indexer are made from."""
        narrowed = self.linear(x, weights("query_down", rank, self.hidden))
        return self.apply(nn.RmsNormOp, narrowed, gain=weights("query_gain", rank), eps=eps)

    def choose(
        self, x: SSAValue, query_input: SSAValue, keys: SSAValue, weights: Weights, indexer: Indexer, **named: Any
    ) -> SSAValue:
        return self.graph.add(
            nn.IndexerOp,
            nn.Tensor.of(["tokens", indexer.top_k], U32),
            x=x,
            query_input=query_input,
            query=weights("indexer_query", indexer.heads * indexer.width, nn.shape_of(query_input)[1]),
            head_weights=weights("indexer_heads", indexer.heads, self.hidden),
            keys=keys,
            **{name: self.inputs[name] for name in ("positions", "tables", "pages")},
            context=indexer.context,
            **named,
        )

    def mla_queries(self, x: SSAValue, weights: Weights, mla: Mla) -> dict[str, SSAValue]:
        queries = mla.heads * (mla.plain + mla.rope.width)
        if mla.query_rank is None:
            return {"query": weights("query", queries, self.hidden)}
        return {
            "query_down": weights("query_down", mla.query_rank, self.hidden),
            "query_gain": weights("query_gain", mla.query_rank),
            "query": weights("query_up", queries, mla.query_rank),
        }

    def mla(self, x: SSAValue, weights: Weights, mla: Mla) -> SSAValue:
        hidden, heads, latent, rotated = self.hidden, mla.heads, mla.latent, mla.rope.width
        matrices = self.mla_queries(x, weights, mla)
        matrices["kv_down"] = weights("kv_down", latent + rotated, hidden)
        matrices["kv_gain"] = weights("kv_gain", latent)
        key_up, value_up = (heads, latent, mla.plain), (heads, mla.value, latent)
        if weights.joins("kv_up", "key_up"):
            rows = mla.plain + mla.value  # Of one head: its keys, then its values.
            joined = "kv_up", (heads * rows, latent)
            matrices["key_up"] = weights.cut(*joined, key_up, row_step=rows, transposed=True)
            matrices["value_up"] = weights.cut(*joined, value_up, first_row=mla.plain, row_step=rows)
        else:
            matrices["key_up"], matrices["value_up"] = weights("key_up", *key_up), weights("value_up", *value_up)
        matrices["output"] = weights("output", hidden, heads * mla.value)
        return self.attend(nn.MlaOp, x, mla, **matrices, eps=LATENT_EPS)

    def mlp(self, x: SSAValue, weights: Weights, kind: str, width: int, **named: Any) -> SSAValue:
        gate, up = weights(f"{kind}_gate", width, self.hidden), weights(f"{kind}_up", width, self.hidden)
        return self.apply(nn.MlpOp, x, gate=gate, up=up, down=weights(f"{kind}_down", self.hidden, width), **named)

    def moe(self, x: SSAValue, weights: Weights, moe: Moe, **named: Any) -> SSAValue:
        experts, width, hidden = moe.experts, moe.width, self.hidden
        router = weights("router", experts, hidden)
        bias = weights("router_bias", experts) if moe.biased else None
        stack = (experts, width, hidden)
        if weights.joins("experts_gate_up", "experts_gate"):
            joined = "experts_gate_up", (experts, 2 * width, hidden)
            gate = weights.cut(*joined, stack, row_step=2 * width)
            up = weights.cut(*joined, stack, first_row=width, row_step=2 * width)
        else:
            gate, up = weights("experts_gate", *stack), weights("experts_up", *stack)
        down = weights("experts_down", experts, hidden, width)
        named |= asdict(moe.routing)
        return self.apply(nn.MoeOp, x, router=router, bias=bias, gate=gate, up=up, down=down, **named)
