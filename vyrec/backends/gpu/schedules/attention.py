"""Schedules of attention. The sums of a task's queries stay in registers."""

import math
from dataclasses import replace
from itertools import product, starmap

from xdsl.ir import SSAValue

from vyrec.backends.gpu.schedules import products
from vyrec.backends.gpu.schedules.sizes import narrowest, power_of_two, scaled, subgroups
from vyrec.dialects import exec, nn
from vyrec.dialects.exec import Tiling
from vyrec.formats.catalogue import F16
from vyrec.kernels.kv_context import Attends
from vyrec.passes.vec.vectorise.tensor_cores.tiles import EXCHANGED_SUMS, split_k_for
from vyrec.targets import Gpu

FEWEST_QUERIES, MOST_QUERIES, SUMS_PER_LANE = 16, 32, 64
RESIDENT_QUERIES, RESIDENT_WARPS = (64, 32, 16), 8
FEW_SPLITS, ROOMY_BYTES = 16, 49152
SPARE_BYTES = 12288
"""Of shared memory, for small exchanges and a persistent kernel's table."""


def is_narrow(cache: SSAValue) -> bool:
    """Whether float16 holds its values well enough."""
    return nn.format_of(cache) is F16 or nn.format_of(cache).is_quantised


def suits_tensor_cores(op: Attends, gpu: Gpu) -> bool:
    depths = [nn.shape_of(keys)[-1] for keys in (op.keys, op.rope_keys, op.values) if keys is not None]
    fills_tiles = all(depth % narrowest(gpu) == 0 for depth in depths) and gpu.shared >= 32768
    is_paged = op.pages is not None or isinstance(op, nn.SparseAttentionOp)
    return bool(gpu.matrix_rows) and is_paged and is_narrow(op.keys) and fills_tiles


