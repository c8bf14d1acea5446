"""Multi-head latent attention, in the plain form, and an indexer over pooled keys."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import best_first, linear, softmax
from vyrec.reference.ops.attention import attend, paging_if_given
from vyrec.reference.ops.rope import rope
from vyrec.reference.ops.rows import layer_norm, rms_norm
from vyrec.reference.ops.table import implements
from vyrec.reference.paging import Cache, Paging, SlotMapping, visible_rows


def attend_expanded(
    query: Array, latents: Array, rope_keys: Array, key_up: Array, value_up: Array, scale: float
) -> Array:
    """One token of MLA in the plain form: every row is first expanded to each head's key and value."""
    nope_keys, values = (latents[:, 0] @ key_up).swapaxes(0, 1), (latents[:, 0] @ value_up.mT).swapaxes(0, 1)
    return attend(query, np.concatenate([nope_keys, rope_keys.repeat(len(query), 1)], -1), values, scale)


@implements(nn.TransposeWeightOp)
def transpose_weight(weight: Array) -> Array:
    return np.asarray(weight).mT


@implements(nn.ExpandLatentsOp)
def expand_latents(x: Array, weight: Array, pages: Array, precise: bool) -> Array:
    return np.asarray(x)[pages] @ np.asarray(weight).mT


@implements(nn.UnpackPagesOp)
def unpack_pages(x: Array, pages: Array) -> dict[str, Array]:
    return {"result": np.asarray(x)[pages], "entries": np.arange(len(pages), dtype=np.uint32)}


@implements(nn.LatentAttentionOp)
def latent_attention(
    query: Array,
    rope_query: Array,
    latents: Array,
    rope_keys: Array,
    key_up: Array,
    value_up: Array,
    scale: float,
    chosen: Array | None = None,
    **paging: Array,
) -> Array:
    query, key_up, value_up = np.concatenate([query, rope_query], -1), np.asarray(key_up), np.asarray(value_up)
    seen = (visible_rows(rows, len(query), paging_if_given(paging), chosen=chosen) for rows in (latents, rope_keys))
    return np.stack([attend_expanded(q, c, kr, key_up, value_up, scale) for q, c, kr in zip(query, *seen, strict=True)])


@implements(nn.MlaOp)
def mla(angles: Array, pairs: str, own_cache: Cache, **others: Any) -> Array:
    return latent_layer(lambda x: rope(x, angles, pairs), own_cache=own_cache, **others)


@implements(nn.NopeMlaOp)
def nope_mla(own_cache: Cache, **others: Any) -> Array:
    return latent_layer(lambda x: x, own_cache=own_cache, **others)


def latent_layer(
    rotate: Callable[[Array], Array],
    x: Array,
    query: Array,
    query_down: Array | None,
    query_gain: Array | None,
    kv_down: Array,
    kv_gain: Array,
    key_up: Array,
    value_up: Array,
    output: Array,
    scale: float,
    eps: float,
    own_cache: Cache,
    query_input: Array | None = None,
    chosen: Array | None = None,
    pool: int = 1,
    **pages: Array,
) -> Array:
    (heads, latent, nope), paging = key_up.shape, Paging(**pages)
    if query_input is None:
        query_input = x if query_down is None else rms_norm(linear(x, query_down), query_gain, eps)
    qn, qr = np.split(linear(query_input, query).reshape(len(x), heads, -1), [nope], -1)
    c, kr = np.split(linear(x, kv_down)[:, None], [latent], -1)
    own_cache.write(np.concatenate([rms_norm(c, kv_gain, eps), rotate(kr)], -1), paging)
    queries, ups = np.concatenate([qn, rotate(qr)], -1), (np.asarray(key_up), np.asarray(value_up))
    seen = visible_rows(own_cache, len(x), paging, chosen=chosen, pool=pool)
    attended = [
        attend_expanded(q, rows[..., :latent], rows[..., latent:], *ups, scale)
        for q, rows in zip(queries, seen, strict=True)
    ]
    return linear(np.stack(attended).reshape(len(x), -1), output)


@implements(nn.PooledIndexerOp)
def pooled_indexer(
    x: Array,
    query_input: Array,
    query: Array,
    head_weights: Array,
    key: Array,
    gain: Array,
    bias: Array,
    gate: Array,
    offsets: Array,
    places: Array,
    slots: Array,
    context: int,
    eps: float,
    op: nn.PooledIndexerOp,
    own_cache: Cache,
    **pages: Array,
) -> Array:
    paging, pool = Paging(**pages), len(offsets)
    sliding, gates = SlotMapping(paging.positions, places, slots), linear(x, gate) + offsets[paging.positions % pool]
    own_cache.keep(np.stack([layer_norm(linear(x, key), gain, bias, eps), gates], 1), sliding)
    pooled = np.zeros((len(x), 1, len(gain)))
    for token in np.flatnonzero(paging.positions % pool == pool - 1).tolist():
        keys, gates = own_cache.recall(sliding.latest(token, pool)).transpose(1, 2, 0)
        pooled[token] = (softmax(gates) * keys).sum(1)
    own_cache.write(pooled, paging, pool)
    weights, chosen = linear(x, head_weights), np.zeros((len(x), nn.shape_of(op.result)[1]), np.uint32)
    queries = linear(query_input, query).reshape(*weights.shape, -1)
    for token, seen in enumerate(visible_rows(own_cache, len(x), paging, pool)):
        best = best_first(np.maximum(seen[:, 0] @ queries[token].T, 0) @ weights[token])[: chosen.shape[1]]
        chosen[token, : len(best)] = np.sort(best)
    return chosen
