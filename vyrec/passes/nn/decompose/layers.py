"""Attention over a whole KV context, MLPs, experts and the head."""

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


def sliding(op: nn.SelfAttentionOp) -> dict[str, Any]:
    if isinstance(op, nn.RotaryAttentionOp) and op.window:
        return {"places": op.places, "slots": op.slots, "window": op.window.data}
    return {}


def in_heads(p: Primitives, op: nn.SelfAttentionOp, x: SSAValue) -> SSAValue:
    return x if len(nn.shape_of(x)) == 3 else p.split_heads(x, nn.shape_of(op.angles)[-1])


def attend(p: Primitives, op: nn.SelfAttentionOp, q: SSAValue, k: SSAValue, v: SSAValue) -> SSAValue:
    window = sliding(op)

    def cached(x: SSAValue) -> SSAValue:
        return p.sliding_cache(x, op, 1, window["window"] - 1) if window else p.cached(x, op)

    contents = k, v, op.angles, op.pairs, *paging(op).values(), *window.values()
    query = rotated(p, op, in_heads(p, op, q))
    if contents not in p.kv_caches:
        p.kv_caches[contents] = cached(rotated(p, op, in_heads(p, op, k))), cached(in_heads(p, op, v))
    keys, values = p.kv_caches[contents]
    operands = {"query": query, "keys": keys, "values": values, **window, **paging(op)}
    attended = p.add(nn.AttentionOp, *nn.shape_of(query), **operands, scale=op.scale)
    return attended if len(nn.shape_of(q)) == 3 else p.join_heads(attended)


def rotary_attention(p: Primitives, op: nn.RotaryAttentionOp) -> SSAValue:
    return attend(p, op, op.x, op.keys, op.values)


def gqa(p: Primitives, op: nn.GqaOp) -> SSAValue:
    projected = (in_heads(p, op, p.matmul(op.x, weight)) for weight in (op.query, op.key, op.value))
    return p.matmul(p.join_heads(attend(p, op, *projected)), op.output)


def mlp(p: Primitives, op: nn.MlpOp) -> SSAValue:
    hidden = p.gated(p.linear(op.x, op.gate, op.gate_bias), p.linear(op.x, op.up, op.up_bias), op)
    return p.linear(hidden, op.down, op.down_bias)


def route(rewriter: PatternRewriter, op: nn.MoeOp) -> nn.RouteOp:
    weights = nn.Tensor.of([nn.shape_of(op.x)[0], op.top_k.data])
    scores = nn.Tensor.of([weights.shape[0], nn.shape_of(op.router)[0]])
    logits = emit(rewriter, nn.MatmulOp, scores, x=op.router_input or op.x, weight=op.router, precise=True)
    routing: dict[str, Any] = op.settings() | {"limit": None, "activation": None}
    routing |= {"bias": op.bias, "table": op.table, "tokens": op.tokens, "expert_scales": op.expert_scales}
    return rewriter.insert(nn.RouteOp.of([weights, weights.stored_as(U32)], logits=logits, **routing))


def experts(p: Primitives, op: nn.MoeOp | nn.ExpertsOp, chosen: SSAValue) -> SSAValue:
    runs = nn.Tensor.of([nn.shape_of(op.gate)[0], 3], U32)
    sort = p.rewriter.insert(nn.SortByExpertOp.of([chosen.type, runs], experts=chosen))

    def routed(x: SSAValue, stack: SSAValue) -> SSAValue:
        return p.matmul(x, stack, order=sort.result, runs=sort.runs)

    return routed(p.gated(routed(op.x, op.gate), routed(op.x, op.up), op), op.down)


def moe(p: Primitives, op: nn.MoeOp) -> SSAValue:
    routing = route(p.rewriter, op)
    return p.add(nn.CombineOp, *nn.shape_of(op.result), outputs=experts(p, op, routing.experts), weights=routing.result)


def lm_head(p: Primitives, op: nn.LmHeadOp) -> SSAValue:
    logits = p.linear(op.x, op.weight, op.bias)
    return logits if op.scale.data == 1 else p.map(lambda logit: logit * op.scale.data, logits)
