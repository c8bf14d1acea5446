"""Rotate keys on their way into the cache, and attention's results on their way out, saving a dispatch."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.passes.patterns import can_vanish, rewrite_graphs


class FoldIntoWrite(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.WritesCacheOp, rewriter: PatternRewriter) -> None:
        rope, is_plain = op.x.owner, op.named_operands()["angles"] is None and op.eps is None
        if isinstance(rope, nn.RopeOp) and not rope.back.data and is_plain and can_vanish(op.x):
            settings = {"pairs": rope.pairs, "eps": rope.eps, "leading": rope.leading}
            rewriter.replace(op, op.but(**rope.named_operands(), **settings))
            rewriter.erase(rope)


class FoldIntoAttention(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.RopeOp, rewriter: PatternRewriter) -> None:
        attention = op.x.owner
        if not (isinstance(attention, nn.SparseAttentionOp) and attention.angles is None and can_vanish(op.x)):
            return
        in_even_pairs = op.pairs.data == "adjacent" and nn.shape_of(op.x)[-1] % 2 == 0
        # Only neighbours: between others a cache may be written.
        if op.back.data and op.eps is None and not op.leading.data and in_even_pairs and op.prev_op is attention:
            rewriter.replace(op, attention.but(op.result.type, angles=op.angles))
            rewriter.erase(attention)


@dataclass(frozen=True)
class FuseRope(ModulePass):
    name = "fuse-rope"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, FoldIntoWrite())
        rewrite_graphs(op, FoldIntoAttention())
