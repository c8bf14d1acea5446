"""Schedules for a CPU, where a task is one core's work and registers decide a tile's size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.backends.cpu.spaces import space_of
from vyrec.dialects import amx, exec, nn
from vyrec.dialects.buffer import Panels, layout_of
from vyrec.dialects.exec import Tiling
from vyrec.formats.catalogue import BF16, FIXED16, WIDEST_GROUP
from vyrec.passes.backend import KvSplits, Schedules, count_splits, entry_for
from vyrec.passes.spaces import Space
from vyrec.targets import Cpu

PREFETCH_BYTES = 6144
STREAM_BYTES, FEWEST_TASKS = 8192, 16
"""The shortest panel that a hardware prefetcher gets ahead in, and the tasks that wider ones must leave a token."""
BLOCKS_PER_SPLIT = 4
"""Of heads that meet one KV split while it is in the CPU's cache."""
INDEXER_TASKS = 32
"""That score one token's KV rows."""
TASKS_PER_TOKEN, HEADS_PER_TASK, MOST_SPLITS = 128, 8, 32
"""Of split-KV attention. They do not follow the count of threads, on which no result's bits may depend."""
PAGES_AT_ONCE = 4
"""So many that merging the splits costs about a hundredth of the work."""
STATE_ROWS_PER_TASK, TOKENS_PER_COPY = 64, 16
"""Of the delta rule. A chunk's operands stay in the first-level cache while the rows pass by."""


def sums_in_registers(target: Cpu) -> int:
    return target.registers * 3 // 4


def for_rows(op: Any, target: Cpu) -> Tiling:
    return Tiling(columns=max(WIDEST_GROUP, target.lanes))


def for_lanes(op: Any, target: Cpu) -> Tiling:
    return Tiling(columns=target.lanes)


def for_heads(op: nn.RopeOp | nn.WritesCacheOp | nn.CausalConvOp, target: Cpu) -> Tiling:
    has_groups = exec.stored_format(op).is_quantised or (isinstance(op, nn.RopeOp) and op.hadamard.data > 1)
    columns = max(WIDEST_GROUP, target.lanes) if has_groups else target.lanes
    return Tiling(columns, task_rows=nn.shape_of(op.x)[1])