def on_tensor_cores(gpu: Gpu, height: int, columns: int, *, tokens: int = 1, prefetch: int = 0) -> Tiling:
    """A page's products are unrolled, so that each step's loads can start during the step before."""
    room, warps = gpu.shared - 4 * height * (nn.PAGE + 1), subgroups(gpu, 8)
    least_keys, least_values = (gpu.matrix_depth * split_k_for(gpu, warps, height, n) for n in (nn.PAGE, columns))
    if 2 * least_values * (height + columns + 32) > room and columns > narrowest(gpu):
        return on_tensor_cores(gpu, height, columns // 2, tokens=tokens, prefetch=prefetch)
    keys = min(power_of_two(room / (2 * (height + nn.PAGE)) - 8), scaled(128, gpu))
    values = min(power_of_two(room / (2 * (height + columns + 32))), scaled(nn.PAGE, gpu))
    return Tiling(
        columns,
        rows=(height,),
        task_rows=tokens,
        keys=nn.PAGE,
        unroll=scaled(8, gpu),
        prefetch=prefetch,
        ways=(warps, 1, 1),
        staged=max(keys, least_keys),
        staged_values=max(values, least_values),
    )


def quantised_page_bytes(op: Attends) -> int:
    """Of one head, if the rows of a page adjoin and all its caches are quantised. Otherwise 0."""
    caches = {
        exec.buffer_of(cache): cache for cache in (op.keys, op.rope_keys, op.values) if cache is not None
    }.values()
    if isinstance(op, nn.SparseAttentionOp) or op.window or not all(nn.format_of(each).is_quantised for each in caches):
        return 0
    return nn.PAGE * sum(nn.format_of(cache).row_bytes(nn.shape_of(cache)[-1]) for cache in caches)


def resident(op: Attends, gpu: Gpu, height: int, columns: int, warps: int, tokens: int = 1) -> Tiling | None:
    """If shared memory holds the queries, a page, its weights, and the sums on their way between layouts."""
    keys = [nn.shape_of(cache)[-1] for cache in (op.keys, op.rope_keys) if cache is not None]
    values = [] if exec.buffer_of(op.values) is exec.buffer_of(op.keys) else [nn.shape_of(op.values)[-1]]

    def matrix_bytes(rows: int, width: int) -> int:
        return 2 * rows * (width + 8 * bool(width % 64))

    held = [*product((height, nn.PAGE), keys), *product([nn.PAGE], values), (height, nn.PAGE)]
    exchanged = max(5 * EXCHANGED_SUMS, 4 * height * (nn.PAGE + 4) * gpu.has_warpgroup_mma)
    spare = gpu.shared - sum(starmap(matrix_bytes, held)) - exchanged - SPARE_BYTES
    if not gpu.copies_asynchronously or spare < 0:
        return None
    ways, depth = (min(warps, height), 1, 1), gpu.matrix_depth
    return Tiling(
        columns,
        (height,),
        tokens,
        keys=nn.PAGE,
        unroll=4,
        ways=ways,
        staged=depth,
        staged_values=depth,
        resident=1 + (0 < quantised_page_bytes(op) <= spare),
    )


def with_indices(gpu: Gpu) -> Gpu:
    """Less the shared memory that says where a page of gathered KV rows lies."""
    return replace(gpu, shared=gpu.shared - 2 * 3 * 4 * nn.PAGE)


def on_vectors(op: Attends, gpu: Gpu) -> Tiling:
    _, heads, *_, width = nn.shape_of(op.result)
    height = min(heads // nn.shape_of(op.keys)[1], subgroups(gpu, 4))
    columns, keys = math.ceil(width / narrowest(gpu)) * narrowest(gpu), min(2 * gpu.lanes, nn.PAGE)
    return Tiling(columns, (height,), dot_columns=8 * gpu.lanes, keys=keys, unroll=scaled(8, gpu), ways=(height, 1, 1))


def head_tile(op: Attends, gpu: Gpu, widest: int) -> int:
    return math.gcd(nn.shape_of(op.result)[-1], max(scaled(widest, gpu), narrowest(gpu)))


def for_splits(op: Attends, gpu: Gpu, widest: int = 512) -> Tiling:
    """A task has one token. It mostly waits for memory, so it reads all of a page's keys at once."""
    if not suits_tensor_cores(op, gpu):
        return on_vectors(op, gpu)
    gpu = with_indices(gpu) if isinstance(op, nn.SparseAttentionOp) or op.window else gpu
    height, is_split = max(gpu.matrix_rows, FEWEST_QUERIES), isinstance(op, nn.AttentionSplitsOp)
    warps = RESIDENT_WARPS if is_split else gpu.subgroups
    if in_place := resident(op, gpu, height, head_tile(op, gpu, widest), warps):
        return replace(in_place, prefetch=2, unroll=2, rows_inner=1) if is_split else replace(in_place, prefetch=1)
    return on_tensor_cores(gpu, height, head_tile(op, gpu, widest), prefetch=4)


def for_decode(op: Attends, gpu: Gpu) -> Tiling:
    """Long KV contexts are split, so these are short, and most of the device is free for narrow head tiles."""
    return for_splits(op, gpu, widest=32)


def for_batch(op: Attends, gpu: Gpu) -> Tiling:
    return for_attention(op, gpu, shares_tiles=False)


def for_attention(op: Attends, gpu: Gpu, shares_tiles: bool = True) -> Tiling:
    """On tensor cores, neighbouring tokens share each page in shared memory."""
    if not suits_tensor_cores(op, gpu):
        return on_vectors(op, gpu)
    group, columns = nn.shape_of(op.result)[1] // nn.shape_of(op.keys)[1], head_tile(op, gpu, 512)
    fitting = power_of_two(SUMS_PER_LANE * subgroups(gpu, 8) * gpu.lanes / columns)
    has_own_pages = isinstance(op, nn.AttentionOp) and op.is_expanded  # Only more tokens can share the cost of a page.
    taller = scaled(2, gpu) if has_own_pages and gpu.shared >= ROOMY_BYTES else 1
    height = max(min(fitting, taller * MOST_QUERIES), gpu.matrix_rows, FEWEST_QUERIES)
    is_sparse = isinstance(op, nn.SparseAttentionOp)
    gpu = with_indices(gpu) if is_sparse or op.window else gpu

    shares_tiles &= not (is_sparse or op.window and isinstance(op, nn.AttentionSplitsOp))
    if not shares_tiles:
        height = max(min(height, power_of_two(2 * group - 1)), gpu.matrix_rows, FEWEST_QUERIES)

    def tokens(rows: int) -> int:
        return 1 if not shares_tiles or group % rows == 0 else max(rows // group, 2)

    tallest = min(taller * RESIDENT_QUERIES[0], max(2 * fitting, RESIDENT_QUERIES[0]))
    heights = (
        rows for rows in (tallest, *RESIDENT_QUERIES) if shares_tiles or rows < 2 * group or rows == FEWEST_QUERIES
    )
    tilings = (resident(op, gpu, rows, columns, RESIDENT_WARPS, tokens(rows)) for rows in heights)
    return next(filter(None, tilings), None) or on_tensor_cores(gpu, height, columns, tokens=tokens(height))


def for_scores(op: nn.IndexerScoresOp, gpu: Gpu, tasks: int = 4) -> Tiling:
    _, heads, width = nn.shape_of(op.query)
    if gpu.matrix_rows and is_narrow(op.keys) and width % narrowest(gpu) == 0 and gpu.shared >= 32768:
        height = max(gpu.matrix_rows, MOST_QUERIES)
        return Tiling(nn.PAGE, (height,), run_tasks=tasks, ways=(subgroups(gpu, 8), 1, 1), staged=scaled(64, gpu))
    ways, columns = subgroups(gpu, 8), min(2 * gpu.lanes, nn.PAGE)
    height = ways * min(math.ceil(heads / ways), 2)
    return Tiling(columns, (height,), run_tasks=tasks, unroll=scaled(8, gpu), ways=(ways, 1, 1))


def for_decode_scores(op: nn.IndexerScoresOp, gpu: Gpu) -> Tiling:
    return for_scores(op, gpu, tasks=gpu.processors)


def for_expansion(op: nn.ExpandLatentsOp, gpu: Gpu) -> Tiling:
    """Its rows make tasks enough. So each subgroup takes a panel, even if a head's last task has too few."""
    tiling = products.for_product(op, gpu)
    if gpu.has_warpgroup_mma and tiling.staged:
        rows, columns = 2 * products.TILE_ROWS, 256 if nn.shape_of(op.result)[-1] > 128 else 128
        return replace(tiling, columns=columns, rows=(rows,), task_rows=rows, occupancy=1)
    has_one_panel = gpu.has_fragment_layout and tiling.staged and tiling.columns == gpu.lanes
    return replace(tiling, columns=tiling.ways[0] * gpu.lanes) if has_one_panel else tiling


def for_unpacking(op: nn.UnpackPagesOp, gpu: Gpu) -> Tiling:
    """A lane has sixteen loads in flight."""
    ways, columns = subgroups(gpu, 8), math.gcd(nn.shape_of(op.x)[-1], 4 * gpu.lanes)
    rows = min(ways * 16 * gpu.lanes // (columns := max(columns, gpu.lanes)), nn.PAGE)
    return Tiling(columns, (rows,), rows, ways=(ways, 1, 1))


def for_transpose(op: nn.TransposeWeightOp, gpu: Gpu) -> Tiling:
    """A lane fills a whole run of a panel."""
    run = gpu.widest_load // F16.size
    return Tiling(gpu.lanes, (run,), run)


def for_merge(op: nn.MergeSplitsOp, gpu: Gpu) -> Tiling:
    """A subgroup has a head, and keeps a few loads of every split in flight."""
    *_, count, width = nn.shape_of(op.parts)
    if count > FEW_SPLITS:
        return for_decode_merge(op, gpu)
    ways, columns = (
        subgroups(gpu, 4),
        max(min(scaled(power_of_two(1024 / count), gpu), power_of_two(width)), narrowest(gpu)),
    )
    return Tiling(columns, (max(ways, 2),), max(ways, 2), ways=(ways, 1, 1))


def for_decode_merge(op: nn.MergeSplitsOp, gpu: Gpu) -> Tiling:
    if gpu.has_resident_workgroups:
        return Tiling(columns=narrowest(gpu), unroll=8, ways=(1, 1, subgroups(gpu, 4)))
    return Tiling(columns=narrowest(gpu), unroll=4, ways=(1, 1, subgroups(gpu, 16)))


def merge_for_several(op: nn.MergeSplitsOp, gpu: Gpu, lone: Tiling) -> Tiling:
    """Wider tasks, so that all run at once."""
    return replace(lone, columns=max(math.gcd(nn.shape_of(op.parts)[-1], 4 * lone.columns), lone.columns))
