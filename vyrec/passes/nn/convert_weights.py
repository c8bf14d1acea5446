"""Give matrices the format that `vyrec.weights` names. Their loaders then convert them.

As in llama.cpp's files, the head keeps more than four bits, and so does an embedding that serves as the head.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.dialects.module import setting
from vyrec.errors import ConfigError
from vyrec.formats.catalogue import Q8_0
from vyrec.formats.encoding import Format
from vyrec.passes.nn.weight_formats import CONVERSIONS, must_keep_format
from vyrec.passes.patterns import rewrite_graphs


def is_head(weight: SSAValue) -> bool:
    return any(isinstance(use.operation, nn.LmHeadOp) and use.operation.weight is weight for use in weight.uses)


def is_narrower(format: Format, other: Format) -> bool:
    return format.size / format.weights < other.size / other.weights


@dataclass
class ConvertMatrix(RewritePattern):
    format: Format

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.WeightOp, rewriter: PatternRewriter) -> None:
        tensor, format = nn.tensor_of(op.result), self.format
        if is_head(op.result) and is_narrower(format, Q8_0):
            # No later layer evens out the head's errors. But widening what is already rounded would gain nothing.
            format = tensor.format if is_narrower(tensor.format, Q8_0) else Q8_0
        if len(tensor.shape) > 1 and tensor.shape[-1] % format.weights == 0 and not must_keep_format(op.result):
            rewriter.replace_value_with_new_type(op.result, tensor.stored_as(format))


@dataclass(frozen=True)
class ConvertWeights(ModulePass):
    name = "convert-weights"
    changes_results = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (wanted := setting(op, "weights")):
            return
        if wanted not in CONVERSIONS:
            raise ConfigError(f"weights cannot be converted to '{wanted}'. Use one of {', '.join(CONVERSIONS)}.")
        rewrite_graphs(op, ConvertMatrix(CONVERSIONS[wanted]))