def for_product(op: nn.ProductOp, target: Cpu) -> Tiling:
    vectors, x = 2, nn.tensor_of(op.x)
    height = sums_in_registers(target) // vectors
    if x.format.is_quantised:
        height = max(height // 2, 4)  # Each float sum has an integer one beside it.
    columns = vectors * target.lanes
    if exec.stored_format(op).is_quantised:
        columns = max(WIDEST_GROUP, target.lanes)
    # A task's activations take half of the second-level cache, and stay there while columns of weights pass by.
    blocks = max(target.l2 // 2 // x.format.row_bytes(x.shape[-1]) // height, 8)
    tiling = Tiling(
        columns=columns,
        rows=(1,) if exec.is_produced(op.x) else (height, max(height // 3, 2), 1),
        task_rows=blocks * height,
        dot_columns=vectors * target.lanes if columns > vectors * target.lanes else 0,
        unroll=1 if x.format.is_quantised else 8 if nn.format_of(op.weight).is_quantised else 2,
        prefetch=PREFETCH_BYTES,
    )
    if wide := streamed_columns(op, target):
        return replace(tiling, columns=wide, dot_columns=vectors * target.lanes, row_columns=wide)
    if not (tallest := rows_in_tiles(op, target)):
        return tiling
    rows = tiling.rows if x.format.is_quantised else (4, 1)
    return replace(tiling, rows=rows, dot_rows=tallest, task_rows=math.ceil(tiling.task_rows / tallest) * tallest)


def streamed_columns(op: nn.ProductOp, target: Cpu) -> int:
    """How many one row reads as several streams, or 0. That needs long panels of weights that cost no unpacking."""
    if not (
        target.favours_streams and isinstance(op, nn.MatmulOp) and isinstance(read := op.weight.owner, exec.ReadOp)
    ):
        return 0
    weight, (_, *matrices, outputs) = layout_of(read.buffer), nn.shape_of(op.result)
    size = weight.format.row_bytes(depth := nn.shape_of(op.x)[-1])
    if (
        not (weight.panels and nn.format_of(op.x).is_quantised)
        or size < depth
        or size * weight.panels.rows < STREAM_BYTES
    ):
        return 0
    widths = (streams * weight.panels.rows for streams in (4, 2))
    return next((wide for wide in widths if math.prod(matrices) * (outputs // wide) >= FEWEST_TASKS), 0)


def rows_in_tiles(op: nn.ProductOp, target: Cpu) -> int:
    """How many a matmul gives AMX at once, or 0 where vectors are faster."""
    if not (target.has_amx and isinstance(op, nn.MatmulOp) and isinstance(read := op.weight.owner, exec.ReadOp)):
        return 0
    x, weight = nn.format_of(op.x), layout_of(read.buffer)
    if exec.is_produced(op.x) or not (weight.panels or (weight.mapped and x.is_quantised)):
        return 0
    return 4 * amx.ROWS if x.is_quantised else 2 * amx.ROWS if x is weight.format is BF16 else 0


def for_attention(op: nn.HeadsAttendOp | nn.SparseAttentionOp, target: Cpu) -> Tiling:
    (_, heads, *_, width), budget = nn.shape_of(op.result), sums_in_registers(target)
    group = heads // nn.shape_of(op.keys)[1]
    # Each block of heads transposes a quantised cache's keys and scales again, so there should be few.
    in_integers = target.has_pair_dot and nn.format_of(op.query).is_quantised
    height = math.ceil(group / math.ceil(group / (budget if in_integers else budget // 3)))
    vectors = 1 << (budget // height).bit_length() - 1
    if target.has_amx and isinstance(op, nn.HeadsAttendOp) and nn.format_of(op.keys) is BF16:
        height, vectors = math.ceil(group / math.ceil(group / (2 * amx.ROWS))), 2
    columns = math.gcd(vectors * target.lanes, math.ceil(width / target.lanes) * target.lanes)
    whole = max(columns, WIDEST_GROUP) if exec.stored_format(op).is_quantised else columns
    if in_integers:
        whole = max(whole, math.gcd(width, 2 * WIDEST_GROUP))
    keys = min(target.lanes, nn.PAGE)
    blocks = BLOCKS_PER_SPLIT if isinstance(op, nn.AttentionOp) and op.parts.data > 1 else 1
    tiling = Tiling(whole, (height,), blocks, dot_columns=columns, keys=keys, key_dot_columns=min(vectors, 4))
    if nn.format_of(op.keys) is FIXED16:  # With twice the instructions of floats, a loop's own few would show.
        tiling = replace(tiling, unroll=4)
    return tiling if isinstance(op, nn.SparseAttentionOp) else replace(tiling, prefetch=PREFETCH_BYTES)


def for_merge(op: nn.MergeSplitsOp, target: Cpu) -> Tiling:
    return Tiling(min(math.ceil(nn.shape_of(op.result)[-1] / WIDEST_GROUP) * WIDEST_GROUP, 8 * target.lanes))


def for_scores(op: nn.IndexerScoresOp, target: Cpu) -> Tiling:
    heads, budget = nn.shape_of(op.query)[1], sums_in_registers(target)
    height = math.ceil(heads / math.ceil(heads / (budget // 4)))
    return Tiling(target.lanes, (height,), run_tasks=INDEXER_TASKS, dot_columns=4)


def for_stream_logits(op: nn.StreamLogitsOp, target: Cpu) -> Tiling:
    outputs = min(4, nn.shape_of(op.result)[1])
    height = sums_in_registers(target) // (outputs + 1) if outputs == 4 else 4
    return Tiling(target.lanes, (height, 1), task_rows=2 * height, dot_columns=outputs)


def for_delta_rule(op: nn.DeltaRuleOp, target: Cpu) -> Tiling:
    """A token's steps on one row wait for each other, so a block has two rows even if they spill."""
    vectors, values = math.ceil(nn.shape_of(op.key)[2] / target.lanes), nn.shape_of(op.value)[2]
    together = math.gcd(values, STATE_ROWS_PER_TASK)
    height = math.gcd(together, 1 << max(sums_in_registers(target) // vectors, 2).bit_length() - 1)
    return Tiling(vectors * target.lanes, (height,), together, dot_columns=target.lanes, keys=TOKENS_PER_COPY)


def for_delta_chunks(op: nn.DeltaChunksOp, target: Cpu) -> Tiling:
    size, vectors = nn.shape_of(op.mix)[2], math.ceil(nn.shape_of(op.key)[2] / target.lanes)
    return Tiling(vectors * target.lanes, (size,), size, dot_columns=target.lanes, keys=size)


def for_delta_scan(op: nn.DeltaScanOp, target: Cpu) -> Tiling:
    vectors = math.ceil(nn.shape_of(op.factors)[3] / target.lanes)
    return Tiling(vectors * target.lanes, (target.lanes,), target.lanes, dot_columns=target.lanes)


SCHEDULES: dict[type, Callable[[Any, Cpu], Tiling]] = {
    nn.ProductOp: for_product,
    nn.AttentionOp: for_attention,
    nn.AttentionSplitsOp: for_attention,
    nn.MergeSplitsOp: for_merge,
    nn.SparseAttentionOp: for_attention,
    nn.IndexerScoresOp: for_scores,
    nn.StreamLogitsOp: for_stream_logits,
    nn.SlidingWriteOp: for_heads,
    nn.RopeOp: for_heads,
    nn.CausalConvOp: for_heads,
    nn.DeltaRuleOp: for_delta_rule,
    nn.DeltaChunksOp: for_delta_chunks,
    nn.DeltaScanOp: for_delta_scan,
    nn.CacheWriteOp: for_heads,
    nn.RopeAnglesOp: for_lanes,
    nn.RouteOp: for_lanes,
    nn.SortByExpertOp: for_lanes,
    nn.HashNgramsOp: for_lanes,
    exec.PackOp: for_lanes,
    exec.RepackOp: for_lanes,
    exec.FetchOp: for_lanes,
}


class CpuSchedules(Schedules):
    target: Cpu

    def __init__(self, module: ModuleOp, cpu: Cpu) -> None:
        self.target = cpu

    def tiling(self, root: Any) -> Tiling:
        return (entry_for(root, SCHEDULES) or for_rows)(root, self.target)

    def space(self, root: Any, defaults: Sequence[Tiling], is_small: bool) -> Space | None:
        return space_of(root, self.target, *defaults)

    def panels(self, matrix: SSAValue, unit: int, grain: int) -> Panels:
        return Panels(2 * self.target.lanes, unit, grain)

    def kv_splits(self, attention: nn.AttentionOp) -> KvSplits:
        return KvSplits(min(count_splits(attention, TASKS_PER_TOKEN, HEADS_PER_TASK), MOST_SPLITS), PAGES_AT_ONCE)
