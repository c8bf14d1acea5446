"""Attention over a whole KV context, MLPs, experts and the head."""

from collections.abc import Iterable
from typing import Any

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from vyrec.dialects import nn
from vyrec.formats.catalogue import U32
from vyrec.passes.nn.decompose.primitives import Primitives, paging
from vyrec.passes.patterns import can_vanish, emit


def rotated(p: Primitives, op: nn.SelfAttentionOp, x: SSAValue) -> SSAValue:
    """`nn.rope` takes in a norm of the heads, which then needs no dispatch of its own."""
    leading = nn.shape_of(op.angles)[-1] < nn.shape_of(x)[-1]
    if isinstance(norm := x.owner, nn.RmsNormOp) and can_vanish(x):
        return p.rope_for_scores(norm.x, op, gain=norm.gain, eps=norm.eps, leading=leading)
    return p.rope_for_scores(x, op, leading=leading)


def attend(p: Primitives, op: nn.SelfAttentionOp, q: SSAValue, k: SSAValue, v: SSAValue) -> SSAValue:
    sliding: dict[str, Any] = {}
    if isinstance(op, nn.RotaryAttentionOp) and op.window:
        sliding = {"places": op.places, "slots": op.slots, "window": op.window.data}

    def cached(x: SSAValue) -> SSAValue:
        return p.sliding_cache(x, op, 1, sliding["window"] - 1) if sliding else p.cached(x, op)

    operands = {"query": rotated(p, op, q), "keys": cached(rotated(p, op, k)), "values": cached(v), **sliding}
    return p.add(nn.AttentionOp, *nn.shape_of(q), **operands, **paging(op), scale=op.scale)


def attend_flat(p: Primitives, op: nn.SelfAttentionOp, projected: Iterable[SSAValue]) -> SSAValue:
    return p.join_heads(attend(p, op, *(p.split_heads(x, nn.shape_of(op.angles)[-1]) for x in projected)))


def rotary_attention(p: Primitives, op: nn.RotaryAttentionOp) -> SSAValue:
    projected = op.x, op.keys, op.values
    return attend(p, op, *projected) if len(nn.shape_of(op.x)) == 3 else attend_flat(p, op, projected)


def gqa(p: Primitives, op: nn.GqaOp) -> SSAValue:
    projected = (p.matmul(op.x, weight) for weight in (op.query, op.key, op.value))
    return p.matmul(attend_flat(p, op, projected), op.output)


def mlp(p: Primitives, op: nn.MlpOp) -> SSAValue:
    hidden = p.swiglu(p.linear(op.x, op.gate, op.gate_bias), p.linear(op.x, op.up, op.up_bias), op.limit)
    return p.linear(hidden, op.down, op.down_bias)


def route(rewriter: PatternRewriter, op: nn.MoeOp) -> nn.RouteOp:
    weights = nn.Tensor.of([nn.shape_of(op.x)[0], op.top_k.data])
    scores = nn.Tensor.of([weights.shape[0], nn.shape_of(op.router)[0]])
    logits = emit(rewriter, nn.MatmulOp, scores, x=op.x, weight=op.router, precise=True)
    routing = op.settings() | {"limit": None, "bias": op.bias, "table": op.table, "tokens": op.tokens}
    return rewriter.insert(nn.RouteOp.of([weights, weights.stored_as(U32)], logits=logits, **routing))


def experts(p: Primitives, op: nn.MoeOp | nn.ExpertsOp, chosen: SSAValue) -> SSAValue:
    runs = nn.Tensor.of([nn.shape_of(op.gate)[0], 3], U32)
    sort = p.rewriter.insert(nn.SortByExpertOp.of([chosen.type, runs], experts=chosen))

    def routed(x: SSAValue, stack: SSAValue) -> SSAValue:
        return p.matmul(x, stack, order=sort.result, runs=sort.runs)

    return routed(p.swiglu(routed(op.x, op.gate), routed(op.x, op.up), op.limit), op.down)


def moe(p: Primitives, op: nn.MoeOp) -> SSAValue:
    routing = route(p.rewriter, op)
    return p.add(nn.CombineOp, *nn.shape_of(op.result), outputs=experts(p, op, routing.experts), weights=routing.result)


def lm_head(p: Primitives, op: nn.LmHeadOp) -> SSAValue:
    logits = p.linear(op.x, op.weight, op.bias)
    return logits if op.scale.data == 1 else p.map(lambda logit: logit * op.scale.data, logits)
