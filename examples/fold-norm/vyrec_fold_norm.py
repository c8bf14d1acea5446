"""Fold each norm's weight into the matrices that read the norm, since `W (g * x)` is `(W * g) x`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

import vyrec
from vyrec.dialects import nn
from vyrec.passes.patterns import rewrite_graphs

MATRICES = {
    nn.GqaOp: ("query", "key", "value"),
    nn.MlpOp: ("gate", "up"),
    nn.MoeOp: ("router", "gate", "up"),
    nn.LmHeadOp: ("weight",),
    nn.MatmulOp: ("weight",),
}
"""The operands by which each kind of op multiplies its `x`."""


class FoldNormWeight(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.RmsNormOp, rewriter: PatternRewriter) -> None:
        uses = list(op.result.uses)
        if op.gain is None or not all(type(use.operation) in MATRICES and use.index == 0 for use in uses):
            return
        readers = [use.operation for use in uses]
        if any(isinstance(reader, nn.MoeOp) and reader.router_input for reader in readers):
            return  # Its router does not read this norm.
        matrices = [getattr(reader, name) for reader in readers for name in MATRICES[type(reader)]]
        if not all(isinstance(x.owner, nn.WeightOp) for x in (op.gain, *matrices)):
            return  # The product would be computed again in every forward pass.
        for reader in readers:
            folded = {}
            for name in MATRICES[type(reader)]:
                matrix = getattr(reader, name)
                product = nn.MapOp.applying(lambda w, g: w * g, nn.Tensor.of(nn.shape_of(matrix)), matrix, op.gain)
                folded[name] = rewriter.insert(product, InsertPoint.before(reader)).result
            rewriter.replace(reader, reader.but(**folded))
        rewriter.replace(op, op.but(gain=None))


# The pass only writes the products. They read nothing but weights, so vyrec moves them into the weights' loaders.
# There they are rounded to the matrices' formats, which changes results.
@vyrec.register_pass(level="nn", changes_results=True)
@dataclass(frozen=True)
class FoldNorm(ModulePass):
    """Fold the weight of each RMSNorm into the matrices that follow it."""

    name = "fold-norm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, FoldNormWeight())
