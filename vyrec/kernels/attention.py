"""Causal attention by an online softmax, a page of keys at a time."""

import math
from collections.abc import Iterator

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.dialects.functions import exp
from vyrec.errors import CompileError
from vyrec.kernels.kv_context import KvContext, context_of, contexts
from vyrec.kernels.language import DEPTH, Kernel, Ref, ceil_div
from vyrec.kernels.softmax import Queries, Softmax


def attention(
    k: Kernel, op: nn.HeadsAttendOp, query: Ref, keys: Ref, values: Ref, result: Ref, **optional: Ref
) -> None:
    """The rows of both products are the heads that share a key head, of `task_rows` tokens: all read the cache once.

    Pages start at fixed positions, and a token sees no row past its own: its sums do not depend on the batch.
    """
    if isinstance(op, nn.AttentionOp) and op.parts.data > 1:
        return attention_through_splits(k, op, query, keys, values, result, optional)
    tokens, all_heads, *split, width = result.shape
    key_heads, height, together = keys.shape[1], k.tiling.rows[0], k.tiling.task_rows
    group, is_paged, run = all_heads // key_heads, op.pages is not None, op.run.data
    parts = math.prod(split)
    if together > 1 and (split or not is_paged or together > height or not k.tiling.keys):
        raise CompileError("only whole, paged attention takes task_rows, with `keys` and no more of them than `rows`")
    if k.tiling.staged and not (is_paged and k.tiling.keys == nn.PAGE):
        raise CompileError(f"only paged attention can be staged, with keys = {nn.PAGE}")
    span = min(height // together, group) if together > 1 else height

    head_tiles = k.column_count(width) if k.tiling.staged else 1
    # Tasks that read the same pages are neighbours.
    counts = key_heads, ceil_div(tokens, together), *split, ceil_div(group, span), head_tiles
    with k.grid(*counts) as (key_head, chunk, *part, number, head_tile):
        token = start = end = chunk * together
        members = number * span + (k.rows(height) if together == 1 else k.rows(height) % span)
        heads = key_head * group + (members.min(group - 1) if group % span else members)
        if together > 1:
            end = (start + together).min(tokens) - 1
            token = (start + k.rows(height) // span).min(end)
        queries = Queries.of(query, keys, optional, token, heads, op.scale.data)
        # A split past the end of the KV context has nothing to do.
        stop = (part[0] + 1).min(splits_in_use(optional["positions"][token], parts, run)) if split else 1
        for own in k.loop(part[0] if split else 0, stop):
            softmax = Softmax(k, values, head_tile)
            if is_paged:
                sequences = contexts(k, key_head, token, start, end, optional, softmax.carry)
            else:
                sequences = iter([KvContext(key_head, token + (keys.shape[0] - tokens + 1), None, None)])
            for context in sequences:
                softmax.add_split(queries, values, context, own, parts, run)
            for columns, block in softmax.results():
                result[token, heads, *part, columns] = block
            for which, value in enumerate((softmax.running_max.value, softmax.total) if split else ()):
                optional["softmax"][token, heads, which, own] = value


def attention_through_splits(
    k: Kernel, op: nn.AttentionOp, query: Ref, keys: Ref, values: Ref, result: Ref, optional: dict[str, Ref]
) -> None:
    """A task takes `task_rows` blocks of heads through one KV split after another, so that it stays in cache."""
    (tokens, all_heads, width), key_heads, parts, run = result.shape, keys.shape[1], op.parts.data, op.run.data
    if k.tiling.staged:
        raise CompileError("attention that joins its own parts cannot be staged")
    height, together, group = k.tiling.rows[0], k.tiling.task_rows, all_heads // key_heads
    each = ceil_div(group, height)
    with k.grid(key_heads, ceil_div(tokens * each, together)) as (key_head, chunk):
        outputs, softmaxes = k.local(together, height, parts, width), k.local(together, height, 2, parts)

        def blocks() -> Iterator[tuple[Value, Value, Value, Value]]:
            """Each one's number in the task, token, first member of the group, and splits in use."""
            for own in k.loop(0, (tokens * each - chunk * together).min(together)):
                token, number = (chunk * together + own) // each, (chunk * together + own) % each
                yield own, token, number * height, splits_in_use(optional["positions"][token], parts, run)

        for part in k.loop(0, parts):
            for own, token, first, used in blocks():
                heads, rows = key_head * group + (first + k.rows(height)).min(group - 1), k.rows(height)
                for _ in k.only_if(part < used):
                    queries = Queries.of(query, keys, optional, token, heads, op.scale.data)
                    softmax = Softmax(k, values, k.scalar(0))
                    softmax.add_split(queries, values, context_of(key_head, token, optional), part, parts, run)
                    for columns, block in softmax.results():
                        outputs[own, rows, part, columns] = block
                    softmaxes[own, rows, 0, part], softmaxes[own, rows, 1, part] = (
                        softmax.running_max.value,
                        softmax.total,
                    )
        for own, token, first, used in blocks():
            for row in k.loop(0, (group - first).min(height)):
                shares = split_weights(k, softmaxes, (own, row), used)
                for columns in k.column_blocks(width):
                    joined = k.dot(shares.at(DEPTH), outputs.at(own, row, DEPTH, columns), used, prefetch=0)
                    result[token, key_head * group + first + row, columns] = joined


def splits_in_use(position: Value, parts: int, run: int) -> Value:
    return (position // (run * nn.PAGE) + 1).min(parts)


def split_weights(k: Kernel, softmax: Ref, query: tuple[Value, ...], used: Value) -> Ref:
    """What each split weighs in a query's result."""
    wide = ceil_div(softmax.shape[-1], k.tiling.columns) * k.tiling.columns
    each, shares = k.columns(0, used, wide), k.local(wide)
    maxima = each.outside(softmax[*query, 0, each], -math.inf)
    sums = each.outside(softmax[*query, 1, each] * exp(maxima - k.reduce("max", maxima)), 0.0)
    shares[each.whole] = sums / k.reduce("add", sums)
    return shares


def merge_splits(k: Kernel, op: nn.MergeSplitsOp, parts: Ref, softmax: Ref, positions: Ref, result: Ref) -> None:
    tokens, heads, count, width = parts.shape
    with k.grid(tokens, heads, k.column_count(width)) as (token, head, number):
        used, columns = splits_in_use(positions[token], count, op.run.data), k.columns(number, width)
        shares = split_weights(k, softmax, (token, head), used)
        result[token, head, columns] = k.dot(shares.at(DEPTH), parts.at(token, head, DEPTH, columns), used)
