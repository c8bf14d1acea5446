"""Schedules for a GPU, where a task is a workgroup, and small kernels are bound by latency."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vyrec.dialects import exec, nn
from vyrec.dialects.exec import Tiling
from vyrec.formats.catalogue import ACTIVATIONS, F16, F32
from vyrec.targets import Gpu

TILE_ROWS, TILE_COLUMNS, TILE_DEPTH = 64, 128, 64
BUSY_SUBGROUPS = 4096
"""Enough loads in flight to use a large GPU's bandwidth."""


def without_matrices(gpu: Gpu) -> Gpu:
    return replace(gpu, matrix_rows=0, matrix_columns=0, matrix_depth=0)


def narrowest(gpu: Gpu) -> int:
    """A subgroup's share of a block that may be stored quantised spans whole groups."""
    return max(*ACTIVATIONS, gpu.lanes)


def power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most), 1).bit_length() - 1


def subgroups(gpu: Gpu, of_32_lanes: int) -> int:
    return power_of_two(min(of_32_lanes * 32 // narrowest(gpu), gpu.subgroups))


def along_row(width: int, gpu: Gpu) -> Tiling:
    """All of a row's loads start together, in as few subgroups as keep each one's work short."""
    runs = math.ceil(width / narrowest(gpu))
    ways = min(subgroups(gpu, 16), math.ceil(runs / 2))
    return Tiling(columns=ways * min(math.ceil(runs / ways), 8) * narrowest(gpu), ways=(1, ways, 1))


def for_rows(op: Any, gpu: Gpu) -> Tiling:
    return along_row(nn.shape_of(op.result)[-1], gpu)


def for_lanes(op: Any, gpu: Gpu) -> Tiling:
    return Tiling(columns=gpu.lanes)


def for_sort(op: nn.SortByExpertOp, gpu: Gpu) -> Tiling:
    return Tiling(columns=4 * gpu.lanes)


def unroll_for(op: nn.MatmulOp) -> int:
    """Steps that use all of what one wide load brings."""
    return 1 if nn.format_of(op.x).is_quantised else 32 if nn.format_of(op.weight).is_quantised else 8


def goes_by_row(op: nn.MatmulOp) -> bool:
    return op.prepare is not None or op.experts is not None


def for_few_rows(op: nn.MatmulOp, gpu: Gpu) -> Tiling:
    """A task has one panel of weights, and its subgroups divide the depth."""
    x, tasks = nn.tensor_of(op.x).stored_as(op.input_format), math.prod(nn.shape_of(op.result)[1:]) / narrowest(gpu)
    step = x.format.group if x.format.is_quantised else 1
    runs = max(x.shape[-1] // narrowest(gpu), 1)
    most = min(subgroups(gpu, 32 if tasks < 8 else 16), max(int(BUSY_SUBGROUPS / tasks), 4), runs)
    ways = next((ways for ways in range(most, most // 2, -1) if runs % ways == 0), most)
    turn = math.gcd(runs // ways, 2 if op.gate else 4) if x.format.is_quantised else 1
    return Tiling(columns=narrowest(gpu), unroll=turn * 32 // step, ways=(1, 1, ways))


def for_matmul(op: nn.MatmulOp, gpu: Gpu) -> Tiling:
    if goes_by_row(op):
        return for_few_rows(op, gpu)
    outputs, inputs = nn.shape_of(op.weight)[-2:]
    ways = subgroups(gpu, 8)
    rounds = not op.precise.data and nn.format_of(op.weight) is not F32
    if gpu.matrix_rows and rounds and inputs % max(gpu.matrix_depth, 32) == 0 and ways >= 4:
        columns = max(min(TILE_COLUMNS, power_of_two(2 * outputs - 1)), narrowest(gpu))
        depth = TILE_DEPTH if gpu.shared >= 2 * (TILE_ROWS + columns) * (TILE_DEPTH + 8) else TILE_DEPTH // 2
        return Tiling(columns, (TILE_ROWS,), TILE_ROWS, unroll=unroll_for(op), ways=(ways, 1, 1), staged=depth)
    if outputs <= 2 * TILE_COLUMNS:  # Too few columns to fill the device.
        return Tiling(narrowest(gpu), (4,), 4, unroll=unroll_for(op), ways=(1, 1, ways))
    ways, vectors = subgroups(gpu, 4), 2 * gpu.lanes
    columns = max(vectors, narrowest(gpu))
    return Tiling(columns, (8 * ways,), 8 * ways, dot_columns=vectors, unroll=unroll_for(op), ways=(ways, 1, 1))


def for_attention(op: nn.HeadsAttendOp, gpu: Gpu) -> Tiling:
    """The sums of a task's heads stay in registers."""
    heads, width = nn.shape_of(op.result)[1], nn.shape_of(op.result)[-1]
    columns = math.ceil(width / narrowest(gpu)) * narrowest(gpu)
    depths = [nn.shape_of(keys)[-1] for keys in (op.keys, op.rope_keys, op.values) if keys is not None]
    fills_tiles = all(depth % narrowest(gpu) == 0 for depth in depths) and gpu.shared >= 32768
    if gpu.matrix_rows and op.pages is not None and nn.format_of(op.keys) is F16 and fills_tiles:
        height, ways = max(gpu.matrix_rows, 16), (subgroups(gpu, 8), 1, 1)
        together = math.gcd(columns, TILE_COLUMNS)
        return Tiling(columns, (height,), dot_columns=together, keys=nn.PAGE, unroll=8, ways=ways, staged=128)
    height = min(heads // nn.shape_of(op.keys)[1], subgroups(gpu, 4))
    together, keys = 8 * gpu.lanes, min(2 * gpu.lanes, nn.PAGE)
    return Tiling(columns, (height,), dot_columns=together, keys=keys, unroll=8, ways=(height, 1, 1))


def for_join(op: nn.JoinPartsOp, gpu: Gpu) -> Tiling:
    return Tiling(columns=narrowest(gpu), unroll=4, ways=(1, 1, subgroups(gpu, 16)))


SCHEDULES: dict[type, Callable[[Any, Gpu], Tiling]] = {
    nn.MatmulOp: for_matmul,
    nn.AttentionOp: for_attention,
    nn.AttentionPartsOp: for_attention,
    nn.JoinPartsOp: for_join,
    nn.RouteOp: for_lanes,
    nn.SortByExpertOp: for_sort,
    exec.PackOp: for_lanes,
}
