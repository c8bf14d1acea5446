"""Soft-cap the logits, as Gemma 2 does: `cap * tanh(logit / cap)`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

import vyrec
from vyrec.dialects import nn
from vyrec.dialects.functions import tanh
from vyrec.passes.patterns import rewrite_graphs


@dataclass
class CapHead(RewritePattern):
    cap: float

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.LmHeadOp, rewriter: PatternRewriter) -> None:
        head = op.but()
        # An nn.map needs no kernel or reference of its own, and fuses into the op that makes its input.
        capped = nn.MapOp.applying(lambda logit: tanh(logit / self.cap) * self.cap, op.result.type, head.result)
        rewriter.replace(op, [head, capped])


@vyrec.register_pass(level="nn", changes_results=True)
@dataclass(frozen=True)
class SoftCap(ModulePass):
    """Keep every logit between `-cap` and `cap`."""

    name = "soft-cap"
    cap: float = 30.0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.cap > 0:
            raise vyrec.ConfigError(f"cap is {self.cap}. Give a positive number.")
        rewrite_graphs(op, CapHead(self.cap))
