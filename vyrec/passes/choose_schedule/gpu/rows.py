"""Schedules of the kernels that treat each row by itself."""

import math
from dataclasses import replace
from typing import Any

from vyrec.dialects import nn
from vyrec.dialects.exec import Tiling
from vyrec.passes.choose_schedule.gpu.sizes import narrowest, scaled, subgroups
from vyrec.targets import Gpu


def for_rows(op: Any, gpu: Gpu) -> Tiling:
    """All of a row's loads start together, in as few subgroups as keep each one's work short."""
    runs = math.ceil(nn.shape_of(op.result)[-1] / narrowest(gpu))
    ways = min(subgroups(gpu, 16), math.ceil(runs / 2))
    return Tiling(columns=ways * min(math.ceil(runs / ways), scaled(8, gpu)) * narrowest(gpu), ways=(1, ways, 1))


def for_heads(op: nn.ConvertOp | nn.RopeOp | nn.CacheWriteOp, gpu: Gpu) -> Tiling:
    """A GPU takes longer to start a task than to run one short row, so a task gets several heads."""
    tiling, (*outer, _) = for_rows(op, gpu), nn.shape_of(op.x)
    if len(outer) != 2 or not isinstance(outer[1], int):
        return tiling
    together = math.gcd(outer[1], subgroups(gpu, 16) // tiling.ways[1])
    return replace(tiling, rows=(together,), task_rows=together, ways=(together, tiling.ways[1], 1))


def for_lanes(op: Any, gpu: Gpu) -> Tiling:
    return Tiling(columns=gpu.lanes)


def for_sort(op: nn.SortByExpertOp, gpu: Gpu) -> Tiling:
    return Tiling(columns=4 * gpu.lanes)
