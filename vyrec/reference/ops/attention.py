"""Attention to the positions of a sequence."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import linear, softmax
from vyrec.reference.ops.rope import rope
from vyrec.reference.ops.table import implements
from vyrec.reference.paging import Cache, Paging, SlotMapping, visible_rows


def attend(query: Array, keys: Array, values: Array, scale: float) -> Array:
    """One token's `query [heads, width]` against `keys` and `values`, `[rows, shared heads, width]`."""
    scores = query.reshape(keys.shape[1], -1, query.shape[1]) @ keys.transpose(1, 2, 0)
    return (softmax(scale * scores) @ values.swapaxes(0, 1)).reshape(len(query), -1)


def paging_if_given(paging: dict[str, Array]) -> Paging | None:
    return None if paging["pages"] is None else Paging(**paging)


def seen_rows(
    cache: Array, tokens: int, window: int = 0, places: Any = None, slots: Any = None, **paging: Array
) -> Iterable[Array]:
    """For each token, `[rows, heads, width]`."""
    if not window:
        return visible_rows(cache, tokens, paging_if_given(paging))
    latest = (SlotMapping(paging["positions"], places, slots).latest(token, window) for token in range(tokens))
    return (np.asarray(cache)[own // nn.PAGE, :, own % nn.PAGE] for own in latest)


@implements(nn.AttentionOp)
def attention(
    query: Array,
    keys: Array,
    values: Array,
    rope_query: Array | None,
    rope_keys: Array | None,
    scale: float,
    parts: Any = 1,
    run: Any = 1,
    expanded: Any = False,
    **paging: Any,
) -> Array:
    if expanded:
        pages, paging["pages"] = paging["pages"][: len(keys)], np.arange(len(keys))
        rope_keys = None if rope_keys is None else np.asarray(rope_keys)[pages].repeat(keys.shape[1], 1)
    if rope_query is not None and rope_keys is not None:
        query, keys = np.concatenate([query, rope_query], -1), np.concatenate([keys, rope_keys], -1)
    seen = (seen_rows(rows, len(query), **paging) for rows in (keys, values))
    return np.stack([attend(q, k, v, scale) for q, k, v in zip(query, *seen, strict=True)])


@implements(nn.AttentionSplitsOp)
def attention_splits(
    query: Array,
    keys: Array,
    values: Array,
    rope_query: Array | None,
    rope_keys: Array | None,
    scale: float,
    op: nn.AttentionSplitsOp,
    run: int = 1,
    **paging: Any,
) -> dict[str, Array]:
    if rope_query is not None and rope_keys is not None:
        query, keys = np.concatenate([query, rope_query], -1), np.concatenate([keys, rope_keys], -1)
    _, heads, parts, width = nn.shape_of(op.result)
    result, sums = np.zeros((len(query), heads, parts, width)), np.zeros((len(query), heads, 2, parts))
    seen = (seen_rows(rows, len(query), **paging) for rows in (keys, values))
    for token, (q, k, v) in enumerate(zip(query, *seen, strict=True)):
        split_of = np.arange(len(k)) // (run * nn.PAGE) % parts
        for split in np.unique(split_of):
            result[token, :, split] = attend(q, k[split_of == split], v[split_of == split], scale)
            scores = scale * np.einsum("hd,uhd->uh", q, k[split_of == split].repeat(heads // k.shape[1], 1))
            sums[token, :, :, split] = np.stack([scores.max(0), np.exp(scores - scores.max(0)).sum(0)], 1)
    return {"result": result, "softmax": sums}


@implements(nn.MergeSplitsOp)
def merge_splits(parts: Array, softmax: Array, positions: Array, run: int = 1) -> Array:
    used = (np.arange(parts.shape[2]) <= positions[:, None] // (run * nn.PAGE))[:, None]
    maxima = np.where(used, softmax[:, :, 0], -np.inf)
    sums = np.where(used, softmax[:, :, 1], 0) * np.exp(maxima - maxima.max(-1, keepdims=True))
    return np.einsum("thp,thpw->thw", sums / sums.sum(-1, keepdims=True), np.where(used[..., None], parts, 0))


@implements(nn.RotaryAttentionOp)
def rotary_attention(
    x: Array,
    keys: Array,
    values: Array,
    angles: Array,
    pairs: str,
    scale: float,
    own_cache: Cache,
    places: Any = None,
    slots: Any = None,
    window: int = 0,
    **paging: Array,
) -> Array:
    q, k, v = (rows.reshape(len(x), -1, (x if x.ndim == 3 else angles).shape[-1]) for rows in (x, keys, values))
    q, k = (rope(rows, angles, pairs, leading=True) for rows in (q, k))
    if window:
        own_cache.keep(np.concatenate([k, v], -1), sliding := SlotMapping(paging["positions"], places, slots))
        seen = (np.split(own_cache.recall(sliding.latest(token, window)), 2, -1) for token in range(len(x)))
        return np.stack([attend(each, k, v, scale) for each, (k, v) in zip(q, seen, strict=True)]).reshape(x.shape)
    own_cache.write(np.concatenate([k, v], -1), Paging(**paging))
    keys, values = np.split(np.asarray(own_cache), 2, -1)
    return attention(q, keys, values, None, None, scale, **paging).reshape(x.shape)


@implements(nn.GqaOp)
def gqa(x: Array, query: Array, key: Array, value: Array, output: Array, own_cache: Cache, **others: Any) -> Array:
    q, k, v = (linear(x, weight) for weight in (query, key, value))
    return linear(rotary_attention(q, k, v, own_cache=own_cache, **others), output)
