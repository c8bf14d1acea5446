"""The log-sum-exp merge of split-KV attention."""

import math
from functools import reduce
from operator import add

from vyrec.dialects import alu, nn
from vyrec.dialects.emitter import Value
from vyrec.dialects.functions import exp
from vyrec.kernels.language import DEPTH, Kernel, Ref, ceil_div


def splits_in_use(position: Value, splits: int, at_once: int) -> Value:
    return (position // (at_once * nn.PAGE) + 1).min(splits)


def split_weights(k: Kernel, softmax: Ref, query: tuple[Value, ...], used: Value) -> Ref:
    """What each split weighs in a query's result."""
    wide = ceil_div(softmax.shape[-1], k.tiling.columns) * k.tiling.columns
    each, weights = k.columns(0, used, wide), k.local(wide)
    maxima = each.outside(softmax[*query, 0, each], -math.inf)
    sums = each.outside(softmax[*query, 1, each] * exp(maxima - k.reduce("max", maxima)), 0.0)
    weights[each.whole] = k.binary(alu.ExactDivOp, sums, k.reduce("add", sums))  # A lone split weighs exactly 1.
    return weights


def merge_splits(k: Kernel, op: nn.MergeSplitsOp, parts: Ref, softmax: Ref, positions: Ref, result: Ref) -> None:
    tokens, heads, count, width = parts.shape
    if k.tiling.task_rows > 1:
        return merge_few_splits(k, op, parts, softmax, positions, result)
    with k.grid(tokens, heads, k.column_count(width)) as (token, head, number):
        used, columns = splits_in_use(positions[token], count, op.run.data), k.columns(number, width)
        weights = split_weights(k, softmax, (token, head), used)
        result[token, head, columns] = k.dot(weights.at(DEPTH), parts.at(token, head, DEPTH, columns), used)


def merge_few_splits(k: Kernel, op: nn.MergeSplitsOp, parts: Ref, softmax: Ref, positions: Ref, result: Ref) -> None:
    """For many rows. Each lane works out the weights itself, so that all loads are in flight at once."""
    tokens, heads, count, width = parts.shape
    with k.grid(tokens, ceil_div(heads, k.tiling.task_rows), k.column_count(width)) as (token, chunk, number):
        used, columns = splits_in_use(positions[token], count, op.run.data), k.columns(number, width)
        splits = [(used - 1).min(split) for split in range(count)]  # The last stands in for unused ones, and weighs 0.
        for head in k.chunk_blocks(chunk, heads):
            maxima = [softmax[token, head, 0, split] for split in splits]
            highest = reduce(Value.max, maxima)
            weights = [
                (used > n).select(softmax[token, head, 1, split] * exp(maxima[n] - highest), 0.0)
                for n, split in enumerate(splits)
            ]
            terms = (parts[token, head, split, columns] * weight for split, weight in zip(splits, weights, strict=True))
            result[token, head, columns] = reduce(add, terms) * (1.0 / reduce(add, weights))
