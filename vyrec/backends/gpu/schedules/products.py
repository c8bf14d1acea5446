"""Schedules of matrix products."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vyrec.backends.gpu.schedules.sizes import narrowest, power_of_two, scaled, subgroups
from vyrec.dialects import exec, nn
from vyrec.dialects.exec import Tiling
from vyrec.formats.catalogue import F32
from vyrec.passes.vec.vectorise.codebooks import gpu_table
from vyrec.targets import Gpu
from vyrec.targets.gpu import SMALL_BATCH

TILE_ROWS, USUAL_ROWS = 64, 512
TILES = ((256, 64, 16, 3.0), (128, 64, 8, 0.7), (64, 64, 8, 0.0))
"""Tile N, K and subgroups on tensor cores, each with the fewest tasks a processor that a usual batch must make."""
SHALLOW = 768
HALF_TILES = ((128, 32, 4, 0.7), (64, 64, 8, 0.0))
REGISTER_DEPTH = 128
REGISTER_TILES = ((128, REGISTER_DEPTH, 4, 1.9), (128, REGISTER_DEPTH, 8, 0.7), (32, REGISTER_DEPTH, 4, 0.0))
"""The same where weights reach tensor cores from registers. A subgroup has a panel; spare ones split K."""
WARPGROUP_TILES = ((128, REGISTER_DEPTH, 8, 0.7), (64, REGISTER_DEPTH, 8, 0.0))
"""With `wgmma`, a subgroup has half a panel."""
NARROW, MANY_TASKS = 256, 4
FEW_TOKENS, FEW_PER_EXPERT, SOME_PER_EXPERT = 128, 12, 48
LONGEST_PANEL, FEW_TASKS, MOST_RUNS = 1 << 17, 16, 32
MOST_AT_ONCE, SHORT_RUNS = 4, 16
LOADS_IN_FLIGHT = 12
"""For each subgroup."""
BUSY_SUBGROUPS = 64
"""On each processor, they keep enough loads in flight to use the bandwidth."""


def is_grouped(op: nn.ProductOp) -> bool:
    """Whether its tokens are sorted by expert."""
    return isinstance(op, nn.MatmulOp) and op.order is not None


def has_sibling(op: nn.ProductOp) -> bool:
    """Whether its tasks compute a second product, such as a gate."""
    return sum(isinstance(use.operation, nn.ProductOp) for use in op.x.uses) > 1


def table_bytes(op: nn.ProductOp) -> int:
    """Of shared memory, for the codebook vectors of its weights and of its siblings'."""
    products = (use.operation for use in op.x.uses if isinstance(use.operation, nn.ProductOp))
    formats = {nn.format_of(matrix) for product in products for matrix in product.matrices()}
    return sum(4 * len(gpu_table(format)) for format in formats if format.codebook and format.span("codes") > 1)


def split_k_in_waves(gpu: Gpu, tasks: float, runs: int, rows: int) -> int:
    """Where workgroups come and go, any number of them may share a processor."""
    is_deep = tasks <= gpu.processors and runs >= 128
    return min(
        subgroups(gpu, 32 if is_deep or tasks < 8 else 16),
        subgroups(gpu, 32) // rows,
        max(int(BUSY_SUBGROUPS * gpu.processors / tasks), 4),
    )


def split_k_in_slots(gpu: Gpu, tasks: float, rows: int) -> int:
    """In a persistent kernel all tasks should run at once."""
    return power_of_two(gpu.subgroups / rows / min(math.ceil(tasks / gpu.processors), MOST_AT_ONCE))


