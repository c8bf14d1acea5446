"""Schedules for a GPU, where a task is a workgroup, and small kernels are bound by latency."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vyrec.backends.gpu.schedules import attention, products, rows
from vyrec.dialects import exec, nn
from vyrec.dialects.exec import Tiling
from vyrec.targets import Gpu

SCHEDULES: dict[type, Callable[[Any, Gpu], Tiling]] = {
    nn.MatmulOp: products.for_matmul,
    nn.AttentionOp: attention.for_attention,
    nn.AttentionPartsOp: attention.for_parts,
    nn.JoinPartsOp: attention.for_join,
    nn.SparseAttentionOp: attention.for_attention,
    nn.RankOp: attention.for_rank,
    nn.ChooseRowsOp: rows.for_choice,
    nn.PoolOp: rows.for_pool,
    nn.StreamLogitsOp: rows.for_stream_logits,
    nn.SinkhornOp: rows.for_lanes,
    nn.RepeatOp: rows.for_streams,
    nn.JoinStreamsOp: rows.for_streams,
    nn.MixStreamsOp: rows.for_streams,
    nn.TrailWriteOp: rows.for_heads,
    nn.ConvertOp: rows.for_heads,
    nn.RopeOp: rows.for_heads,
    nn.CacheWriteOp: rows.for_heads,
    nn.RouteOp: rows.for_lanes,
    nn.SortByExpertOp: rows.for_sort,
    exec.PackOp: rows.for_lanes,
}
FOR_FEW: dict[type, Callable[[Any, Gpu], Tiling]] = {
    nn.MatmulOp: products.for_few_rows,
    nn.AttentionOp: attention.for_few_queries,
    nn.SparseAttentionOp: attention.for_few_queries,
    nn.RankOp: attention.for_few_ranks,
    nn.StreamLogitsOp: rows.for_few_stream_logits,
}
"""For the ops that want another schedule when there are few tokens."""


def usable(gpu: Gpu, is_exact: bool) -> Gpu:
    """Matrices round, and a matrix of sums from each of eight subgroups must fit half of shared memory."""
    fits = 8 * 4 * gpu.matrix_rows * gpu.matrix_columns <= gpu.shared // 2
    return gpu if fits and not is_exact else replace(gpu, matrix_rows=0, matrix_columns=0, matrix_depth=0)


def in_two_terms(tiling: Tiling, gpu: Gpu) -> Tiling:
    """For a model of float16 weights, where rounding the activations too would be most of the error."""
    if not tiling.staged:
        return tiling
    return replace(tiling, terms=2, staged=max(tiling.staged // 2, min(tiling.staged, 2 * gpu.matrix_depth)))
