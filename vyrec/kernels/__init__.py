"""The algorithm of each primitive op, written once against blocks. None names a target or a tile size."""

from collections.abc import Callable, Iterator

from vyrec.dialects import exec, nn
from vyrec.dialects.emitter import Value
from vyrec.dialects.syntax import Op
from vyrec.kernels import (
    attention,
    candidates,
    compressor,
    delta_chunks,
    delta_rule,
    elementwise,
    engram,
    expansion,
    experts,
    indexer,
    kv_splits,
    kv_writes,
    matmul,
    pack,
    recurrent,
    repack,
    rope,
    rows,
    streams,
)
from vyrec.kernels.elementwise import on_every_block
from vyrec.kernels.language import Columns
from vyrec.registry import Registry

KERNELS = Registry[type[Op], Callable[..., None]](
    {
        nn.AddOp: on_every_block(elementwise.add),
        nn.MapOp: on_every_block(elementwise.map_elements),
        nn.AttentionOp: attention.attention,
        nn.AttentionSplitsOp: attention.attention,
        nn.MergeSplitsOp: kv_splits.merge_splits,
        nn.ExpandLatentsOp: expansion.expand_latents,
        nn.UnpackPagesOp: expansion.unpack_pages,
        nn.TransposeWeightOp: expansion.transpose_weight,
        nn.CacheWriteOp: kv_writes.cache_write,
        nn.CombineOp: experts.combine,
        nn.SplitExpertsOp: experts.split_experts,
        nn.CombineSplitOp: experts.combine_split,
        nn.ConvertOp: on_every_block(elementwise.convert),
        nn.EmbedOp: rows.embed,
        nn.MatmulOp: matmul.matmul,
        nn.RmsNormOp: rows.rms_norm,
        nn.RopeAnglesOp: rope.rope_angles,
        nn.RopeOp: rope.rope,
        nn.RouteOp: experts.route,
        nn.SortByExpertOp: experts.sort_by_expert,
        nn.TakeRowsOp: rows.take_rows,
        nn.ConcatOp: rows.concat,
        nn.TakeColumnsOp: rows.take_columns,
        nn.LayerNormOp: rows.layer_norm,
        nn.SlidingWriteOp: kv_writes.sliding_write,
        nn.PoolOp: compressor.pool,
        nn.IndexerScoresOp: indexer.indexer_scores,
        nn.TopKIndicesOp: indexer.top_k_indices,
        nn.BlockScoresOp: indexer.block_scores,
        nn.TopKBlocksOp: indexer.top_k_blocks,
        nn.SparseAttentionOp: attention.attention,
        nn.CausalConvOp: recurrent.causal_conv,
        nn.DeltaRuleOp: delta_rule.delta_rule,
        nn.DeltaChunksOp: delta_chunks.delta_chunks,
        nn.DeltaScanOp: delta_chunks.delta_scan,
        nn.RepeatOp: streams.repeat,
        nn.StreamLogitsOp: streams.stream_logits,
        nn.JoinStreamsOp: streams.join_streams,
        nn.SinkhornOp: streams.sinkhorn,
        nn.MixStreamsOp: streams.mix_streams,
        nn.HashNgramsOp: engram.hash_ngrams,
        nn.LookUpOp: engram.look_up,
        nn.EngramGateOp: engram.engram_gate,
        nn.BlockMaximaOp: candidates.block_maxima,
        nn.BestBlocksOp: candidates.best_blocks,
        nn.BestValuesOp: candidates.best_values,
        exec.FetchRowsOp: engram.fetch_rows,
        exec.PackOp: pack.pack,
        exec.RepackOp: repack.repack,
        exec.FetchOp: experts.fetch,
    }
)
"""Each takes the `Kernel`, the op, and a `Ref` for each of the op's operands and results, by name."""

BLOCKS = Registry[type[Op], Callable[..., Value]](
    {
        nn.AddOp: elementwise.add,
        nn.ConvertOp: elementwise.convert,
        nn.MapOp: elementwise.map_elements,
        nn.MatmulOp: matmul.product,
        nn.RopeOp: rope.rotated_block,
        nn.RouteOp: experts.chosen_expert,
    }
)
"""For fusion. Each takes the `Kernel`, the op, the indices of a block and the operands, and gives that block."""

ROWS: dict[type[Op], Callable[..., Iterator[tuple[Columns, Value]]]] = {
    nn.RmsNormOp: rows.normalised_row,
    nn.RopeOp: rope.rotated_row,
}
"""Producers that make a whole row. Each takes its indices and a width, and gives its blocks as `Ref.row` does."""

CONSUMERS: dict[type[Op], Callable[..., None]] = {
    nn.CombineOp: experts.combine_block,
    nn.MixStreamsOp: streams.mix_block,
}
"""Those that are not elementwise. Each takes the indices of an operand's block, and stores what follows from it."""
