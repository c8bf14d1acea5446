"""Causal attention by an online softmax, a page of keys at a time: to a whole KV context, a window or chosen rows."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.dialects.exec import Tiling
from vyrec.errors import CompileError
from vyrec.formats.catalogue import FIXED16
from vyrec.kernels.kv_context import Attends, sources
from vyrec.kernels.kv_pages import (
    FixedPointPages,
    IntegerPages,
    Pages,
    QuantisedPages,
    Queries,
    ResidentPages,
    prefetch_pages,
)
from vyrec.kernels.kv_splits import split_weights, splits_in_use
from vyrec.kernels.language import DEPTH, Kernel, Ref, ceil_div
from vyrec.kernels.softmax import KvSplit, Softmax


@dataclass(frozen=True)
class Task:
    """A block of queries that share a key head. `token` and `heads` are those of each row."""

    key_head: Value
    token: Value
    heads: Value
    first: Value
    last: Value
    """Of its tokens."""
    head_tile: Value


class QueryRows(NamedTuple):
    """The token of each row of a block, its head among those of the key head, and the first and the last token."""

    token: Value
    head: Value
    first: Value
    last: Value


def attend(k: Kernel, op: Attends, operands: dict[str, Ref], task: Task, split: KvSplit) -> Softmax:
    """Pages start at fixed positions, and a token sees no row past its own: its sums do not depend on the batch."""
    values = operands.get("values") or operands.get("rows") or operands["recent"]
    queries = Queries.of(operands, task.token, task.heads, op.scale.data)
    # The rounding of a page's weights follows its largest scale, in which a later token must have no say.
    in_integers = values.format.is_quantised and operands["query"].format.is_quantised and task.first is task.last
    in_place = FixedPointPages if values.format is FIXED16 else IntegerPages if in_integers else Pages
    in_shared = QuantisedPages if k.tiling.resident > 1 else ResidentPages
    pages = in_shared(k, queries, values.shape[-1]) if k.tiling.resident else in_place(k, queries)
    softmax = Softmax(k, pages, values, task.head_tile)
    if "sinks" in operands:
        softmax.add_sinks(operands["sinks"][task.heads])
    for source in sources(k, op, operands, task.key_head, task.token, (task.first, task.last), softmax.carry):
        softmax.add_split(source, split)
    return softmax


def query_tiles(tiling: Tiling, tokens: Any, group: int) -> tuple[Any, int]:
    """For each key head, the chunks of tokens, and the parts into which a chunk's heads are cut."""
    height = tiling.rows[0]
    return (ceil_div(tokens * group, height), 1) if tiling.task_rows > 1 else (tokens, ceil_div(group, height))


