"""What the passes on `nn` programs share."""

from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from vyrec.dialects import nn
from vyrec.dialects.locations import inherit
from vyrec.dialects.syntax import Op
from vyrec.dialects.traversal import children
from vyrec.formats.catalogue import F32


@dataclass
class Inheriting(RewritePattern):
    """Gives the ops that a pattern inserts the line and the layer of the one that it matched."""

    pattern: RewritePattern

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        inserted: list[Operation] = []
        rewriter.operation_insertion_handler.append(inserted.append)
        self.pattern.match_and_rewrite(op, rewriter)
        rewriter.operation_insertion_handler.pop()
        for new in inserted:
            inherit(new, op)


def rewrite_graphs(module: ModuleOp, pattern: RewritePattern) -> None:
    """Apply the pattern to each op of each `nn.program` once, in order. The `nn` ops inside kernels are left alone."""
    for program in children(module, nn.ProgramOp):
        PatternRewriteWalker(Inheriting(pattern), apply_recursively=False).rewrite_region(program.body)


def emit(rewriter: PatternRewriter, kind: type[Op], result: nn.Tensor, /, **named: Any) -> SSAValue:
    """Insert an op before the matched one."""
    return rewriter.insert(kind.of(result, **named)).results[0]


def can_vanish(value: SSAValue) -> bool:
    """Whether fusing a value's producer with its reader neither repeats work nor drops a rounding."""
    return value.has_one_use() and nn.format_of(value) is F32
