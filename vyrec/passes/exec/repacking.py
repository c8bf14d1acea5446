"""The kernel that loads a matrix of an INT4, INT8 or NVFP4 checkpoint, and the buffers that it takes."""

from collections.abc import Sequence

from xdsl.ir import Attribute, Block

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.module import Names
from vyrec.formats.packings import Grouping, PackedScales


def grouping_of(weight: nn.WeightLike) -> Grouping | None:
    return scales.grouping(weight.stored.format) if isinstance(scales := weight.scales, PackedScales) else None


def part_buffers(grouping: Grouping, suffix: str = "") -> dict[str, Buffer]:
    """By name. Their sizes are named as `Piece.sizes` gives them."""
    return {
        role + suffix: Buffer.of(nn.Tensor.of([f"{role}_rows{suffix}", f"{role}_columns{suffix}"], part.format))
        for role, part in grouping.parts.items()
    }


def repack_kernel(grouping: Grouping, transposed: bool, types: Sequence[Attribute], names: Names) -> exec.KernelOp:
    """`types` are those of the parts, and then of the packed matrix."""
    body = Block(arg_types=types)
    operands = dict(zip([*grouping.parts, "packed"], body.args, strict=True))
    for name, argument in operands.items():
        argument.name_hint = name
    settings = {"packing": grouping.packing, "format": grouping.quants.name, "group": grouping.group}
    body.add_op(exec.RepackOp.of(None, **operands, **settings, g_idx=grouping.g_idx, transposed=transposed))
    name = f"repack_{grouping}_to_{layout_of(body.args[-1]).format}" + "_transposed" * transposed
    return exec.KernelOp.of(None, sym_name=names.fresh(name), body=body)
