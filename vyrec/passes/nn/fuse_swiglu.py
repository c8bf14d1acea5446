"""Compute the gate, the up product and SwiGLU in one matmul, so that neither product goes through memory."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.passes.patterns import can_vanish, rewrite_graphs


def is_bare_product(op: nn.MatmulOp) -> bool:
    return op.gate is None and op.residual is None and op.scale.data == 1 and can_vanish(op.result)


def reading(op: nn.MatmulOp) -> tuple[object, ...]:
    """How a matmul reads `x`. The weight's format counts, because it decides how `x` will be rounded."""
    return op.x, op.order, op.runs, op.precise, nn.format_of(op.weight)


class FoldGate(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.SwigluOp, rewriter: PatternRewriter) -> None:
        gate, up = op.gate.owner, op.up.owner
        if not isinstance(gate, nn.MatmulOp) or not isinstance(up, nn.MatmulOp):
            return
        if is_bare_product(gate) and is_bare_product(up) and reading(gate) == reading(up):
            rewriter.replace(op, up.but(op.result.type, gate=gate.weight, gate_bias=gate.bias, limit=op.limit))
            rewriter.erase(gate)
            rewriter.erase(up)


@dataclass(frozen=True)
class FuseSwiglu(ModulePass):
    name = "fuse-swiglu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, FoldGate())
