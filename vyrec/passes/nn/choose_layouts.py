"""Ask for matrices in panels, where one vector load serves many outputs and no horizontal sum is needed."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.dialects.syntax import Items
from vyrec.dialects.traversal import descendants
from vyrec.formats.catalogue import BF16
from vyrec.formats.encoding import Format
from vyrec.passes.backend import schedules_of


def has_narrow_scales(format: Format) -> bool:
    """Whether some scales are less than whole bytes, in pieces that never straddle two."""
    narrow = [format.fields[name] for name in format.scale_fields if format.fields[name].width % 8]
    return bool(narrow) and all(8 % piece.width == 0 for field in narrow for piece in field.pieces)


@dataclass(frozen=True)
class ChooseLayouts(ModulePass):
    name = "choose-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        schedules = schedules_of(op)
        for matmul in descendants(op, nn.ProductOp):
            for matrix in matmul.matrices():
                weight, format = matrix.owner, nn.format_of(matrix)
                if not isinstance(weight, nn.WeightOp) or weight.panels.data or weight.place.data == "mapped":
                    continue
                if any(isinstance(use.operation, nn.ViewOp) for use in matrix.uses):
                    continue  # Strides cannot describe a part of a panel.
                in_words = format.is_quantised or format is nn.format_of(matmul.x) is BF16
                unit = 4 if in_words else format.size
                grain = 1 if has_narrow_scales(format) else 8
                weight.panels = Items(schedules.panels(matrix, unit, grain).shown)
