"""Apply MLA's up-projections to the query and to the result, so that no cached row is ever expanded.

`query · (key_upᵀ latent)` is `(key_up query) · latent`, and `value_up` moves out of the weighted sum. What remains
is plain attention whose heads all share one key head, with the latents as both keys and values.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.passes.patterns import emit, rewrite_graphs


class AbsorbProjections(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.LatentAttentionOp, rewriter: PatternRewriter) -> None:
        in_latent_space = nn.Tensor.of([*nn.shape_of(op.query)[:2], nn.shape_of(op.latents)[-1]])
        query = emit(rewriter, nn.MatmulOp, in_latent_space, x=op.query, weight=op.key_up)
        shared = {
            name: getattr(op, name) for name in ("rope_query", "rope_keys", "positions", "tables", "pages", "scale")
        }
        kind: type[nn.NnOp]
        if op.chosen is None:
            kind, rows = nn.AttentionOp, {"keys": op.latents, "values": op.latents}
        else:
            kind, rows = nn.SparseAttentionOp, {"rows": op.latents, "chosen": op.chosen}
        attended = emit(rewriter, kind, in_latent_space, query=query, **rows, **shared)
        rewriter.replace(op, nn.MatmulOp.of(op.result.type, x=attended, weight=op.value_up))


@dataclass(frozen=True)
class AbsorbMla(ModulePass):
    name = "absorb-mla"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, AbsorbProjections())
