"""Route each token to fewer experts, so that decoding reads fewer weights."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

import vyrec
from vyrec.dialects import nn
from vyrec.passes.patterns import rewrite_graphs


@dataclass
class LowerTopK(RewritePattern):
    top_k: int | None

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.MoeOp, rewriter: PatternRewriter) -> None:
        top_k = self.top_k or (op.top_k.data + 1) // 2
        if top_k < op.top_k.data:
            rewriter.replace(op, op.but(top_k=top_k))


# At the nn level a whole MoE is one op, and no shape depends on top_k yet.
@vyrec.register_pass(level="nn", changes_results=True)
@dataclass(frozen=True)
class FewerExperts(ModulePass):
    """Route each token to at most `top_k` experts. By default, to half as many as the model does."""

    name = "fewer-experts"
    top_k: int | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None and (isinstance(self.top_k, bool) or self.top_k < 1):
            raise vyrec.ConfigError(f"top_k is {self.top_k}, but a token needs 1 or more experts")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, LowerTopK(self.top_k))
