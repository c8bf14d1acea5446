"""Schedules for a GPU, where a task is a workgroup, and small kernels are bound by latency."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.backends.gpu.schedules import attention, delta_rule, products, rows, spaces
from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Panels, layout_of
from vyrec.dialects.exec import Tiling
from vyrec.dialects.module import is_exact
from vyrec.dialects.shortcuts import ops_inside
from vyrec.formats.catalogue import A16, F16, F32
from vyrec.formats.encoding import Format
from vyrec.passes.backend import KvSplits, Schedules, Variant, count_splits, entry_for, schedules_of
from vyrec.passes.exec.sharing import steps_among
from vyrec.passes.spaces import Space
from vyrec.targets import Gpu
from vyrec.targets.gpu import SMALL_BATCH

HEADS_PER_TASK = 16
SEQUENCES_PER_BATCH = 64
"""Up to so many tokens may well be of different sequences, so attention gives each its own tasks."""

SCHEDULES: dict[type, Callable[[Any, Gpu], Tiling]] = {
    nn.ProductOp: products.for_product,
    nn.AttentionOp: attention.for_attention,
    nn.AttentionSplitsOp: attention.for_attention,
    nn.MergeSplitsOp: attention.for_merge,
    nn.ExpandLatentsOp: attention.for_expansion,
    nn.UnpackPagesOp: attention.for_unpacking,
    nn.TransposeWeightOp: attention.for_transpose,
    nn.SparseAttentionOp: attention.for_attention,
    nn.IndexerScoresOp: attention.for_scores,
    nn.TopKIndicesOp: rows.for_top_k,
    nn.TopKBlocksOp: rows.for_top_k,
    nn.BlockMaximaOp: rows.for_block_maxima,
    nn.BestBlocksOp: rows.for_best_blocks,
    nn.BestValuesOp: rows.for_best_values,
    nn.PoolOp: rows.for_pool,
    nn.StreamLogitsOp: rows.for_stream_logits,
    nn.SinkhornOp: rows.for_lanes,
    nn.RepeatOp: rows.for_streams,
    nn.JoinStreamsOp: rows.for_streams,
    nn.MixStreamsOp: rows.for_streams,
    nn.SlidingWriteOp: rows.for_heads,
    nn.ConvertOp: rows.for_heads,
    nn.RopeOp: rows.for_heads,
    nn.CausalConvOp: rows.for_heads,
    nn.DeltaRuleOp: delta_rule.for_recurrent,
    nn.DeltaChunksOp: delta_rule.for_chunks,
    nn.DeltaScanOp: delta_rule.for_scan,
    nn.CacheWriteOp: rows.for_heads,
    nn.RouteOp: rows.for_lanes,
    nn.SplitExpertsOp: rows.for_lanes,
    nn.SortByExpertOp: rows.for_sort,
    nn.HashNgramsOp: rows.for_lanes,
    nn.LookUpOp: rows.for_lanes,
    exec.PackOp: rows.for_lanes,
    exec.RepackOp: rows.for_lanes,
}
FOR_DECODE: dict[type, Callable[[Any, Gpu], Tiling]] = {
    nn.ProductOp: products.for_small_batch,
    nn.AttentionOp: attention.for_decode,
    nn.AttentionSplitsOp: attention.for_splits,
    nn.MergeSplitsOp: attention.for_decode_merge,
    nn.SparseAttentionOp: attention.for_decode,
    nn.IndexerScoresOp: attention.for_decode_scores,
    nn.StreamLogitsOp: rows.for_decode_stream_logits,
}
"""For the ops that want another schedule in a small batch."""
MOST_DECODE_TOKENS = 2
FOR_SEVERAL: dict[type, Callable[[Any, Gpu, Tiling], Tiling]] = {
    nn.ProductOp: products.for_several,
    nn.MergeSplitsOp: attention.merge_for_several,
}
"""With more tokens, their tasks would take many waves of a persistent kernel. These give fewer, and the same bits."""


def usable(gpu: Gpu, is_exact: bool) -> Gpu:
    """Tensor cores round, and an accumulator fragment from each of eight subgroups must fit half of shared memory."""
    fits = 8 * 4 * gpu.matrix_rows * gpu.matrix_columns <= gpu.shared // 2
    return gpu if fits and not is_exact else replace(gpu, matrix_rows=0, matrix_columns=0, matrix_depth=0)


def in_split_f16(tiling: Tiling, gpu: Gpu) -> Tiling:
    """For a model of float16 weights, where rounding the activations too would be most of the error."""
    if not tiling.staged:
        return tiling
    return replace(tiling, terms=2, staged=max(tiling.staged // 2, min(tiling.staged, 2 * gpu.matrix_depth)))


class GpuSchedules(Schedules):
    target: Gpu

    def __init__(self, module: ModuleOp, gpu: Gpu) -> None:
        self.module, self.target = module, usable(gpu, is_exact(module))

    @cached_property
    def has_only_wide_weights(self) -> bool:
        """The model's own, since a drafter must not change its logits."""
        steps = steps_among(self.module.ops)
        ops = (op for step in steps for op in ops_inside(step)) if steps else ops_inside(self.module)
        formats = {layout_of(op.result).format for op in ops if isinstance(op, exec.WeightOp) and not op.file}
        return bool(formats) and formats <= {F16, F32}

    def chosen_by(self, choose: Callable[[Any, Gpu], Tiling], root: Any) -> Tiling:
        tiling = choose(root, self.target)
        is_narrow = isinstance(root, nn.ProductOp) and nn.format_of(root.weight) not in (F16, F32)
        return in_split_f16(tiling, self.target) if self.has_only_wide_weights and not is_narrow else tiling

    def tiling(self, root: Any) -> Tiling:
        return self.chosen_by(entry_for(root, SCHEDULES) or rows.for_rows, root)

    def variants(self, root: Any) -> list[Variant]:
        if isinstance(root, nn.ExpandLatentsOp) or isinstance(root, nn.AttentionOp) and root.is_expanded:
            return []  # They only pay in large steps.
        batches: dict[int, Any] = products.batches(root, self.target) if isinstance(root, nn.ProductOp) else {}
        if isinstance(root, nn.HeadsAttendOp):
            batches = {SEQUENCES_PER_BATCH: attention.for_batch}
        found = [Variant(most, f"upto{most}", self.chosen_by(choose, root)) for most, choose in batches.items()]
        return [*self.for_small_batches(root, bool(batches)), *found]

    def for_small_batches(self, root: Any, has_others: bool) -> list[Variant]:
        is_product, choose = isinstance(root, nn.ProductOp), entry_for(root, FOR_DECODE)
        if not choose or (is_product and has_others and nn.format_of(root.x) is A16):  # That is of a large batch.
            return []
        tiling = self.chosen_by(choose, root)
        widen = entry_for(root, FOR_SEVERAL) if self.target.has_resident_workgroups else None
        if widen and (several := widen(root, self.target, tiling)) != tiling:
            return [Variant(MOST_DECODE_TOKENS, "decode", tiling), Variant(SMALL_BATCH, f"upto{SMALL_BATCH}", several)]
        return [Variant(SMALL_BATCH, "decode", tiling)]

    def space(self, root: Any, defaults: Sequence[Tiling], is_small: bool) -> Space | None:
        return spaces.space_of(root, self.target, defaults, is_small)

    def panels(self, matrix: SSAValue, unit: int, grain: int) -> Panels:
        """A lane loads several words at once, where a row has whole runs of them."""
        format, widest = nn.format_of(matrix), self.target.widest_load
        is_whole = format.is_quantised or nn.shape_of(matrix)[-1] * format.size % widest == 0
        return Panels(max(self.target.lanes, 32), widest if is_whole else unit, grain)

    def kv_splits(self, attention: nn.AttentionOp) -> KvSplits:
        """Only one page goes unsplit, as the first split would take it. So a token has the same bits either way."""
        return KvSplits(count_splits(attention, self.target.processors, HEADS_PER_TASK))

    def delta_chunks(self, op: nn.DeltaRuleOp) -> tuple[int, Format] | None:
        """The size of a chunk and the format of its factors, unless the heads suit only the recurrent form."""
        gpu, width, values = self.target, nn.shape_of(op.key)[2], nn.shape_of(op.value)[2]
        if values % delta_rule.scanned_rows(gpu):
            return None
        if delta_rule.suits_tensor_cores(width, gpu) and not self.has_only_wide_weights:
            return delta_rule.chunk_size(gpu), F16
        return (delta_rule.chunk_size(gpu), F32) if delta_rule.scan_bytes(width, gpu, staged=0) <= gpu.shared else None


def gpu_schedules(module: ModuleOp) -> GpuSchedules:
    schedules = schedules_of(module)
    assert isinstance(schedules, GpuSchedules)
    return schedules