def task_count(op: nn.AttentionOp, tiling: Tiling, tokens: int) -> int:
    """On tensor cores."""
    (_, heads, width), key_heads = nn.shape_of(op.result), nn.shape_of(op.keys)[1]
    return key_heads * math.prod(query_tiles(tiling, tokens, heads // key_heads)) * ceil_div(width, tiling.columns)


@contextmanager
def task_grid(k: Kernel, key_heads: int, chunks: Any, splits: list[int], *inner: Any) -> Iterator[list[Value]]:
    """Tasks that read the same pages are neighbours. With `rows_inner`, so are the few that a short context has."""
    if k.tiling.rows_inner and splits:
        with k.grid(*splits, key_heads, chunks, *inner) as (split, key_head, chunk, *others):
            yield [key_head, chunk, split, *others]
    else:
        with k.grid(key_heads, chunks, *splits, *inner) as indices:
            yield list(indices)


def check_schedule(tiling: Tiling, op: Attends) -> None:
    is_gathered = isinstance(op, nn.SparseAttentionOp)
    is_whole = op.pages and not is_gathered and not (isinstance(op, nn.AttentionSplitsOp) and op.window)
    if tiling.task_rows > 1 and not (is_whole and tiling.keys and tiling.task_rows <= tiling.rows[0]):
        raise CompileError("only whole, paged attention takes task_rows, with `keys` and no more of them than `rows`")
    if tiling.resident and not tiling.staged:
        raise CompileError("only attention on tensor cores (`staged`) can be `resident`")
    if tiling.staged and not ((is_gathered or op.pages) and tiling.keys == nn.PAGE):
        raise CompileError(f"only paged attention can use tensor cores (`staged`), with keys = {nn.PAGE}")


def heads_of_token(k: Kernel, token: Value, part: Value, group: int) -> QueryRows:
    """One part of the heads that share a key head."""
    height = k.tiling.rows[0]
    heads = part * height + k.rows(height)
    return QueryRows(token, heads.min(group - 1) if group % height else heads, token, token)


def heads_of_tokens(k: Kernel, tile: Value, tokens: Any, group: int) -> QueryRows:
    """A tile of the heads of neighbouring tokens, whatever their count."""
    height = k.tiling.rows[0]
    start = tile * height
    pairs = (start + k.rows(height)).min(tokens * group - 1)
    return QueryRows(pairs // group, pairs % group, start // group, ((start + (height - 1)) // group).min(tokens - 1))


def attention(k: Kernel, op: Attends, result: Ref, **operands: Ref) -> None:
    """The rows of both products are heads that share a key head, so all read the cache once.

    With `task_rows` over 1, those of neighbouring tokens fill a block.
    """
    if isinstance(op, nn.AttentionOp) and op.parts.data > 1:
        return attention_through_splits(k, op, result, operands)
    check_schedule(k.tiling, op)
    tokens, all_heads, *splits, width = result.shape
    key_heads, mixes_tokens = nn.shape_of(op.keys)[1], k.tiling.task_rows > 1
    group, count = all_heads // key_heads, math.prod(splits)
    at_once = op.run.data if isinstance(op, nn.HeadsAttendOp) else 1
    chunks, parts = query_tiles(k.tiling, tokens, group)
    head_tiles = k.column_count(width) if k.tiling.staged else 1
    with task_grid(k, key_heads, chunks, splits, parts, head_tiles) as (key_head, chunk, *split, part, head_tile):
        if mixes_tokens:  # A prompt's last tokens have the most to do, so they go first.
            token, in_group, first, last = heads_of_tokens(k, chunks - 1 - chunk, tokens, group)
        else:
            token, in_group, first, last = heads_of_token(k, chunk, part, group)
        heads = key_head * group + in_group
        task = Task(key_head, token, heads, first, last, head_tile)
        reads_whole_cache = isinstance(op, nn.HeadsAttendOp) and not (op.window or op.is_expanded)
        if k.tiling.resident and not mixes_tokens and reads_whole_cache:
            numbers = (k.scalar(sum(split) * at_once + n * count * at_once) for n in range(k.tiling.prefetch))
            prefetch_pages(k, operands, key_head, token, numbers)
        owns: Iterable[Value] = split or [k.scalar(0)]
        if splits and not mixes_tokens:  # A split past the end of the KV context has nothing to do.
            owns = k.loop(split[0], (split[0] + 1).min(splits_in_use(operands["positions"][token], count, at_once)))
        for own in owns:
            softmax = attend(k, op, operands, task, KvSplit(own, count, at_once))
            for columns, block in softmax.results():
                result[token, heads, *split, columns] = block
            for which, value in enumerate(softmax.statistics() if splits else ()):
                operands["softmax"][token, heads, which, own] = value


def attention_through_splits(k: Kernel, op: nn.AttentionOp, result: Ref, operands: dict[str, Ref]) -> None:
    """A task takes `task_rows` blocks of heads through one KV split after another, so that it stays in cache."""
    (tokens, all_heads, width), key_heads = result.shape, nn.shape_of(op.keys)[1]
    count, at_once = op.parts.data, op.run.data
    if k.tiling.staged:
        raise CompileError("attention that merges its own KV splits cannot use tensor cores (`staged`)")
    height, together, group = k.tiling.rows[0], k.tiling.task_rows, all_heads // key_heads
    each = ceil_div(group, height)
    with k.grid(key_heads, ceil_div(tokens * each, together)) as (key_head, chunk):
        outputs, softmaxes = k.local(together, height, count, width), k.local(together, height, 2, count)

        def blocks() -> Iterator[tuple[Value, Value, Value, Value]]:
            """Each one's number in the task, token, first head in the group, and splits in use."""
            for own in k.loop(0, (tokens * each - chunk * together).min(together)):
                token, number = (chunk * together + own) // each, (chunk * together + own) % each
                yield own, token, number * height, splits_in_use(operands["positions"][token], count, at_once)

        for split in k.loop(0, count):
            for own, token, first, used in blocks():
                heads, rows = key_head * group + (first + k.rows(height)).min(group - 1), k.rows(height)
                for _ in k.only_if(split < used):
                    task = Task(key_head, token, heads, token, token, k.scalar(0))
                    softmax = attend(k, op, operands, task, KvSplit(split, count, at_once))
                    for columns, block in softmax.results():
                        outputs[own, rows, split, columns] = block
                    for which, value in enumerate(softmax.statistics()):
                        softmaxes[own, rows, which, split] = value
        for own, token, first, used in blocks():
            for row in k.loop(0, (group - first).min(height)):
                weights = split_weights(k, softmaxes, (own, row), used)
                for columns in k.column_blocks(width):
                    merged = k.dot(weights.at(DEPTH), outputs.at(own, row, DEPTH, columns), used, prefetch=0)
                    result[token, key_head * group + first + row, columns] = merged
