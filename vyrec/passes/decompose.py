"""Spell each layer in primitives. Later passes fuse them again, by rules that know nothing of layers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from vyrec.dialects import nn
from vyrec.dialects.module import is_exact
from vyrec.formats.catalogue import F16, F32, U32
from vyrec.formats.encoding import Format
from vyrec.passes.patterns import emit, rewrite_graphs


@dataclass(frozen=True)
class Primitives:
    """Inserts primitives before a layer, and works out their types."""

    rewriter: PatternRewriter
    cache_format: Format

    def add(self, kind: type[nn.NnOp], *shape: Any, **named: Any) -> SSAValue:
        return emit(self.rewriter, kind, nn.Tensor.of(shape), **named)

    def matmul(self, x: SSAValue, weight: SSAValue, order: SSAValue | None = None, **named: Any) -> SSAValue:
        rows = nn.shape_of(x)[:-1] if order is None else nn.shape_of(order)
        return self.add(nn.MatmulOp, *rows, nn.shape_of(weight)[-2], x=x, weight=weight, order=order, **named)

    def swiglu(self, gate: SSAValue, up: SSAValue) -> SSAValue:
        return self.add(nn.SwigluOp, *nn.shape_of(up), gate=gate, up=up)

    def norm(self, x: SSAValue, gain: SSAValue | None, layer: nn.MlaOp) -> SSAValue:
        return self.add(nn.RmsNormOp, *nn.shape_of(x), x=x, gain=gain, eps=layer.eps)

    def rope(self, x: SSAValue, layer: nn.SelfAttentionOp) -> SSAValue:
        return self.add(nn.RopeOp, *nn.shape_of(x), x=x, angles=layer.angles, pairs=layer.pairs)

    def split_heads(self, x: SSAValue, width: int) -> SSAValue:
        tokens, whole = nn.shape_of(x)
        return self.add(nn.ReshapeOp, tokens, whole // width, width, x=x)

    def join_heads(self, x: SSAValue) -> SSAValue:
        tokens, heads, width = nn.shape_of(x)
        return self.add(nn.ReshapeOp, tokens, heads * width, x=x)

    def cut(self, x: SSAValue, at: int) -> tuple[SSAValue, SSAValue]:
        *outer, width = nn.shape_of(x)
        return self.add(nn.SliceOp, *outer, at, x=x), self.add(nn.SliceOp, *outer, width - at, x=x, start=at)

    def cached(self, x: SSAValue, layer: nn.SelfAttentionOp) -> SSAValue:
        """A new cache, once this step's rows `x` are in it."""
        _, heads, width = nn.shape_of(x)
        type = nn.Tensor.of(["cache_pages", heads, nn.PAGE, width], self.cache_format)
        cache = emit(self.rewriter, nn.CacheOp, type)
        return emit(self.rewriter, nn.CacheWriteOp, type, x=x, cache=cache, **paging(layer))


def paging(layer: nn.SelfAttentionOp) -> dict[str, SSAValue]:
    return {"positions": layer.positions, "tables": layer.tables, "pages": layer.pages}


def attend(p: Primitives, op: nn.SelfAttentionOp, projected: Iterable[SSAValue]) -> SSAValue:
    q, k, v = (p.split_heads(x, nn.shape_of(op.angles)[-1]) for x in projected)
    operands = {"query": p.rope(q, op), "keys": p.cached(p.rope(k, op), op), "values": p.cached(v, op)}
    attended = p.add(nn.AttentionOp, *nn.shape_of(q), **operands, **paging(op), scale=op.scale)
    return p.join_heads(attended)


def rotary_attention(p: Primitives, op: nn.RotaryAttentionOp) -> SSAValue:
    return attend(p, op, (op.x, op.keys, op.values))


def gqa(p: Primitives, op: nn.GqaOp) -> SSAValue:
    return p.matmul(attend(p, op, (p.matmul(op.x, weight) for weight in (op.query, op.key, op.value))), op.output)


def mla(p: Primitives, op: nn.MlaOp) -> SSAValue:
    (heads, latent, plain), rotated = nn.shape_of(op.key_up), nn.shape_of(op.angles)[-1]
    compressed = op.x if op.query_down is None else p.norm(p.matmul(op.x, op.query_down), op.query_gain, op)
    qn, qr = p.cut(p.split_heads(p.matmul(compressed, op.query), plain + rotated), plain)
    c, kr = p.cut(p.matmul(op.x, op.kv_down), latent)
    attended = p.add(
        nn.LatentAttentionOp,
        *(nn.shape_of(op.x)[0], heads, nn.shape_of(op.value_up)[1]),
        query=qn,
        rope_query=p.rope(qr, op),
        latents=p.cached(p.split_heads(p.norm(c, op.kv_gain, op), latent), op),
        rope_keys=p.cached(p.rope(p.split_heads(kr, rotated), op), op),
        key_up=op.key_up,
        value_up=op.value_up,
        scale=op.scale,
        **paging(op),
    )
    return p.matmul(p.join_heads(attended), op.output)


def mlp(p: Primitives, op: nn.MlpOp) -> SSAValue:
    hidden = p.swiglu(p.matmul(op.x, op.gate, bias=op.gate_bias), p.matmul(op.x, op.up, bias=op.up_bias))
    return p.matmul(hidden, op.down, bias=op.down_bias)


def moe(p: Primitives, op: nn.MoeOp) -> SSAValue:
    weights = nn.Tensor.of([nn.shape_of(op.x)[0], op.top_k.data])
    slots, runs = weights.stored_as(U32), nn.Tensor.of([nn.shape_of(op.router)[0], 3], U32)
    logits = p.matmul(op.x, op.router, precise=True)
    route = p.rewriter.insert(nn.RouteOp.of([weights, slots], logits=logits, bias=op.bias, **op.settings()))
    sort = p.rewriter.insert(nn.SortByExpertOp.of([slots, runs], experts=route.experts))

    def routed(x: SSAValue, stack: SSAValue) -> SSAValue:
        return p.matmul(x, stack, order=sort.result, runs=sort.runs)

    outputs = routed(p.swiglu(routed(op.x, op.gate), routed(op.x, op.up)), op.down)
    return p.add(nn.CombineOp, *nn.shape_of(op.result), outputs=outputs, weights=route.result)


def lm_head(p: Primitives, op: nn.LmHeadOp) -> SSAValue:
    return p.matmul(op.x, op.weight, bias=op.bias, scale=op.scale)


DECOMPOSITIONS: dict[type[Operation], Callable[[Primitives, Any], SSAValue]] = {
    nn.GqaOp: gqa,
    nn.RotaryAttentionOp: rotary_attention,
    nn.MlaOp: mla,
    nn.MlpOp: mlp,
    nn.MoeOp: moe,
    nn.LmHeadOp: lm_head,
}


@dataclass
class DecomposeLayer(RewritePattern):
    cache_format: Format

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if decomposition := DECOMPOSITIONS.get(type(op)):
            result = decomposition(Primitives(rewriter, self.cache_format), op)
            if result.type != op.results[0].type:
                result = rewriter.replace_value_with_new_type(result, op.results[0].type)
            rewriter.replace(op, [], [result])


@dataclass(frozen=True)
class Decompose(ModulePass):
    name = "decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, DecomposeLayer(F32 if is_exact(op) else F16))
