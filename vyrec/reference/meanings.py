"""One function an op, which takes the op's operands and settings by name.

No layer is written in terms of the ops that it decomposes into, so a wrong decomposition cannot hide here.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from vyrec.dialects import nn
from vyrec.dialects.syntax import Op
from vyrec.formats.catalogue import FORMATS
from vyrec.reference.numbers import Array, round_result
from vyrec.reference.paging import Cache, Paging, visible_rows
from vyrec.reference.weights import Matrix
from vyrec.registry import Registry

Meaning = TypeVar("Meaning", bound=Callable[..., Any])

MEANINGS = Registry[type[Op], Callable[..., Any]]({})
"""A function may also ask for `op`, for `rounds`, and for `own_cache`, which lasts as long as the interpreter.

It returns the op's result, or a dictionary of its results by name.
"""


def means(kind: type[Op]) -> Callable[[Meaning], Meaning]:
    def register(function: Meaning) -> Meaning:
        MEANINGS.own[kind] = function
        return function

    return register


def sigmoid(z: Array) -> Array:
    return np.exp(-np.logaddexp(0, -z))


def softmax(z: Array) -> Array:
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def plus(x: Array, addend: Array | None) -> Array:
    return x if addend is None else x + addend


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    if isinstance(weight, Matrix):
        return plus(np.concatenate([x @ band.T for band in weight.bands()], -1), bias)
    return plus(x @ weight.T, bias)


# Data and views


@means(nn.ConstantOp)
def constant(values: tuple[float, ...]) -> Array:
    return np.array(values, np.float32).astype(np.float64)


@means(nn.CacheOp)
def cache(own_cache: Cache) -> Cache:
    return own_cache


@means(nn.ReshapeOp)
def reshape(x: Array, op: nn.ReshapeOp) -> Array:
    return np.asarray(x).reshape(-1, *nn.shape_of(op.result)[1:])


@means(nn.SliceOp)
def slice_(x: Array, start: int, op: nn.SliceOp) -> Array:
    return np.asarray(x)[..., start : start + nn.shape_of(op.result)[-1]]


@means(nn.TransposeOp)
def transpose(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x).transpose(axes)


@means(nn.ConvertOp)
def convert(x: Array) -> Array:
    return np.asarray(x)  # The interpreter rounds every result to its format.


# Rows


@means(nn.EmbedOp)
def embed(table: Array, tokens: Array, scale: float) -> Array:
    return scale * table[tokens]


@means(nn.TakeRowsOp)
def take_rows(x: Array, rows: Array) -> Array:
    return x[rows]


@means(nn.AddOp)
def add(residual: Array, branch: Array, scale: float) -> Array:
    return residual + scale * branch


@means(nn.RmsNormOp)
def rms_norm(x: Array, gain: Array | None, eps: float) -> Array:
    unit = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)
    return unit if gain is None else gain * unit


@means(nn.SwigluOp)
def swiglu(gate: Array, up: Array) -> Array:
    return gate * sigmoid(gate) * up


@means(nn.MlpOp)
def mlp(
    x: Array,
    gate: Array,
    up: Array,
    down: Array,
    gate_bias: Array | None = None,
    up_bias: Array | None = None,
    down_bias: Array | None = None,
) -> Array:
    return linear(swiglu(linear(x, gate, gate_bias), linear(x, up, up_bias)), down, down_bias)


@means(nn.LmHeadOp)
def lm_head(x: Array, weight: Array, bias: Array | None, scale: float) -> Array:
    return scale * linear(x, weight, bias)


@means(nn.MatmulOp)
def matmul(
    x: Array,
    weight: Array,
    bias: Array | None,
    gate: Array | None,
    gate_bias: Array | None,
    order: Array | None,
    runs: Array | None,
    residual: Array | None,
    scale: float,
    precise: bool,
    experts: Array | None,
    gain: Array | None,
    shares: Array | None,
    logits: Array | None,
    routing_bias: Array | None,
    prepare: str | None = None,
    eps: float | None = None,
    routing: tuple[Any, ...] = (),
) -> Array:
    if logits is not None:
        experts = route(logits, routing_bias, **nn.Rule(*routing)._asdict(), normalise=False, scale=1)["experts"]
    if prepare is not None:
        x = round_result(FORMATS[prepare], x if eps is None else rms_norm(x, gain, eps))

    def product(matrices: Array) -> Array:
        if experts is not None:
            slots = (linear(x[t] if x.ndim == 2 else x[t, k], matrices[e]) for (t, k), e in np.ndenumerate(experts))
            return np.reshape(list(slots), (*experts.shape, -1))
        if order is None or runs is None:
            return linear(x, matrices) if x.ndim == 2 else (x.swapaxes(0, 1) @ np.asarray(matrices).mT).swapaxes(0, 1)
        y = np.full((*order.shape, matrices.shape[1]), np.nan)
        for expert, start, end in runs[runs[:, 1] < runs[:, 2]]:
            token, slot = np.divmod(order.ravel()[start:end], order.shape[1])
            y[token, slot] = linear(x[token] if x.ndim == 2 else x[token, slot], matrices[expert])
        return y

    y = plus(product(weight), bias)
    if gate is not None:
        y = swiglu(plus(product(gate), gate_bias), y)
    return plus(scale * (y if shares is None else np.einsum("tko,tk->to", y, shares)), residual)


# Attention


def pair_members(width: int, pairs: str) -> tuple[slice, slice]:
    if pairs == "adjacent":
        return slice(0, width, 2), slice(1, width, 2)
    return slice(0, width // 2), slice(width // 2, width)


@means(nn.RopeAnglesOp)
def rope_angles(positions: Array, frequencies: Array, divisors: Array | None, pairs: str, magnitude: float) -> Array:
    speeds = frequencies.astype(np.float32) / np.float32(1 if divisors is None else divisors)
    turned = np.outer(positions.astype(np.float32), speeds).astype(np.float64)
    angles = np.empty((len(positions), 2, 2 * len(frequencies)))
    for members, sign in zip(pair_members(angles.shape[2], pairs), (-1, 1), strict=True):
        angles[:, 0, members], angles[:, 1, members] = np.cos(turned), sign * np.sin(turned)
    return magnitude * angles


@means(nn.RopeOp)
def rope(x: Array, angles: Array, pairs: str) -> Array:
    first, second = pair_members(x.shape[-1], pairs)
    partner = np.empty_like(x)
    partner[..., first], partner[..., second] = x[..., second], x[..., first]
    return x * angles[:, None, 0] + partner * angles[:, None, 1]


@means(nn.CacheWriteOp)
def cache_write(
    x: Array, cache: Cache, angles: Array | None, pairs: str, op: nn.CacheWriteOp, rounds: bool, **paging: Array
) -> Cache:
    rows = x if angles is None else rope(x, angles, pairs)
    cache.write(round_result(nn.format_of(op.result), rows) if rounds else rows, Paging(**paging))
    return cache


def attend(query: Array, keys: Array, values: Array, scale: float) -> Array:
    """One token's `query [heads, width]` against `keys` and `values`, `[rows, shared heads, width]`."""
    scores = query.reshape(keys.shape[1], -1, query.shape[1]) @ keys.transpose(1, 2, 0)
    return (softmax(scale * scores) @ values.swapaxes(0, 1)).reshape(len(query), -1)


