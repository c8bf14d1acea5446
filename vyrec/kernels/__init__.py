"""The algorithm of each primitive op, written once against blocks. None names a target or a tile size."""

from collections.abc import Callable

from vyrec.dialects import exec, nn
from vyrec.dialects.syntax import Op
from vyrec.kernels import (
    attention,
    compressor,
    elementwise,
    experts,
    indexer,
    matmul,
    pack,
    rope,
    rows,
    sparse_attention,
    streams,
)
from vyrec.kernels.elementwise import on_every_block
from vyrec.registry import Registry

KERNELS = Registry[type[Op], Callable[..., None]](
    {
        nn.AddOp: on_every_block(elementwise.add),
        nn.MapOp: on_every_block(elementwise.map_elements),
        nn.AttentionOp: attention.attention,
        nn.AttentionPartsOp: attention.attention,
        nn.JoinPartsOp: attention.join_parts,
        nn.CacheWriteOp: rope.cache_write,
        nn.CombineOp: experts.combine,
        nn.ConvertOp: on_every_block(elementwise.convert),
        nn.EmbedOp: rows.embed,
        nn.MatmulOp: matmul.matmul,
        nn.RmsNormOp: rows.rms_norm,
        nn.RopeAnglesOp: rope.rope_angles,
        nn.RopeOp: rope.rope,
        nn.RouteOp: experts.route,
        nn.SortByExpertOp: experts.sort_by_expert,
        nn.SwigluOp: rows.swiglu,
        nn.TakeRowsOp: rows.take_rows,
        nn.LayerNormOp: rows.layer_norm,
        nn.TrailWriteOp: rope.trail_write,
        nn.PoolOp: compressor.pool,
        nn.RankOp: indexer.rank,
        nn.ChooseRowsOp: indexer.choose_rows,
        nn.SparseAttentionOp: sparse_attention.sparse_attention,
        nn.RepeatOp: streams.repeat,
        nn.StreamLogitsOp: streams.stream_logits,
        nn.JoinStreamsOp: streams.join_streams,
        nn.SinkhornOp: streams.sinkhorn,
        nn.MixStreamsOp: streams.mix_streams,
        exec.PackOp: pack.pack,
        exec.FetchOp: experts.fetch,
    }
)
"""Each takes the `Kernel`, the op, and a `Ref` for each of the op's operands and results, by name."""
