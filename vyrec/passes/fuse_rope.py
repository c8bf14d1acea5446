"""Rotate keys on their way into the cache, saving a dispatch."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.passes.patterns import can_vanish, rewrite_graphs


class FoldRope(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.CacheWriteOp, rewriter: PatternRewriter) -> None:
        rope = op.x.owner
        if isinstance(rope, nn.RopeOp) and op.angles is None and can_vanish(op.x):
            rewriter.replace(op, op.but(x=rope.x, angles=rope.angles, pairs=rope.pairs))
            rewriter.erase(rope)


@dataclass(frozen=True)
class FuseRope(ModulePass):
    name = "fuse-rope"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, FoldRope())
