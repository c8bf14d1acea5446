"""Dense MLPs and mixtures of experts."""

from dataclasses import asdict
from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.functions import sigmoid
from vyrec.models.builder import Builder
from vyrec.models.decoder import Activation, Moe
from vyrec.models.weights import Weights


def gating(limit: float | None, activation: Activation) -> dict[str, Any]:
    """Only what differs from a plain SwiGLU, so that a family's own `mlp` need take no more."""
    return ({"limit": limit} if limit else {}) | ({} if activation == "silu" else {"activation": activation})


class FeedForwardLayers(Builder):
    def mlp(self, x: SSAValue, weights: Weights, kind: str, width: int, **named: Any) -> SSAValue:
        """A SwiGLU from the roles `KIND_gate`, `KIND_up` and `KIND_down`. `kind` is `mlp` or `shared`.

        `named` are further operands and attributes of `nn.mlp`, such as `activation`.
        """
        gate, up = weights(f"{kind}_gate", width, self.hidden), weights(f"{kind}_up", width, self.hidden)
        return self.apply(nn.MlpOp, x, gate=gate, up=up, down=weights(f"{kind}_down", self.hidden, width), **named)

    def shared_expert(self, x: SSAValue, weights: Weights, moe: Moe) -> SSAValue:
        """The `mlp` that every token passes through beside its routed experts."""
        named = gating(moe.shared_limit, moe.activation)
        if not moe.shared_gated:
            return self.mlp(x, weights, "shared", moe.shared_width, **named)
        row = (1, self.hidden)
        stored = row if weights.index.has_shape(weights.source("shared_router"), row) else row[1:]  # A vector in GGUF.
        router = weights.cut("shared_router", stored, row)
        logit = self.graph.add(nn.MatmulOp, nn.Tensor.of([nn.shape_of(x)[0], 1]), x=x, weight=router, precise=True)
        shared = self.mlp(x, weights, "shared", moe.shared_width, **named)
        return self.map(lambda y, logit: y * sigmoid(logit), shared, logit)

    def moe(self, x: SSAValue, weights: Weights, moe: Moe, **named: Any) -> SSAValue:
        """The router and the routed experts. `named` are further operands and attributes of `nn.moe`."""
        experts, width, hidden = moe.experts, moe.width, self.hidden
        if moe.hashed:
            table = weights.indices("router_table", self.model.vocabulary, moe.routing.top_k, below=experts)
            named |= {"table": table, "tokens": self.inputs["tokens"]}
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
        named = gating(moe.limit, moe.activation) | named | asdict(moe.routing)
        return self.apply(nn.MoeOp, x, router=router, bias=bias, gate=gate, up=up, down=down, **named)