def attend_expanded(
    query: Array, latents: Array, rope_keys: Array, key_up: Array, value_up: Array, scale: float
) -> Array:
    """One token of MLA in the plain form: every row is first expanded to each head's key and value."""
    plain_keys, values = (latents[:, 0] @ key_up).swapaxes(0, 1), (latents[:, 0] @ value_up.mT).swapaxes(0, 1)
    return attend(query, np.concatenate([plain_keys, rope_keys.repeat(len(query), 1)], -1), values, scale)


def paging_if_given(paging: dict[str, Array]) -> Paging | None:
    return None if paging["pages"] is None else Paging(**paging)


@means(nn.AttentionOp)
def attention(
    query: Array,
    keys: Array,
    values: Array,
    rope_query: Array | None,
    rope_keys: Array | None,
    scale: float,
    **paging: Array,
) -> Array:
    if rope_query is not None and rope_keys is not None:
        query, keys = np.concatenate([query, rope_query], -1), np.concatenate([keys, rope_keys], -1)
    seen = (visible_rows(rows, len(query), paging_if_given(paging)) for rows in (keys, values))
    return np.stack([attend(q, k, v, scale) for q, k, v in zip(query, *seen, strict=True)])


@means(nn.AttentionPartsOp)
def attention_parts(
    query: Array,
    keys: Array,
    values: Array,
    rope_query: Array | None,
    rope_keys: Array | None,
    scale: float,
    op: nn.AttentionPartsOp,
    **paging: Array,
) -> dict[str, Array]:
    if rope_query is not None and rope_keys is not None:
        query, keys = np.concatenate([query, rope_query], -1), np.concatenate([keys, rope_keys], -1)
    _, heads, parts, width = nn.shape_of(op.result)
    result, sums = np.zeros((len(query), heads, parts, width)), np.zeros((len(query), heads, 2, parts))
    seen = (visible_rows(rows, len(query), Paging(**paging)) for rows in (keys, values))
    for token, (q, k, v) in enumerate(zip(query, *seen, strict=True)):
        part_of = np.arange(len(k)) // nn.PAGE % parts
        for part in np.unique(part_of):
            result[token, :, part] = attend(q, k[part_of == part], v[part_of == part], scale)
            scores = scale * np.einsum("hd,uhd->uh", q, k[part_of == part].repeat(heads // k.shape[1], 1))
            sums[token, :, :, part] = np.stack([scores.max(0), np.exp(scores - scores.max(0)).sum(0)], 1)
    return {"result": result, "softmax": sums}


@means(nn.JoinPartsOp)
def join_parts(parts: Array, softmax: Array, positions: Array) -> Array:
    used = (np.arange(parts.shape[2]) <= positions[:, None] // nn.PAGE)[:, None]
    peaks = np.where(used, softmax[:, :, 0], -np.inf)
    masses = np.where(used, softmax[:, :, 1], 0) * np.exp(peaks - peaks.max(-1, keepdims=True))
    return np.einsum("thp,thpw->thw", masses / masses.sum(-1, keepdims=True), np.where(used[..., None], parts, 0))


@means(nn.LatentAttentionOp)
def latent_attention(
    query: Array,
    rope_query: Array,
    latents: Array,
    rope_keys: Array,
    key_up: Array,
    value_up: Array,
    scale: float,
    **paging: Array,
) -> Array:
    query, key_up, value_up = np.concatenate([query, rope_query], -1), np.asarray(key_up), np.asarray(value_up)
    seen = (visible_rows(rows, len(query), paging_if_given(paging)) for rows in (latents, rope_keys))
    return np.stack([attend_expanded(q, c, kr, key_up, value_up, scale) for q, c, kr in zip(query, *seen, strict=True)])


@means(nn.RotaryAttentionOp)
def rotary_attention(
    x: Array, keys: Array, values: Array, angles: Array, pairs: str, scale: float, own_cache: Cache, **paging: Array
) -> Array:
    q, k, v = (rows.reshape(len(x), -1, angles.shape[-1]) for rows in (x, keys, values))
    own_cache.write(np.concatenate([rope(k, angles, pairs), v], -1), Paging(**paging))
    keys, values = np.split(np.asarray(own_cache), 2, -1)
    return attention(rope(q, angles, pairs), keys, values, None, None, scale, **paging).reshape(len(x), -1)


@means(nn.GqaOp)
def gqa(x: Array, query: Array, key: Array, value: Array, output: Array, own_cache: Cache, **others: Any) -> Array:
    q, k, v = (linear(x, weight) for weight in (query, key, value))
    return linear(rotary_attention(q, k, v, own_cache=own_cache, **others), output)


@means(nn.MlaOp)
def mla(
    x: Array,
    query: Array,
    query_down: Array | None,
    query_gain: Array | None,
    kv_down: Array,
    kv_gain: Array,
    key_up: Array,
    value_up: Array,
    output: Array,
    angles: Array,
    pairs: str,
    scale: float,
    eps: float,
    own_cache: Cache,
    **paging: Array,
) -> Array:
    heads, latent, plain = key_up.shape
    compressed = x if query_down is None else rms_norm(linear(x, query_down), query_gain, eps)
    qn, qr = np.split(linear(compressed, query).reshape(len(x), heads, -1), [plain], -1)
    c, kr = np.split(linear(x, kv_down)[:, None], [latent], -1)
    own_cache.write(np.concatenate([rms_norm(c, kv_gain, eps), rope(kr, angles, pairs)], -1), Paging(**paging))
    latents, rope_keys = np.split(np.asarray(own_cache), [latent], -1)
    attended = latent_attention(qn, rope(qr, angles, pairs), latents, rope_keys, key_up, value_up, scale, **paging)
    return linear(attended.reshape(len(x), -1), output)


# Experts


def best_first(scores: Array) -> Array:
    """Indices along the last axis by falling score, ties to the lower index."""
    return np.argsort(-scores, -1, kind="stable")


@means(nn.RouteOp)
def route(
    logits: Array,
    bias: Array | None,
    top_k: int,
    scoring: str,
    groups: int,
    kept_groups: int,
    group_top: int,
    normalise: bool,
    scale: float,
) -> dict[str, Array]:
    scores = softmax(logits) if scoring == "softmax" else sigmoid(logits)
    ranks = plus(scores, bias).reshape(len(logits), groups, -1).copy()
    dropped = best_first(np.sort(ranks)[..., -group_top:].sum(-1))[:, kept_groups:]
    np.put_along_axis(ranks, dropped[..., None], -np.inf, 1)
    experts = best_first(ranks.reshape(logits.shape))[:, :top_k]
    weights = np.take_along_axis(scores, experts, 1)
    if normalise:
        weights /= weights.sum(1, keepdims=True) + 1e-20
    return {"result": scale * weights, "experts": experts.astype(np.uint32)}


@means(nn.SortByExpertOp)
def sort_by_expert(experts: Array, op: nn.SortByExpertOp) -> dict[str, Array]:
    return sorted_slots(experts, nn.shape_of(op.runs)[0])


def sorted_slots(experts: Array, choices: int) -> dict[str, Array]:
    used, counts = np.unique(experts, return_counts=True)
    runs = np.zeros((choices, 3), np.uint32)
    runs[: len(used)] = np.stack([used, counts.cumsum() - counts, counts.cumsum()], 1)
    return {"result": experts.argsort(None, kind="stable").reshape(experts.shape).astype(np.uint32), "runs": runs}


@means(nn.CombineOp)
def combine(outputs: Array, weights: Array, residual: Array | None, scale: float) -> Array:
    return plus(scale * np.einsum("tk,tkd->td", weights, outputs), residual)


@means(nn.MoeOp)
def moe(x: Array, router: Array, gate: Array, up: Array, down: Array, **routing: Any) -> Array:
    routed, total = route(linear(x, router), **routing), np.zeros_like(x)
    for expert in np.unique(routed["experts"]):
        token, slot = np.nonzero(routed["experts"] == expert)
        total[token] += routed["result"][token, slot, None] * mlp(x[token], gate[expert], up[expert], down[expert])
    return total
