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
SUMS_A_LANE = 64
BUSY_SUBGROUPS = 8192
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


def scaled(size: int, gpu: Gpu) -> int:
    """A size that suits 32 lanes. With fewer, each does more of a block, and the code would grow to match."""
    return max(size * gpu.lanes // narrowest(gpu), 1)


def along_row(width: int, gpu: Gpu) -> Tiling:
    """All of a row's loads start together, in as few subgroups as keep each one's work short."""
    runs = math.ceil(width / narrowest(gpu))
    ways = min(subgroups(gpu, 16), math.ceil(runs / 2))
    return Tiling(columns=ways * min(math.ceil(runs / ways), scaled(8, gpu)) * narrowest(gpu), ways=(1, ways, 1))


def for_rows(op: Any, gpu: Gpu) -> Tiling:
    return along_row(nn.shape_of(op.result)[-1], gpu)


def for_lanes(op: Any, gpu: Gpu) -> Tiling:
    return Tiling(columns=gpu.lanes)


def for_sort(op: nn.SortByExpertOp, gpu: Gpu) -> Tiling:
    return Tiling(columns=4 * gpu.lanes)


def unroll_for(op: nn.MatmulOp, gpu: Gpu) -> int:
    """Steps that use all of what one wide load brings."""
    return 1 if op.input_format.is_quantised else scaled(32 if nn.format_of(op.weight).is_quantised else 8, gpu)


def goes_by_row(op: nn.MatmulOp) -> bool:
    return op.prepare is not None or op.experts is not None


def for_few_rows(op: nn.MatmulOp, gpu: Gpu) -> Tiling:
    """A task has one panel of weights, and its subgroups divide the depth."""
    x, tasks = nn.tensor_of(op.x).stored_as(op.input_format), math.prod(nn.shape_of(op.result)[1:]) / narrowest(gpu)
    step = x.format.group if x.format.is_quantised else 1
    runs = max(x.shape[-1] // narrowest(gpu), 1)
    most = min(subgroups(gpu, 32 if tasks < 8 else 16), max(int(BUSY_SUBGROUPS / tasks), 4), runs)
    slots = 1 if op.shares is None else nn.shape_of(op.shares)[1]
    rows = max(ways for ways in range(1, subgroups(gpu, 32) + 1) if slots % ways == 0)
    most = min(most, subgroups(gpu, 32) // rows)
    ways = next((ways for ways in range(most, most // 2, -1) if runs % ways == 0), most)
    turn = (
        math.gcd(runs // ways, scaled(4 if op.gate is None or op.experts is None else 2, gpu))
        if x.format.is_quantised
        else 1
    )
    return Tiling(
        columns=narrowest(gpu), unroll=turn * 32 // step if step > 1 else scaled(32, gpu), ways=(rows, 1, ways)
    )


def on_matrices(op: nn.MatmulOp, gpu: Gpu) -> Tiling:
    """Large tiles stage the least. Small ones make more tasks, and have room for deeper steps that wait less often."""
    outputs = nn.shape_of(op.weight)[-2]
    rows, depth = max(scaled(TILE_ROWS, gpu), 4 * gpu.matrix_rows), max(TILE_DEPTH, gpu.matrix_depth)
    columns = max(min(scaled(TILE_COLUMNS, gpu), power_of_two(2 * outputs - 1)), narrowest(gpu))

    if op.order is None and columns > 2 * narrowest(gpu):
        columns //= 2
    while 2 * (rows + columns) * (depth + 8) > gpu.shared:
        depth //= 2
    return Tiling(columns, (rows,), rows, ways=(subgroups(gpu, 8), 1, 1), staged=depth)


def for_matmul(op: nn.MatmulOp, gpu: Gpu) -> Tiling:
    if goes_by_row(op):
        return for_few_rows(op, gpu)
    outputs, inputs = nn.shape_of(op.weight)[-2:]
    rounds = not op.precise.data and nn.format_of(op.weight) is not F32
    if gpu.matrix_rows and rounds and inputs % 32 == 0 and subgroups(gpu, 8) >= 4:
        return on_matrices(op, gpu)
    if outputs <= 2 * TILE_COLUMNS:  # Too few columns to fill the device.
        rows = scaled(4, gpu)
        return Tiling(narrowest(gpu), (rows,), rows, unroll=unroll_for(op, gpu), ways=(1, 1, subgroups(gpu, 8)))
    ways, vectors = subgroups(gpu, 4), 2 * gpu.lanes
    columns, rows = max(vectors, narrowest(gpu)), scaled(8, gpu) * ways
    return Tiling(columns, (rows,), rows, dot_columns=vectors, unroll=unroll_for(op, gpu), ways=(ways, 1, 1))


def attends_on_matrices(op: nn.HeadsAttendOp, gpu: Gpu) -> bool:
    depths = [nn.shape_of(keys)[-1] for keys in (op.keys, op.rope_keys, op.values) if keys is not None]
    fills_tiles = all(depth % narrowest(gpu) == 0 for depth in depths) and gpu.shared >= 32768
    return bool(gpu.matrix_rows) and op.pages is not None and nn.format_of(op.keys) is F16 and fills_tiles


def attention_on_matrices(gpu: Gpu, height: int, columns: int, depth: int, **others: int) -> Tiling:
    """A page's products are unrolled, so that each step's loads can start during the step before."""
    room = gpu.shared - 4 * height * (nn.PAGE + 1)
    values = min(power_of_two(room / (2 * (height + columns + 32))), scaled(nn.PAGE, gpu))
    depth = min(power_of_two(room / (2 * (height + nn.PAGE)) - 8), scaled(depth, gpu))
    steps = {"staged": max(depth, gpu.matrix_depth), "staged_values": max(values, gpu.matrix_depth)} | others
    return Tiling(columns, (height,), keys=nn.PAGE, unroll=scaled(8, gpu), ways=(subgroups(gpu, 8), 1, 1), **steps)


def for_parts(op: nn.HeadsAttendOp, gpu: Gpu, widest: int = 512) -> Tiling:
    """A task has one token, and the sums of its heads stay in registers."""
    heads, width = nn.shape_of(op.result)[1], nn.shape_of(op.result)[-1]
    if attends_on_matrices(op, gpu):
        return attention_on_matrices(
            gpu, max(gpu.matrix_rows, 16), math.gcd(width, scaled(widest, gpu)), 128, prefetch=4
        )
    height = min(heads // nn.shape_of(op.keys)[1], subgroups(gpu, 4))
    columns, keys = math.ceil(width / narrowest(gpu)) * narrowest(gpu), min(2 * gpu.lanes, nn.PAGE)
    return Tiling(columns, (height,), dot_columns=8 * gpu.lanes, keys=keys, unroll=scaled(8, gpu), ways=(height, 1, 1))


def for_few_queries(op: nn.AttentionOp, gpu: Gpu) -> Tiling:
    """Their histories are short, so there is little to do but wait: more tasks each take a band of the values."""
    return for_parts(op, gpu, widest=narrowest(gpu) * narrowest(gpu) // gpu.lanes)


def for_attention(op: nn.AttentionOp, gpu: Gpu) -> Tiling:
    """On matrices, neighbouring tokens share each page that is staged."""
    if not (tiling := for_parts(op, gpu)).staged:
        return tiling
    group = nn.shape_of(op.result)[1] // nn.shape_of(op.keys)[1]
    fitting = power_of_two(SUMS_A_LANE * tiling.ways[0] * gpu.lanes / tiling.columns)
    height = max(min(fitting, TILE_ROWS // 2), *tiling.rows)
    return attention_on_matrices(gpu, height, tiling.columns, 128, task_rows=max(height // group, 1))


def for_join(op: nn.JoinPartsOp, gpu: Gpu) -> Tiling:
    return Tiling(columns=narrowest(gpu), unroll=4, ways=(1, 1, subgroups(gpu, 16)))


SCHEDULES: dict[type, Callable[[Any, Gpu], Tiling]] = {
    nn.MatmulOp: for_matmul,
    nn.AttentionOp: for_attention,
    nn.AttentionPartsOp: for_parts,
    nn.JoinPartsOp: for_join,
    nn.RouteOp: for_lanes,
    nn.SortByExpertOp: for_sort,
    exec.PackOp: for_lanes,
}
FOR_FEW: dict[type, Callable[[Any, Gpu], Tiling]] = {nn.MatmulOp: for_few_rows, nn.AttentionOp: for_few_queries}
"""For the ops that want another schedule when there are few tokens."""
