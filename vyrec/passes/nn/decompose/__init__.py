"""Spell each layer in primitives. Later passes fuse them again, by rules that know nothing of layers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from vyrec.dialects import nn
from vyrec.dialects.module import is_exact, kv_cache_of, setting
from vyrec.formats.catalogue import F16, F32
from vyrec.passes.nn.decompose.caches import CacheFormats
from vyrec.passes.nn.decompose.latent import mla, nope_mla, pooled_indexer
from vyrec.passes.nn.decompose.layers import experts, gqa, lm_head, mlp, moe, rotary_attention
from vyrec.passes.nn.decompose.primitives import Primitives
from vyrec.passes.nn.decompose.sparse import compressor, gated_pool, indexer, ngram_rows, window_attention, window_rows
from vyrec.passes.patterns import rewrite_graphs

DECOMPOSITIONS: dict[type[Operation], Callable[[Primitives, Any], SSAValue | tuple[SSAValue, ...]]] = {
    nn.GqaOp: gqa,
    nn.RotaryAttentionOp: rotary_attention,
    nn.MlaOp: mla,
    nn.NopeMlaOp: nope_mla,
    nn.PooledIndexerOp: pooled_indexer,
    nn.CompressorOp: compressor,
    nn.GatedPoolOp: gated_pool,
    nn.IndexerOp: indexer,
    nn.WindowAttentionOp: window_attention,
    nn.WindowRowsOp: window_rows,
    nn.NgramRowsOp: ngram_rows,
    nn.MlpOp: mlp,
    nn.MoeOp: moe,
    nn.ExpertsOp: lambda p, op: experts(p, op, op.experts),
    nn.LmHeadOp: lm_head,
}


@dataclass
class DecomposeLayer(RewritePattern):
    cache_formats: CacheFormats
    context: int = 0
    kv_caches: dict[Hashable, tuple[SSAValue, SSAValue]] = field(default_factory=dict)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if decomposition := DECOMPOSITIONS.get(type(op)):
            made = decomposition(Primitives(rewriter, self.cache_formats, self.kv_caches, self.context), op)
            result, *others = made if isinstance(made, tuple) else (made,)
            if result.type != op.results[0].type:
                result = rewriter.replace_value_with_new_type(result, op.results[0].type)
            rewriter.replace(op, [], [result, *others])


@dataclass(frozen=True)
class Decompose(ModulePass):
    name = "decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        context, formats = setting(op, "context"), CacheFormats(F32 if is_exact(op) else F16, kv_cache_of(op))
        rewrite_graphs(op, DecomposeLayer(formats, int(context) if context.isdecimal() else 0))
