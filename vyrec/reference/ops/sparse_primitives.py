"""The primitives of attention to part of a KV context."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import best_first, softmax, softmax_with
from vyrec.reference.ops.table import implements
from vyrec.reference.paging import Cache, Paging, SlotMapping, candidate_rows, rows_seen, visible_rows


def rows_at(cache: Cache | Array, slots: Array) -> Array:
    """`[slots, width]`, of a sliding-window cache with one head."""
    return np.asarray(cache)[slots // nn.PAGE, 0, slots % nn.PAGE]


@implements(nn.PoolOp)
def pool(values: Array, gates: Array, offsets: Array, op: nn.PoolOp, **places: Array) -> Array:
    sliding, (ratio, channels), width = SlotMapping(**places), offsets.shape, nn.shape_of(op.result)[2]
    pooled = np.zeros((len(sliding.positions), 1, width))
    for token in np.flatnonzero(sliding.positions % ratio == ratio - 1):
        slots = sliding.latest(token, ratio * channels // width)
        v, g = rows_at(values, slots), rows_at(gates, slots) + np.tile(offsets, (len(slots) // ratio, 1))
        v, g = (np.concatenate([rows[:-ratio, :width], rows[-ratio:, -width:]]).T for rows in (v, g))
        pooled[token] = (softmax(g) * v).sum(1)
    return pooled


@implements(nn.IndexerScoresOp)
def indexer_scores(
    query: Array,
    weights: Array,
    keys: Array,
    top_k: int,
    ratio: int,
    op: nn.IndexerScoresOp,
    candidates: Array | None = None,
    block: int = 1,
    **pages: Array,
) -> Array:
    """What is unspecified is NaN, so reading it shows."""
    paging, width = Paging(**pages), nn.shape_of(op.result)[1]
    ranks = np.full((len(query), width if isinstance(width, int) else rows_seen(paging.positions.max(), ratio)), np.nan)
    for token, seen in enumerate(visible_rows(keys, len(query), paging, ratio)):
        if len(seen) > top_k:
            rows = candidate_rows(len(seen), candidates, token, block)
            ranks[token, : len(rows)] = weights[token] @ np.maximum(query[token] @ seen[rows, 0].T, 0)
    return ranks


@implements(nn.TopKIndicesOp)
def top_k_indices(
    ranks: Array, positions: Array, ratio: int, op: nn.TopKIndicesOp, candidates: Array | None = None, block: int = 1
) -> Array:
    top_k = nn.shape_of(op.result)[1]
    chosen = np.zeros((len(ranks), top_k), np.uint32)
    for token, position in enumerate(positions):
        seen = rows_seen(position, ratio)
        if seen > top_k:
            rows = candidate_rows(seen, candidates, token, block)
            chosen[token] = rows[np.sort(best_first(ranks[token, : len(rows)])[:top_k])]
        else:
            chosen[token, :seen] = np.arange(seen)
    return chosen


@implements(nn.BlockScoresOp)
def block_scores(ranks: Array, positions: Array, block: int, ratio: int, top_k: int) -> Array:
    highest = np.full((len(ranks), -(-ranks.shape[1] // block)), np.nan)
    for token, position in enumerate(positions):
        if len(starts := np.arange(0, seen := rows_seen(position, ratio), block)) > top_k:
            highest[token, : len(starts)] = np.maximum.reduceat(ranks[token, :seen], starts)
    return highest


@implements(nn.TopKBlocksOp)
def top_k_blocks(ranks: Array, positions: Array, block: int, ratio: int, op: nn.TopKBlocksOp) -> Array:
    top_k = nn.shape_of(op.result)[1]
    chosen = np.zeros((len(ranks), top_k), np.uint32)
    for token, position in enumerate(positions):
        if (seen := -(-rows_seen(position, ratio) // block)) > top_k:
            chosen[token] = [*np.sort(best_first(ranks[token, : seen - 1])[: top_k - 1]), seen - 1]
        else:
            chosen[token, :seen] = np.arange(seen)
    return chosen


@implements(nn.SparseAttentionOp)
def sparse_attention(
    query: Array,
    positions: Array,
    recent: Array | None,
    places: Array,
    slots: Array,
    rows: Array | None,
    tables: Array,
    pages: Array,
    chosen: Array | None,
    rope_query: Array | None,
    rope_keys: Array | None,
    sinks: Array | None,
    scale: float,
    ratio: int,
    window: int = 0,
    pool: int = 1,
    block: int = 1,
) -> Array:
    def paged(cache: Array) -> list[Array]:
        paging = Paging(positions, tables, pages)
        return [seen[:, 0] for seen in visible_rows(cache, len(query), paging, ratio, chosen, pool)]

    sources, sliding = [], SlotMapping(positions, places, slots)
    if recent is not None:
        sources.append([rows_at(recent, sliding.latest(token, window, block)) for token in range(len(query))])
    if rows is not None:
        sources.append(paged(rows))
    values = [np.concatenate(parts) for parts in zip(*sources, strict=True)]
    scores = [q @ v.T for q, v in zip(query, values, strict=True)]
    if rope_query is not None and rope_keys is not None:
        scores = [s + q @ k.T for s, q, k in zip(scores, rope_query, paged(rope_keys), strict=True)]
    return np.stack([softmax_with(sinks, scale * s) @ v for s, v in zip(scores, values, strict=True)])
