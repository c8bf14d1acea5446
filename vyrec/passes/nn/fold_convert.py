"""Give an op the result type of the `nn.convert` after it, which saves a dispatch and a trip through memory."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from vyrec.dialects import nn
from vyrec.formats.catalogue import F32, WIDEST_GROUP
from vyrec.formats.encoding import Format
from vyrec.passes.patterns import rewrite_graphs


def can_store(producer: nn.NnOp, format: Format) -> bool:
    if not producer.can_store(format) or nn.format_of(producer.result) is not F32:
        return False
    return not format.is_quantised or nn.shape_of(producer.result)[-1] % WIDEST_GROUP == 0


class StoreRounded(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ConvertOp, rewriter: PatternRewriter) -> None:
        reshape = op.x.owner if isinstance(op.x.owner, nn.ReshapeOp) else None
        value, format = op.x if reshape is None else reshape.x, nn.format_of(op.result)
        producer = value.owner
        if not isinstance(producer, nn.NnOp) or not can_store(producer, format):
            return
        # A second norm costs what the convert would, and need not wait for the first.
        if not (op.x.has_one_use() and value.has_one_use() or isinstance(producer, nn.RmsNormOp)):
            return
        # It stays where the producer is, since a cache that it reads may be written before the convert.
        fused = rewriter.insert(producer.but(nn.tensor_of(value).stored_as(format)), InsertPoint.before(producer))
        if reshape is None:
            rewriter.replace(op, [], [fused.result])
        else:
            rewriter.replace(op, reshape.but(op.result.type, x=fused.result))
        for old in (reshape, producer):
            if old is not None and not old.result.uses:
                rewriter.erase(old)


@dataclass(frozen=True)
class FoldConvert(ModulePass):
    name = "fold-convert"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, StoreRounded())
