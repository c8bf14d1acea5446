"""Layers with sliding-window caches or indexers."""

from typing import Any

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.nn.sparse_layers import rows_in_blocks
from vyrec.formats.catalogue import F32
from vyrec.passes.nn.decompose.primitives import Primitives, paging, slot_mapping
from vyrec.passes.patterns import emit


def compressor(p: Primitives, op: nn.CompressorOp) -> SSAValue:
    (ratio, channels), (width,) = nn.shape_of(op.offsets), nn.shape_of(op.gain)
    back = 0 if channels == width else ratio
    values, gates = (
        p.sliding_cache(p.split_heads(p.matmul(op.x, weight), channels), op, ratio, back, F32)
        for weight in (op.value, op.gate)
    )
    pooled = p.add(
        nn.PoolOp, *nn.shape_of(op.result), values=values, gates=gates, offsets=op.offsets, **slot_mapping(op)
    )
    return p.rope(pooled, op, gain=op.gain, eps=op.eps)


def gated_pool(p: Primitives, op: nn.GatedPoolOp) -> SSAValue:
    (tokens, width), ratio = nn.shape_of(op.result), op.ratio.data
    values, gates = (p.sliding_cache(p.split_heads(x, width), op, ratio, 0, F32) for x in (op.values, op.gates))
    zeros = p.add(nn.ReshapeOp, ratio, width, x=p.add(nn.ConstantOp, ratio * width, values=(0,) * (ratio * width)))
    pooled = p.add(nn.PoolOp, tokens, 1, width, values=values, gates=gates, offsets=zeros, **slot_mapping(op))
    return p.join_heads(pooled)


def indexer(p: Primitives, op: nn.IndexerOp) -> SSAValue | tuple[SSAValue, SSAValue]:
    (tokens, top_k), ratio = nn.shape_of(op.result), op.ratio.data
    room = rows_in_blocks(op.candidates, op.block) or max((p.context or op.context.data) // ratio, 1)
    selection = {"ratio": ratio, "candidates": op.candidates, "block": op.block if op.candidates else None}
    query = p.split_heads(p.matmul(op.query_input, op.query), nn.shape_of(op.keys)[-1])
    ranks = p.add(
        nn.IndexerScoresOp,
        *(tokens, room),
        query=p.rope(query, op, leading=op.leading),
        weights=p.matmul(op.x, op.head_weights, precise=True),
        keys=p.cached(op.keys, op, ratio, "index"),
        top_k=top_k,
        **selection,
        **paging(op),
    )
    chosen = emit(
        p.rewriter, nn.TopKIndicesOp, nn.tensor_of(op.result), ranks=ranks, positions=op.positions, **selection
    )
    if op.best_blocks is None or op.block is None:
        return chosen
    blocks, kept = {"positions": op.positions, "ratio": ratio, "block": op.block}, nn.tensor_of(op.best_blocks)
    highest = p.add(nn.BlockScoresOp, tokens, -(-room // op.block.data), ranks=ranks, top_k=kept.shape[1], **blocks)
    return chosen, emit(p.rewriter, nn.TopKBlocksOp, kept, ranks=highest, **blocks)


def window_kv(p: Primitives, op: nn.WindowAttentionOp | nn.WindowRowsOp) -> SSAValue:
    return p.rope(p.split_heads(p.matmul(op.x, op.kv), *nn.shape_of(op.kv_gain)), op, gain=op.kv_gain, eps=op.eps)


def in_window(p: Primitives, op: nn.WindowAttentionOp | nn.WindowRowsOp, rows: SSAValue, shared: bool) -> SSAValue:
    format = p.cache_formats.of("window", nn.shape_of(rows)[-1])
    return p.sliding_cache(rows, op, 1, op.window.data - 1, format, shared)


def window_rows(p: Primitives, op: nn.WindowRowsOp) -> SSAValue:
    in_window(p, op, rows := window_kv(p, op), shared=True)
    return rows


def window_attention(p: Primitives, op: nn.WindowAttentionOp) -> SSAValue:
    (width,), (groups, _, group_width) = nn.shape_of(op.kv_gain), nn.shape_of(op.group_output)
    query = p.rope(
        p.split_heads(p.matmul(op.query_input, op.query), width), op, eps=None if op.plain_query.data else op.eps
    )
    recent = in_window(p, op, window_kv(p, op), shared=op.shared.data)
    rows: dict[str, Any] = slot_mapping(op) | {"recent": recent}
    if op.compressed is not None:
        rows |= paging(op) | {"rows": p.cached(op.compressed, op, op.ratio.data, "compressed"), "chosen": op.chosen}
    settings = {"scale": op.scale, "window": op.window, "ratio": op.ratio, "block": op.block}
    attended = p.add(nn.SparseAttentionOp, *nn.shape_of(query), query=query, sinks=op.sinks, **rows, **settings)
    grouped = p.add(nn.ReshapeOp, nn.shape_of(op.x)[0], groups, group_width, x=p.rope(attended, op, back=True))
    return p.matmul(p.join_heads(p.matmul(grouped, op.group_output)), op.output)


def ngram_rows(p: Primitives, op: nn.NgramRowsOp) -> SSAValue:
    table = p.add(nn.ReshapeOp, *nn.shape_of(op.token_map), 1, x=op.token_map)
    own = p.add(nn.EmbedOp, *nn.shape_of(op.tokens), 1, table=table, tokens=op.tokens)
    ids = p.sliding_cache(p.split_heads(own, 1), op, 1, len(op.multipliers.data) - 1, F32)
    return emit(p.rewriter, nn.HashNgramsOp, nn.tensor_of(op.result), ids=ids, **slot_mapping(op), **op.settings())
