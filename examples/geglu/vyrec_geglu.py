"""A new elementwise op, which runs as the epilogue of a matmul, and a pass that makes dense MLPs use it."""

from dataclasses import dataclass

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, traits_def
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern, op_type_rewrite_pattern

import vyrec
from vyrec.dialects import nn
from vyrec.dialects.functions import tanh
from vyrec.passes.patterns import emit, rewrite_graphs


def geglu(gate, up, tanh=np.tanh):
    return 0.5 * gate * (1.0 + tanh(0.7978845608028654 * (gate + 0.044715 * gate * gate * gate))) * up


# `block` gives the result at the indices `at`, so it can run wherever a block of an operand is made.
@vyrec.register_op(block=lambda k, op, at, gate, up: geglu(gate[at], up[at], tanh), meaning=geglu)
@irdl_op_definition
class GegluOp(nn.NnOp):
    name = "example.geglu"
    gate = operand_def(nn.Tensor)
    up = operand_def(nn.Tensor)
    traits = traits_def(nn.StoresAnyFormat())  # The epilogue may also round its result for the next matmul.

    def verify_(self) -> None:
        for name in ("up", "result"):
            self.sizes(name, *nn.shape_of(self.gate))


class SpellMlp(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.MlpOp, rewriter) -> None:
        if op.gate_bias or op.up_bias or op.down_bias or op.limit:
            raise vyrec.ConfigError("geglu takes only MLPs without a bias or a clamp")
        wide = nn.Tensor.of([nn.shape_of(op.x)[0], nn.shape_of(op.up)[0]])
        gate, up = (emit(rewriter, nn.MatmulOp, wide, x=op.x, weight=weight) for weight in (op.gate, op.up))
        gated = emit(rewriter, GegluOp, wide, gate=gate, up=up)
        rewriter.replace(op, nn.MatmulOp.of(op.result.type, gated, op.down))


@vyrec.register_pass(level="nn", changes_results=True)
@dataclass(frozen=True)
class Geglu(ModulePass):
    """Gate each dense MLP with GELU in place of SiLU."""

    name = "geglu"

    def apply(self, ctx, op) -> None:
        rewrite_graphs(op, SpellMlp())
