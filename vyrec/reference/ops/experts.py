"""Experts, and the choice among them."""

from typing import Any

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import best_first, linear, plus, sigmoid, softmax
from vyrec.reference.ops.rows import mlp
from vyrec.reference.ops.table import implements


def router_scores(logits: Array, scoring: str) -> Array:
    if scoring == "sqrt_softplus":
        return np.sqrt(np.logaddexp(0, logits))
    return softmax(logits) if scoring == "softmax" else sigmoid(logits)


@implements(nn.RouteOp)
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
    table: Array | None = None,
    tokens: Array | None = None,
    expert_scales: Array | None = None,
) -> dict[str, Array]:
    scores = router_scores(logits, scoring)
    ranks = plus(scores, bias).reshape(len(logits), groups, -1).copy()
    dropped = best_first(np.sort(ranks)[..., -group_top:].sum(-1))[:, kept_groups:]
    np.put_along_axis(ranks, dropped[..., None], -np.inf, 1)
    experts = best_first(ranks.reshape(logits.shape))[:, :top_k] if table is None else table[tokens]
    weights = np.take_along_axis(scores, experts, 1)
    if normalise:
        weights /= weights.sum(1, keepdims=True) + 1e-20
    if expert_scales is not None:
        weights *= expert_scales[experts]
    return {"result": scale * weights, "experts": experts.astype(np.uint32)}


@implements(nn.SortByExpertOp)
def sort_by_expert(experts: Array, op: nn.SortByExpertOp, period: int | None = None) -> dict[str, Array]:
    count = nn.shape_of(op.runs)[0]
    found = pairs_by_expert(experts, count)
    if period:
        ends = (sizes := np.bincount(experts.ravel(), minlength=count)[:count]).cumsum()
        found["runs"] = np.stack([np.arange(count) % period, ends - sizes, ends], 1).astype(np.uint32)
    return found


def pairs_by_expert(experts: Array, choices: int) -> dict[str, Array]:
    used, counts = np.unique(experts[experts < choices], return_counts=True)
    runs = np.zeros((choices, 3), np.uint32)
    runs[: len(used)] = np.stack([used, counts.cumsum() - counts, counts.cumsum()], 1)
    return {"result": experts.argsort(None, kind="stable").reshape(experts.shape).astype(np.uint32), "runs": runs}


@implements(nn.CombineOp)
def combine(outputs: Array, weights: Array) -> Array:
    return np.einsum("tk,tkd->td", weights, outputs)


@implements(nn.SplitExpertsOp)
def split_experts(experts: Array, ranks: Array, hot: int) -> dict[str, Array]:
    count, rank = len(ranks), np.asarray(ranks)[experts].astype(np.int64)
    found = {"result": rank, "cold": np.where(rank < hot, 2 * count, rank - hot)}
    found["on_host"] = experts + count * (rank < hot)
    return {name: numbers.astype(np.uint32) for name, numbers in found.items()}


@implements(nn.CombineSplitOp)
def combine_split(outputs: Array, others: Array, ranks: Array, weights: Array, hot: int) -> Array:
    return combine(np.where(ranks[..., None] < hot, outputs, others), weights)


@implements(nn.ExpertsOp)
def expert_outputs(x: Array, experts: Array, gate: Array, up: Array, down: Array, **gating: Any) -> Array:
    outputs = np.full((*experts.shape, x.shape[1]), np.nan)
    for expert in np.unique(experts[experts < gate.shape[0]]):
        token, slot = np.nonzero(experts == expert)
        outputs[token, slot] = mlp(x[token], gate[expert], up[expert], down[expert], **gating)
    return outputs


@implements(nn.MoeOp)
def moe(
    x: Array,
    router: Array,
    gate: Array,
    up: Array,
    down: Array,
    router_input: Array | None = None,
    limit: float | None = None,
    activation: str = "silu",
    **routing: Any,
) -> Array:
    routed, total = route(linear(x if router_input is None else router_input, router), **routing), np.zeros_like(x)
    for expert in np.unique(routed["experts"]):
        token, slot = np.nonzero(routed["experts"] == expert)
        outputs = mlp(x[token], gate[expert], up[expert], down[expert], limit=limit, activation=activation)
        np.add.at(total, token, routed["result"][token, slot, None] * outputs)  # A table may name an expert twice.
    return total
