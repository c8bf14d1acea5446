"""Schedules of the kernels that treat each row by itself."""

import math
from dataclasses import replace
from typing import Any

from vyrec.backends.gpu.schedules.sizes import narrowest, scaled, subgroups
from vyrec.dialects import nn
from vyrec.dialects.exec import Tiling
from vyrec.kernels.language import runs_in_block
from vyrec.targets import Gpu


def for_rows(op: Any, gpu: Gpu) -> Tiling:
    """All of a row's loads start together, in as few subgroups as keep each one's work short."""
    runs = math.ceil(nn.shape_of(op.result)[-1] / narrowest(gpu))
    ways = min(subgroups(gpu, 16), math.ceil(runs / 2))
    return Tiling(
        columns=ways * runs_in_block(math.ceil(runs / ways), scaled(8, gpu)) * narrowest(gpu), ways=(1, ways, 1)
    )


def for_heads(op: nn.ConvertOp | nn.RopeOp | nn.WritesCacheOp | nn.CausalConvOp, gpu: Gpu) -> Tiling:
    """A GPU takes longer to start a task than to run one short row, so a task gets several heads."""
    tiling, (*outer, _) = for_rows(op, gpu), nn.shape_of(op.x)
    if len(outer) != 2 or not isinstance(outer[1], int):
        return tiling
    together = math.gcd(outer[1], subgroups(gpu, 16) // tiling.ways[1])
    return replace(tiling, rows=(together,), task_rows=together, ways=(together, tiling.ways[1], 1))


def for_lanes(op: Any, gpu: Gpu) -> Tiling:
    return Tiling(columns=gpu.lanes)


def for_streams(op: nn.RepeatOp | nn.JoinStreamsOp | nn.MixStreamsOp, gpu: Gpu) -> Tiling:
    """A column reads and writes every stream, so a task has few columns."""
    width = min(nn.shape_of(value)[1] for value in (op.result, getattr(op, "branch", op.x)))
    ways = min(subgroups(gpu, 8), math.ceil(width / gpu.lanes))
    return Tiling(ways * gpu.lanes, run_tasks=math.ceil(width / (ways * gpu.lanes)), ways=(1, ways, 1))


def for_stream_logits(op: nn.StreamLogitsOp, gpu: Gpu) -> Tiling:
    ways, rows, outputs = subgroups(gpu, 8), scaled(4, gpu), min(scaled(8, gpu), nn.shape_of(op.result)[1])
    return Tiling(ways * gpu.lanes, (rows,), rows, dot_columns=outputs, ways=(1, ways, 1))


def for_decode_stream_logits(op: nn.StreamLogitsOp, gpu: Gpu) -> Tiling:
    """A task has one output, and reads much of its row at once."""
    runs = math.ceil(nn.shape_of(op.x)[1] / gpu.lanes)
    ways = min(subgroups(gpu, 16), math.ceil(runs / 2))
    return Tiling(ways * min(math.ceil(runs / ways), scaled(32, gpu)) * gpu.lanes, dot_columns=1, ways=(1, ways, 1))


def for_pool(op: nn.PoolOp, gpu: Gpu) -> Tiling:
    ways = min(subgroups(gpu, 4), math.ceil(nn.shape_of(op.result)[-1] / gpu.lanes))
    return Tiling(ways * gpu.lanes, ways=(1, ways, 1))


def for_top_k(op: nn.TopKIndicesOp | nn.TopKBlocksOp, gpu: Gpu) -> Tiling:
    ways = subgroups(gpu, 16)
    return Tiling(ways * scaled(4, gpu) * gpu.lanes, ways=(1, ways, 1))


def for_sort(op: nn.SortByExpertOp, gpu: Gpu) -> Tiling:
    """Each task goes through all token-expert pairs, and a long prompt has tens of thousands."""
    ways = subgroups(gpu, 16)
    return Tiling(ways * 4 * gpu.lanes, ways=(1, ways, 1))


def for_block_maxima(op: nn.BlockMaximaOp, gpu: Gpu) -> Tiling:
    """A subgroup has a few blocks, whose loads all start together."""
    ways, runs = subgroups(gpu, 8), min(math.ceil(op.block.data / gpu.lanes), 4)
    return Tiling(runs * gpu.lanes, (2 * ways,), 2 * ways, ways=(ways, 1, 1))


def for_best_blocks(op: nn.BestBlocksOp, gpu: Gpu) -> Tiling:
    ways, runs = subgroups(gpu, 8), min(math.ceil(nn.shape_of(op.maxima)[1] / gpu.lanes), scaled(8, gpu))
    return Tiling(runs * gpu.lanes, (2 * ways,), 2 * ways, ways=(ways, 1, 1))


def for_best_values(op: nn.BestValuesOp, gpu: Gpu) -> Tiling:
    """`dot_columns` is the narrowest block that all subgroups share."""
    ways = subgroups(gpu, 16)
    runs = min(math.ceil(nn.shape_of(op.blocks)[1] * op.block.data / (ways * gpu.lanes)), scaled(16, gpu))
    return Tiling(ways * runs * gpu.lanes, dot_columns=ways * gpu.lanes, ways=(1, ways, 1))
