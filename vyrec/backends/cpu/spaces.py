"""The legal schedules on a CPU, around the default ones. None changes the order of a sum, so all give the same bits."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vyrec.dialects import amx, exec, nn
from vyrec.dialects.exec import Tiling
from vyrec.formats.catalogue import WIDEST_GROUP
from vyrec.passes.spaces import Space, around
from vyrec.targets import Cpu

MOST_TASK_ROWS = 4096
LONGEST_UNROLL = 8


def prefetches(default: Tiling) -> list[int]:
    return [*around(default.prefetch, 1 / 4, 1 / 2, 2, 4), 0]


def for_product(op: nn.MatmulOp, target: Cpu, default: Tiling) -> Space:
    """A block keeps `sums` vectors in registers. The more `vectors` a row of it has, the lower it is."""
    (tallest, *lower), vectors = default.rows, (default.dot_columns or default.columns) // target.lanes
    least_columns = WIDEST_GROUP if exec.stored_format(op).is_quantised else target.lanes
    outputs, panel = nn.shape_of(op.result)[-1], 2 * target.lanes
    streamed = [0, *(n * panel for n in (2, 4) if n * panel <= outputs)] if nn.format_of(op.x).is_quantised else []

    def build(sums: int, vectors: int, tail: int, task_rows: int, dot_rows: int, **fields: Any) -> Tiling | None:
        height, width = sums // vectors if lower else tallest, vectors * target.lanes
        if lower and not 1 < tail < height or width > outputs + default.columns:
            return None
        rows = (height, *(each for each in lower[:-2] if tail < each < height), tail, 1) if lower else default.rows
        columns, block = max(width, least_columns, fields["row_columns"]), dot_rows or height
        fields |= {"task_rows": max(task_rows // block, 1) * block, "dot_rows": dot_rows}
        return replace(default, columns=columns, rows=rows, dot_columns=width * (columns > width), **fields)

    return Space(
        build,
        sums=around(tallest * vectors, 2 / 3, 5 / 6, 7 / 6, 4 / 3, 2, unit=vectors),
        vectors=around(vectors, 1 / 2, 2),
        tail=[default.rows[-2], 2, 3, 4] if lower else [0],
        task_rows=around(default.task_rows, 1 / 8, 1 / 4, 1 / 2, 2, 4, most=MOST_TASK_ROWS),
        dot_rows=[*around(default.dot_rows, 1 / 2, 3 / 4, unit=amx.ROWS), 0] if default.dot_rows else [0],
        unroll=around(default.unroll, 1 / 2, 2, 4, most=LONGEST_UNROLL),
        prefetch=prefetches(default),
        row_columns=[default.row_columns, *streamed],
        **({"run_tasks": [default.run_tasks, 2]} if op.order else {"rows_inner": [default.rows_inner, 1]}),
    )


def heights(rows: int, default: int, target: Cpu) -> list[int]:
    """Those that cut so many rows evenly, into about as many blocks."""
    blocks = math.ceil(rows / default)
    even = (math.ceil(rows / count) for count in (blocks // 2, blocks - 1, blocks + 1, blocks + 2, 2 * blocks) if count)
    return [default, *(height for height in even if height <= max(target.registers // 2, default))]


def for_attention(op: nn.HeadsAttendOp | nn.SparseAttentionOp, target: Cpu, default: Tiling) -> Space:
    _, heads, *_, width = nn.shape_of(op.result)
    least_columns = WIDEST_GROUP if exec.stored_format(op).is_quantised else target.lanes
    merges_splits = isinstance(op, nn.AttentionOp) and op.parts.data > 1

    def build(height: int, dot_columns: int, **fields: Any) -> Tiling | None:
        if math.ceil(width / target.lanes) * target.lanes % dot_columns:
            return None
        return replace(
            default, columns=max(dot_columns, least_columns), rows=(height,), dot_columns=dot_columns, **fields
        )

    return Space(
        build,
        height=heights(heads // nn.shape_of(op.keys)[1], default.rows[0], target),
        dot_columns=around(default.dot_columns, 1 / 2, 2, unit=target.lanes),
        key_dot_columns=around(default.key_dot_columns, 1 / 2, 2, most=default.keys),
        task_rows=around(default.task_rows, 1 / 2, 2, 4) if merges_splits else [default.task_rows],
        unroll=around(default.unroll, 2, 4),
        prefetch=prefetches(default),
    )


def for_scores(op: nn.IndexerScoresOp, target: Cpu, default: Tiling) -> Space:
    """Its `rows` are heads, whose scores it adds up."""
    return Space.of_fields(default, run_tasks=around(default.run_tasks, 1 / 4, 1 / 2, 2, 4), unroll=[2, 4])


def for_stream_logits(op: nn.StreamLogitsOp, target: Cpu, default: Tiling) -> Space:
    def build(height: int, blocks: int, dot_columns: int) -> Tiling:
        return replace(default, rows=(height, 1), task_rows=blocks * height, dot_columns=dot_columns)

    return Space(
        build,
        height=around(default.rows[0], 1 / 2, 3 / 2, least=2),
        blocks=around(default.task_rows // default.rows[0], 1 / 2, 2, 4),
        dot_columns=around(default.dot_columns, 1 / 2, 3 / 2, 2, most=nn.shape_of(op.result)[1]),
    )


def for_delta_rule(op: nn.DeltaRuleOp, target: Cpu, default: Tiling) -> Space:
    def build(height: int, task_rows: int, keys: int) -> Tiling | None:
        is_even = task_rows % height == nn.shape_of(op.value)[2] % task_rows == 0
        return replace(default, rows=(height,), task_rows=task_rows, keys=keys) if is_even else None

    return Space(
        build,
        height=around(default.rows[0], 1 / 2, 2),
        task_rows=around(default.task_rows, 1 / 4, 1 / 2, 2),
        keys=around(default.keys, 1 / 2, 2),
    )


SPACES: dict[type, Callable[[Any, Cpu, Tiling], Space]] = {
    nn.MatmulOp: for_product,
    nn.AttentionOp: for_attention,
    nn.AttentionSplitsOp: for_attention,
    nn.SparseAttentionOp: for_attention,
    nn.IndexerScoresOp: for_scores,
    nn.StreamLogitsOp: for_stream_logits,
    nn.DeltaRuleOp: for_delta_rule,
}
"""In the other kernels a block's width orders a row's sum, or there is little to choose."""


def space_of(root: Any, target: Cpu, default: Tiling) -> Space | None:
    return state(root, target, default) if (state := SPACES.get(type(root))) else None
