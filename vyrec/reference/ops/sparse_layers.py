"""Layers that attend to part of a KV context."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import best_first, linear, softmax, softmax_with
from vyrec.reference.ops.rope import rope
from vyrec.reference.ops.rows import rms_norm
from vyrec.reference.ops.table import implements
from vyrec.reference.paging import Cache, Paging, SlotMapping, candidate_rows, visible_rows


@implements(nn.CompressorOp)
def compressor(
    x: Array,
    value: Array,
    gate: Array,
    offsets: Array,
    gain: Array,
    angles: Array,
    eps: float,
    pairs: str,
    own_cache: Cache,
    **places: Array,
) -> Array:
    sliding, ratio, width = SlotMapping(**places), len(offsets), len(gain)
    own_cache.keep(np.stack([linear(x, value), linear(x, gate) + offsets[sliding.positions % ratio]], 1), sliding)
    pooled = np.zeros((len(x), 1, width))
    for token in np.flatnonzero(sliding.positions % ratio == ratio - 1):
        kept = own_cache.recall(sliding.latest(token, ratio * offsets.shape[1] // width))
        earlier, block = kept[:-ratio, :, :width], kept[-ratio:, :, -width:]
        values, gates = np.concatenate([earlier, block]).transpose(1, 2, 0)
        pooled[token] = (softmax(gates) * values).sum(1)
    return rope(rms_norm(pooled, gain, eps), angles, pairs)


@implements(nn.GatedPoolOp)
def gated_pool(values: Array, gates: Array, ratio: int, own_cache: Cache, **places: Array) -> Array:
    sliding, pooled = SlotMapping(**places), np.zeros(values.shape)
    own_cache.keep(np.stack([values, gates], 1), sliding)
    for token in np.flatnonzero(sliding.positions % ratio == ratio - 1):
        block, weights = own_cache.recall(sliding.latest(token, ratio)).transpose(1, 2, 0)
        pooled[token] = (softmax(weights) * block).sum(1)
    return pooled


@implements(nn.IndexerOp)
def indexer(
    x: Array,
    query_input: Array,
    query: Array,
    head_weights: Array,
    keys: Array,
    angles: Array,
    context: int,
    ratio: int,
    pairs: str,
    leading: bool,
    op: nn.IndexerOp,
    own_cache: Cache,
    candidates: Array | None = None,
    block: int = 1,
    **pages: Array,
) -> Array | dict[str, Array]:
    paging, weights = Paging(**pages), linear(x, head_weights)
    own_cache.write(keys, paging, ratio)
    queries = rope(linear(query_input, query).reshape(*weights.shape, -1), angles, pairs, leading=leading)
    chosen = np.zeros((len(x), nn.shape_of(op.result)[1]), np.uint32)
    blocks = np.zeros((len(x), nn.shape_of(op.best_blocks)[1] if op.best_blocks else 0), np.uint32)
    for token, seen in enumerate(visible_rows(own_cache, len(x), paging, ratio)):
        rows = candidate_rows(len(seen), candidates, token, block)
        scores = np.maximum(seen[rows, 0] @ queries[token].T, 0) @ weights[token]
        best = best_first(scores)[: chosen.shape[1]]
        chosen[token, : len(best)] = rows[np.sort(best)]
        if op.best_blocks and len(seen):
            newest = (len(seen) - 1) // block
            others = best_first(scores[: newest * block].reshape(-1, block).max(1))[: blocks.shape[1] - 1]
            blocks[token, : len(others) + 1] = [*np.sort(others), newest]
    return {"result": chosen, "best_blocks": blocks} if op.best_blocks else chosen


@implements(nn.WindowRowsOp)
def window_rows(
    x: Array,
    kv: Array,
    kv_gain: Array,
    angles: Array,
    window: int,
    eps: float,
    pairs: str,
    own_cache: Cache,
    **places: Array,
) -> Array:
    rows = rope(rms_norm(linear(x, kv)[:, None], kv_gain, eps), angles, pairs)
    own_cache.keep(rows, SlotMapping(**places))
    return rows


@implements(nn.WindowAttentionOp)
def window_attention(
    x: Array,
    query_input: Array,
    query: Array,
    kv: Array,
    kv_gain: Array,
    sinks: Array,
    group_output: Array,
    output: Array,
    angles: Array,
    positions: Array,
    places: Array,
    slots: Array,
    compressed: Array | None,
    tables: Array,
    pages: Array,
    chosen: Array | None,
    window: int,
    scale: float,
    eps: float,
    ratio: int,
    pairs: str,
    own_cache: Cache,
    plain_query: bool = False,
    block: int = 1,
    shared: bool = False,
) -> Array:
    sliding, tokens = SlotMapping(positions, places, slots), len(x)
    queries = linear(query_input, query).reshape(tokens, len(sinks), -1)
    queries = rope(queries if plain_query else rms_norm(queries, None, eps), angles, pairs)
    window_rows(x, kv, kv_gain, angles, window, eps, pairs, own_cache, **vars(sliding))
    seen = [own_cache.recall(sliding.latest(token, window, block)) for token in range(tokens)]
    if compressed is not None:
        own_cache.write(compressed, paging := Paging(positions, tables, pages), ratio)
        older = visible_rows(own_cache, tokens, paging, ratio, chosen)
        seen = [np.concatenate(both) for both in zip(seen, older, strict=True)]
    attended = np.stack(
        [softmax_with(sinks, scale * q @ rows[:, 0].T) @ rows[:, 0] for q, rows in zip(queries, seen, strict=True)]
    )
    groups = np.split(rope(attended, angles, pairs, back=True).reshape(tokens, -1), group_output.shape[0], 1)
    return linear(np.concatenate([linear(heads, group_output[g]) for g, heads in enumerate(groups)], 1), output)