def for_small_batch(op: nn.ProductOp, gpu: Gpu) -> Tiling:
    """A few long panels of floats would keep a few processors busy, long after their inputs have come."""
    *stack, outputs, depth = nn.shape_of(op.weight)
    format, ways, lanes = nn.format_of(op.weight), subgroups(gpu, 16), gpu.lanes
    is_plain = type(op) is nn.MatmulOp and not (stack or format.is_quantised or exec.consumers_of(op))
    is_narrow = outputs <= NARROW and format.row_bytes(depth) * narrowest(gpu) > LONGEST_PANEL
    runs = math.ceil(depth / (ways * lanes))
    if not (is_plain and is_narrow and nn.format_of(op.x) is F32 and runs <= MOST_RUNS):
        return for_decode(op, gpu)
    together = min(power_of_two(outputs / FEW_TASKS), power_of_two(MOST_RUNS / runs), ways)
    return Tiling(runs * ways * lanes, ways=(together, ways // together, 1), task_columns=together)


def for_decode(op: nn.ProductOp, gpu: Gpu) -> Tiling:
    """A task has one panel of weights, and its subgroups divide the depth, and the experts if it has them all."""
    is_summed = any(consumer.has_trait(nn.SumsRows) for consumer in exec.consumers_of(op))
    slots, format = op.expert_pairs()[1] if is_summed else 1, nn.format_of(op.x)
    tasks = math.prod(nn.shape_of(op.result)[1:]) / slots / narrowest(gpu)
    runs = max(nn.shape_of(op.x)[-1] // narrowest(gpu), 1)
    rows = max(ways for ways in range(1, subgroups(gpu, 32) + 1) if slots % ways == 0)
    if gpu.has_resident_workgroups:  # Few subgroups with many registers, so each keeps many loads in flight.
        longest = LOADS_IN_FLIGHT // (1 + has_sibling(op))
        most = split_k_in_slots(gpu, tasks, rows)
        if not exec.is_produced(op.x) and runs <= SHORT_RUNS:  # It leaves half the workgroups to load the next weights.
            most = split_k_in_slots(gpu, 2 * tasks, rows)
    else:
        most = split_k_in_waves(gpu, tasks, runs, rows)
        longest = scaled(6 if is_summed else 2 if tasks >= 8 * gpu.processors else 4, gpu)
        if has_sibling(op) and op.expert_pairs():  # One round of loads for each matrix, if that fits the registers.
            is_short = runs <= 8 * scaled(8, gpu)
            most, longest = (min(most, subgroups(gpu, 8)), scaled(8, gpu)) if is_short else (most, scaled(2, gpu))
    most = min(most, runs)
    ways = next((ways for ways in range(most, most // 2, -1) if runs % ways == 0), most)
    if format.is_quantised:
        unroll = next(unroll for unroll in range(longest, 0, -1) if runs // ways % unroll == 0) * 32 // format.group
    else:
        unroll = scaled(32, gpu)
    return Tiling(narrowest(gpu), unroll=unroll, ways=(rows, 1, ways), rows_inner=1)


def for_several(op: nn.ProductOp, gpu: Gpu, lone: Tiling) -> Tiling:
    """Two tokens share a dense product's task. Their sums keep their order, and so their bits.

    The activations of more would not fit the registers beside preloaded weights.
    """
    tasks, x = math.prod(nn.shape_of(op.result)[1:]) / narrowest(gpu), nn.tensor_of(op.x)
    copied = x.format.row_bytes(x.shape[-1]) if exec.is_produced(op.x) else 0
    fits = 2 * MOST_AT_ONCE * (copied + 4 * gpu.lanes * math.prod(lone.ways)) <= gpu.shared - table_bytes(op)
    pays = x.format.is_quantised and not op.expert_pairs() and tasks * SMALL_BATCH > gpu.processors
    return replace(lone, rows=(2,), task_rows=2) if fits and pays else lone


def suits_tensor_cores(op: nn.ProductOp, gpu: Gpu) -> bool:
    rounds = not op.precise.data and nn.format_of(op.weight) is not F32
    is_tiled = not exec.is_produced(op.x) and (is_grouped(op) or not op.expert_pairs())
    return gpu.has_mma and rounds and is_tiled and nn.shape_of(op.weight)[-1] % 32 == 0 and subgroups(gpu, 8) >= 4


def batches(op: nn.ProductOp, gpu: Gpu) -> dict[int, Callable[[nn.ProductOp, Gpu], Tiling]]:
    """By the most tokens, the schedules for steps in which too few meet each matrix to fill the usual tile."""
    if not suits_tensor_cores(op, gpu):
        is_narrow = nn.shape_of(op.weight)[-2] <= NARROW and not op.expert_pairs()
        return {FEW_TOKENS: for_decode} if is_narrow else {}
    if not is_grouped(op):
        return {FEW_TOKENS: for_few_rows}
    tokens_per_row = nn.shape_of(op.weight)[0] / op.expert_pairs()[1]
    few, some = (max(math.ceil(rows * tokens_per_row), FEW_TOKENS) for rows in (FEW_PER_EXPERT, SOME_PER_EXPERT))
    wants_half = some > few and not gpu.has_warpgroup_mma  # There, decoding the weights takes as long as a whole tile.
    return {few: for_few_rows} | ({some: partial(on_tensor_cores, height=TILE_ROWS // 2)} if wants_half else {})


def for_few_rows(op: nn.ProductOp, gpu: Gpu) -> Tiling:
    """Reading the weights bounds it. So a task has few columns and reads far along them, unless columns abound."""
    rows, steps = max(gpu.matrix_rows, 16), nn.shape_of(op.weight)[-1] / REGISTER_DEPTH
    if not is_grouped(op) and math.prod(nn.shape_of(op.weight)[:-1]) >= MANY_TASKS * gpu.processors * narrowest(gpu):
        return on_tensor_cores(op, gpu, height=TILE_ROWS if gpu.has_warpgroup_mma else TILE_ROWS // 2)
    if gpu.has_fragment_layout:
        ways = power_of_two(min(4 if is_grouped(op) else 8, steps))
        tiling = Tiling(narrowest(gpu), (rows,), rows, ways=(ways, 1, 1), staged=REGISTER_DEPTH, rows_inner=1)
        return replace(tiling, run_tasks=2, occupancy=4) if is_grouped(op) else replace(tiling, unroll=2)
    columns, ways = (2 * narrowest(gpu), 4) if is_grouped(op) else (narrowest(gpu), 8)
    depth = min(scaled(32 * ways, gpu), deepest(op, gpu, rows, columns))
    ways = min(subgroups(gpu, ways), rows)
    tiling = Tiling(columns, (rows,), rows, ways=(ways, 1, 1), staged=max(depth, 2 * gpu.matrix_depth), rows_inner=1)
    return replace(tiling, unroll=scaled(2, gpu), prefetch=scaled(2, gpu))


def deepest(op: nn.ProductOp, gpu: Gpu, rows: int, columns: int) -> int:
    """The K tile that shared memory has room for."""
    return power_of_two((gpu.shared - table_bytes(op)) / (2 * (rows + columns)) - 8)


def on_tensor_cores(op: nn.ProductOp, gpu: Gpu, height: int = TILE_ROWS) -> Tiling:
    """The widest tile that leaves tasks enough, since it stages the least."""
    *stack, outputs, inputs = nn.shape_of(op.weight)
    rows = max(scaled(height, gpu), height // 16 * gpu.matrix_rows)
    all_columns = math.prod(stack) * outputs * (1 if is_grouped(op) else USUAL_ROWS // TILE_ROWS)

    def suits(columns: int, depth: int, ways: int, waves: float) -> bool:
        wastes_little = outputs % columns == 0 or outputs > 4 * columns
        fills_device = all_columns >= waves * gpu.processors * columns
        return wastes_little and fills_device and depth <= deepest(op, gpu, rows, columns) and ways <= gpu.subgroups

    tiles = WARPGROUP_TILES if gpu.has_warpgroup_mma else REGISTER_TILES if gpu.has_fragment_layout else TILES
    if tiles is TILES and height < TILE_ROWS:  # With little to stage besides, small workgroups overlap best.
        tiles = HALF_TILES
    columns, depth, ways, _ = next((tile for tile in tiles if suits(*tile)), tiles[-1])
    if tiles is TILES and inputs <= SHALLOW:  # A smaller K tile lets more workgroups overlap their starts and ends.
        depth //= 2
    depth = max(scaled(min(depth, deepest(op, gpu, rows, columns)), gpu), 2 * gpu.matrix_depth)
    together = 1 if gpu.has_fragment_layout else scaled(2, gpu)  # K tiles that are loaded at once.
    return Tiling(
        max(scaled(columns, gpu), narrowest(gpu)),
        (rows,),
        rows,
        run_tasks=1 + is_grouped(op),
        occupancy=2 if gpu.has_warpgroup_mma else 3 if gpu.has_fragment_layout and height < TILE_ROWS else 1,
        unroll=together,
        prefetch=2 * (together > 1 or gpu.has_warpgroup_mma),
        ways=(subgroups(gpu, min(ways, height // 4)), 1, 1),
        staged=depth,
    )


def for_product(op: nn.ProductOp, gpu: Gpu) -> Tiling:
    if exec.is_produced(op.x) or (op.expert_pairs() and not is_grouped(op)):
        return for_decode(op, gpu)
    if suits_tensor_cores(op, gpu):
        return on_tensor_cores(op, gpu)
    # An iteration uses all of what one wide load brings.
    unroll = 1 if nn.format_of(op.x).is_quantised else scaled(32 if nn.format_of(op.weight).is_quantised else 8, gpu)
    if nn.shape_of(op.weight)[-2] <= NARROW:  # Too few columns to fill the device.
        rows = scaled(4, gpu)
        return Tiling(narrowest(gpu), (rows,), rows, unroll=unroll, ways=(1, 1, subgroups(gpu, 8)))
    ways, vectors = subgroups(gpu, 4), 2 * gpu.lanes
    columns, rows = max(vectors, narrowest(gpu)), scaled(8, gpu) * ways
    return Tiling(columns, (rows,), rows, dot_columns=vectors, unroll=unroll, ways=(ways, 1, 1))
