"""Fold a residual add into the matmul or the combine that feeds it, saving a dispatch."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.passes.patterns import can_vanish, rewrite_graphs


class FoldAdd(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.AddOp, rewriter: PatternRewriter) -> None:
        branch = op.branch.owner
        if isinstance(branch, nn.MatmulOp | nn.CombineOp) and branch.residual is None and can_vanish(op.branch):
            scale = op.scale.data * branch.scale.data
            rewriter.replace(op, branch.but(op.result.type, residual=op.residual, scale=scale))
            rewriter.erase(branch)


@dataclass(frozen=True)
class FuseResidual(ModulePass):
    name = "fuse-residual"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, FoldAdd())
