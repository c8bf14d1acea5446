"""The legal schedules on a GPU, around the default ones.

A token must have the same bits in any small batch. So a product's variants for those share their split-K, and the other
kernels of a small batch keep the order of their sums.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vyrec.backends.gpu.schedules import attention, products
from vyrec.backends.gpu.schedules.sizes import narrowest, scaled
from vyrec.dialects import nn
from vyrec.dialects.exec import Tiling
from vyrec.kernels.kv_context import Attends
from vyrec.passes.spaces import Space, around
from vyrec.targets import Gpu

SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
LOADS = (1, 2, 3, 4, 6, 8, 12, 16)
"""That a subgroup keeps in flight."""
MOST_SUMS = 128
"""In a lane's registers."""
LEAST_SPARE_REGISTERS = 48
"""That a lane needs beside its sums."""


def for_decode(op: nn.MatmulOp, gpu: Gpu, defaults: Sequence[Tiling]) -> Space:
    """`tokens` share a task in the variant for several."""
    lone, several, x = defaults[0], defaults[-1], nn.tensor_of(op.x)
    runs, steps_per_run = max(x.shape[-1] // narrowest(gpu), 1), 32 // x.format.group if x.format.is_quantised else 0
    slots, _, split = lone.ways

    def build(split_k: int, loads: int, tokens: int, rows_inner: int) -> list[Tiling] | None:
        if slots * split_k > gpu.subgroups or split_k > runs:
            return None
        unroll = steps_per_run * next(count for count in range(loads, 0, -1) if runs // split_k % count == 0)
        changed = replace(lone, ways=(slots, 1, split_k), unroll=unroll or lone.unroll, rows_inner=rows_inner)
        if tokens > 1 and products.for_several(op, gpu, changed) == changed:
            return None
        return [changed, replace(changed, rows=(tokens,), task_rows=tokens)][: len(defaults)]

    return Space(
        build,
        split_k=[split, *(each for each in SPLITS if split / 4 <= each <= 4 * split and runs % each == 0)],
        loads=[lone.unroll // steps_per_run, *(n for n in LOADS if n <= scaled(LOADS[-1], gpu))]
        if steps_per_run
        else [1],
        tokens=[several.task_rows, 1],
        rows_inner=[lone.rows_inner, 0],
    )


def for_product_on_tensor_cores(op: nn.ProductOp, gpu: Gpu, default: Tiling) -> Space:
    (*_, outputs, inputs), from_registers = nn.shape_of(op.weight), gpu.has_fragment_layout and default.terms == 1

    def build(rows: int, columns: int, warps: int, staged: int, occupancy: int, **fields: Any) -> Tiling | None:
        lanes, sums = warps * gpu.lanes, (1 + products.has_sibling(op)) * rows * columns // (warps * gpu.lanes)
        has_registers = occupancy * lanes * (sums + LEAST_SPARE_REGISTERS) <= gpu.registers_per_processor
        if (
            sums > MOST_SUMS
            or warps > rows
            or columns >= 2 * max(outputs, default.columns)
            or staged > max(inputs, default.staged)
        ):
            return None
        if occupancy > 1 and not (has_registers and occupancy * lanes <= gpu.lanes_per_processor):
            return None
        if from_registers:  # Two K tiles of activations, for each share of a split-K.
            needed = 4 * rows * staged * max(warps * gpu.lanes // columns, 1)
        else:
            needed = 2 * (default.terms * rows + columns) * (staged + 8)
        exchanged = 4 * max(rows, warps) * (min(columns, 2 * gpu.lanes) + 4) * (warps if from_registers else 2)
        if max(needed, exchanged) + from_registers * min(needed, exchanged) + products.table_bytes(op) > gpu.shared:
            return None
        sizes: dict[str, Any] = {"columns": columns, "rows": (rows,), "task_rows": rows, "ways": (warps, 1, 1)}
        return replace(default, **sizes, staged=staged, occupancy=occupancy, **fields)

    return Space(
        build,
        rows=around(default.rows[0], 1 / 2, 2, least=gpu.matrix_rows),
        columns=around(default.columns, 1 / 2, 2, least=narrowest(gpu)),
        warps=around(default.ways[0], 1 / 2, 2, most=gpu.subgroups),
        staged=around(default.staged, 1 / 2, 2, least=2 * gpu.matrix_depth),
        occupancy=[default.occupancy, 1, 2, 3, 4] if gpu.has_fragment_layout else [default.occupancy],
        unroll=around(default.unroll, 1 / 2, 2),
        prefetch=[default.prefetch, 0, 2, 4],
        **({} if products.is_grouped(op) else {"rows_inner": [default.rows_inner, 0, 1]}),
    )


def for_product_on_vectors(op: nn.ProductOp, gpu: Gpu, default: Tiling) -> Space:
    """A subgroup has `height` rows."""
    down, _, split = default.ways

    def build(height: int, warps: int, **fields: Any) -> Tiling:
        rows, ways = (height, (1, 1, warps)) if split > 1 else (height * warps, (warps, 1, 1))
        return replace(default, rows=(rows,), task_rows=rows, ways=ways, **fields)

    return Space(
        build,
        height=around(default.rows[0] // down, 1 / 2, 2, least=2),
        warps=around(max(down, split), 1 / 2, 2, most=gpu.subgroups),
        unroll=around(default.unroll, 1 / 2, 2),
        rows_inner=[default.rows_inner, 1],
    )


def for_product(op: nn.ProductOp, gpu: Gpu, defaults: Sequence[Tiling], is_small: bool) -> Space | None:
    default = defaults[0]
    if default.task_columns or any(each.staged != default.staged for each in defaults):
        return None
    if default.staged:
        return for_product_on_tensor_cores(op, gpu, default) if len(defaults) == 1 else None
    if default.rows == (1,):
        return for_decode(op, gpu, defaults) if isinstance(op, nn.MatmulOp) and len(defaults) <= 2 else None
    return None if is_small else for_product_on_vectors(op, gpu, default)


def for_resident_attention(op: Attends, gpu: Gpu, default: Tiling) -> Space:
    group = nn.shape_of(op.result)[1] // nn.shape_of(op.keys)[1]
    gpu = attention.with_indices(gpu) if isinstance(op, nn.SparseAttentionOp) or op.window else gpu

    def build(rows: int, columns: int, warps: int, unroll: int) -> Tiling | None:
        tokens = max(rows // group, 2) if default.task_rows > 1 else 1
        fitting = attention.resident(op, gpu, rows, columns, warps, tokens)
        if fitting is None or rows * columns > MOST_SUMS * warps * gpu.lanes:
            return None
        sizes: dict[str, Any] = {"columns": columns, "rows": fitting.rows, "task_rows": tokens, "ways": fitting.ways}
        return replace(default, **sizes, unroll=unroll, resident=fitting.resident)

    return Space(
        build,
        rows=around(default.rows[0], 1 / 2, 2, least=attention.FEWEST_QUERIES),
        columns=around(default.columns, 1 / 2, least=narrowest(gpu)),
        warps=around(default.ways[0], 1 / 2, 2, most=gpu.subgroups),
        unroll=around(default.unroll, 1 / 4, 1 / 2, 2),
    )


def for_attention(op: Attends, gpu: Gpu, default: Tiling, is_small: bool) -> Space:
    if default.resident and not is_small:
        return for_resident_attention(op, gpu, default)
    prefetch = [0, 1, 2, 4] if default.staged else []
    return Space.of_fields(default, unroll=around(default.unroll, 1 / 4, 1 / 2, 2), prefetch=prefetch)


def for_merge(op: nn.MergeSplitsOp, gpu: Gpu, defaults: Sequence[Tiling]) -> Space | None:
    """Where a task has one head, and its subgroups divide the KV splits."""
    lone, several, width = defaults[0], defaults[-1], nn.shape_of(op.parts)[-1]
    if any(each.task_rows > 1 for each in defaults) or len(defaults) > 2:
        return None

    def build(columns: int, unroll: int) -> list[Tiling]:
        pairs = zip(defaults, (columns, max(columns, several.columns)), strict=False)
        return [replace(each, columns=own, unroll=unroll) for each, own in pairs]

    wider = (each for each in around(lone.columns, 2, 4) if math.gcd(each, width) == each)
    return Space(build, columns=[lone.columns, *wider], unroll=around(lone.unroll, 1 / 2, 2))


def space_of(root: Any, gpu: Gpu, defaults: Sequence[Tiling], is_small: bool) -> Space | None:
    if type(root) in (nn.MatmulOp, nn.ExpandLatentsOp):
        return for_product(root, gpu, defaults, is_small)
    if isinstance(root, nn.MergeSplitsOp):
        return for_merge(root, gpu, defaults)
    if len(defaults) > 1:
        return None
    if isinstance(root, nn.HeadsAttendOp | nn.SparseAttentionOp):
        is_expanded = isinstance(root, nn.AttentionOp) and root.is_expanded
        return for_attention(root, gpu, defaults[0], is_small and not is_expanded)
    if isinstance(root, nn.IndexerScoresOp):
        return Space.of_fields(defaults[0], run_tasks=around(defaults[0].run_tasks, 1 / 4, 1 / 2, 2, 4))
    return None
