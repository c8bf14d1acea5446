"""Give matrices the format that `vyrec.weights` names. Their loaders then convert them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyrec.dialects import nn
from vyrec.dialects.module import setting
from vyrec.errors import ConfigError
from vyrec.formats.catalogue import WEIGHT_FORMATS
from vyrec.formats.encoding import Format
from vyrec.kernels.pack import QUANTISERS
from vyrec.passes.patterns import rewrite_graphs

CONVERSIONS = {name: format for name, format in WEIGHT_FORMATS.items() if not format.is_quantised or name in QUANTISERS}


def must_keep_format(weight: SSAValue) -> bool:
    """Indices are exact, a rounded router would choose other experts, and a view has the format of what it views."""
    return nn.format_of(weight).is_integer or any(
        (isinstance(reader, nn.MoeOp) and reader.router is weight)
        or (isinstance(reader, nn.MatmulOp) and reader.precise.data)
        or isinstance(reader, nn.ViewOp)
        for reader in (use.operation for use in weight.uses)
    )


@dataclass
class ConvertMatrix(RewritePattern):
    format: Format

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.WeightOp, rewriter: PatternRewriter) -> None:
        tensor = nn.tensor_of(op.result)
        if len(tensor.shape) > 1 and tensor.shape[-1] % self.format.weights == 0 and not must_keep_format(op.result):
            rewriter.replace_value_with_new_type(op.result, tensor.stored_as(self.format))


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
