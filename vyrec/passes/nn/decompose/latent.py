"""Multi-head latent attention, and an indexer over pooled keys."""

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.formats.catalogue import F32
from vyrec.passes.nn.absorb_mla import absorbed
from vyrec.passes.nn.decompose.primitives import Primitives, paging, slot_mapping
from vyrec.passes.patterns import emit


def queries(p: Primitives, op: nn.MlaLike) -> SSAValue:
    compressed = op.query_input or op.x
    if op.query_down is not None:
        compressed = p.norm(p.matmul(op.x, op.query_down), op.query_gain, op)
    return p.split_heads(p.matmul(compressed, op.query), nn.shape_of(op.key_up)[2] + op.shared_width)


def cached_latents(p: Primitives, op: nn.MlaLike, c: SSAValue) -> SSAValue:
    return p.cached(p.split_heads(p.norm(c, op.kv_gain, op), nn.shape_of(c)[1]), op)


def mla(p: Primitives, op: nn.MlaOp) -> SSAValue:
    heads, latent, nope = nn.shape_of(op.key_up)
    qn, qr = p.cut(queries(p, op), nope)
    c, kr = p.cut(p.matmul(op.x, op.kv_down), latent)
    attended = p.add(
        nn.LatentAttentionOp,
        *(nn.shape_of(op.x)[0], heads, nn.shape_of(op.value_up)[1]),
        query=qn,
        rope_query=p.rope_for_scores(qr, op),
        latents=cached_latents(p, op, c),
        rope_keys=p.cached(p.rope_for_scores(p.split_heads(kr, op.shared_width), op), op),
        key_up=op.key_up,
        value_up=op.value_up,
        chosen=op.chosen,
        scale=op.scale,
        **paging(op),
    )
    return p.matmul(p.join_heads(attended), op.output)


def nope_mla(p: Primitives, op: nn.NopeMlaOp) -> SSAValue:
    """In the absorbed form at once, since `nn.latent_attention` always has shared keys."""
    (_, latent, nope), shared = nn.shape_of(op.key_up), {}
    query, c = queries(p, op), p.matmul(op.x, op.kv_down)
    if op.shared_width:
        (query, shared["rope_query"]), (c, keys) = p.cut(query, nope), p.cut(c, latent)
        shared["rope_keys"] = p.cached(p.split_heads(keys, op.shared_width), op)
    pool = {"pool": op.pool} if op.chosen else {}
    attended = absorbed(p.rewriter, op, query, cached_latents(p, op, c), **shared, **pool)
    return p.matmul(p.join_heads(p.matmul(attended, op.value_up)), op.output)


def pooled_indexer(p: Primitives, op: nn.PooledIndexerOp) -> SSAValue:
    (tokens, top_k), (pool, width) = nn.shape_of(op.result), nn.shape_of(op.offsets)
    keys = p.add(nn.LayerNormOp, tokens, width, x=p.matmul(op.x, op.key), gain=op.gain, bias=op.bias, eps=op.eps)
    values, gates = (
        p.sliding_cache(p.split_heads(x, width), op, pool, 0, F32) for x in (keys, p.matmul(op.x, op.gate))
    )
    pooled = p.add(nn.PoolOp, tokens, 1, width, values=values, gates=gates, offsets=op.offsets, **slot_mapping(op))
    ranks = p.add(
        nn.IndexerScoresOp,
        *(tokens, max((p.context or op.context.data) // pool, 1)),
        query=p.split_heads(p.matmul(op.query_input, op.query), width),
        weights=p.matmul(op.x, op.head_weights, precise=True),
        keys=p.cached(pooled, op, pool),
        top_k=top_k,
        ratio=pool,
        **paging(op),
    )
    return emit(p.rewriter, nn.TopKIndicesOp, nn.tensor_of(op.result), ranks=ranks, positions=op.positions, ratio=pool)
