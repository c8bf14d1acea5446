"""The program that loads a computed weight: it unpacks the inputs, runs an `exec.loader` on a tile, and packs that."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, Layout, layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.syntax import Items
from vyrec.formats.catalogue import F32
from vyrec.formats.scaled import SCALE_FORMATS
from vyrec.passes.exec.form_kernels import ProgramFormer
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.loader_tiling import ROWS, Leaf, TiledLoader
from vyrec.passes.exec.repacking import grouping_of, part_buffers
from vyrec.passes.nn.choose_layouts import ChooseLayouts
from vyrec.passes.nn.decompose import Decompose

PIECE_VALUES = 1 << 21
"""About this many are computed by a call, in a few float32 buffers."""

Pack = Callable[..., list[Operation]]
"""Gives the dispatch of an `exec.pack` from its operands and settings, and a barrier."""


class Computation(NamedTuple):
    program: exec.ProgramOp
    parts: list[tuple[int, str]]
    """For each stored matrix that it takes, which input that is, and what part of it."""
    piece_rows: int


def rounds(weight: nn.WeightOp) -> bool:
    """Whether its format changes the stored values."""
    format = nn.format_of(weight.result)
    if weight.scales:
        return format not in weight.lossless_formats(nn.shape_of(weight.result))
    is_kept = format is weight.stored.format and not (format.is_quantised and weight.transposed.data)
    return not (is_kept or format is F32 or format.is_integer)


def piece_rows_for(tiled: nn.ProgramOp, packed: Layout) -> int:
    """A piece is as large as any value that each call computes whole, so that repeating those costs little."""
    shapes = (nn.shape_of(result) for op in tiled.body.block.ops for result in op.results)
    values = max([PIECE_VALUES, *(math.prod(shape) for shape in shapes if shape[0] != ROWS)])
    (rows, width), unit = (1, *packed.shape)[-2:], packed.panels.rows if packed.panels else 1
    return math.ceil(min(rows, values / width) / unit) * unit


class ComputationFormer:
    def __init__(self, module: ModuleOp, library: KernelLibrary, pack: Pack) -> None:
        self.module, self.library, self.pack = module, library, pack

    def form(
        self, name: str, loader: exec.LoaderOp, inputs: list[nn.WeightOp], packed: Layout, stochastic: bool
    ) -> Computation:
        tiled = TiledLoader(loader, inputs)
        alone = ModuleOp([tiled.program], dict(self.module.attributes))
        for pass_ in (Decompose(), ChooseLayouts()):
            pass_.apply(Context(), alone)
        piece_rows = piece_rows_for(tiled.program, packed)
        program = ProgramFormer(tiled.program, self.library).form()
        body, parts = program.body.block, list[tuple[int, str]]()
        *_, tile = body.args
        for stand_in in [op for op in body.ops if isinstance(op, exec.WeightOp)]:
            leaf = tiled.leaves[int(stand_in.source.data)]
            self.unpack(body, stand_in, leaf, inputs[leaf.input], len(parts))
            parts.append((leaf.input, leaf.part))
        Rewriter.insert_op(scratch := exec.AllocOp.of(tile.type), InsertPoint.at_start(body))
        tile.replace_all_uses_with(scratch.result)
        body.erase_arg(tile)
        type = Buffer.of(nn.Tensor.of(layout_of(scratch.result).shape, packed.format), panels=packed.panels or ())
        body.add_ops(self.pack(scratch.result, self.argument(body, "packed", type), stochastic=stochastic))
        named = [size for argument in body.args for size in layout_of(argument).shape if isinstance(size, str)]
        program.sym_name, program.outputs = StringAttr(name), Items(("packed",))
        program.inputs = Items(("matrix", "row_numbers", *self.names(inputs, parts)))
        program.bounds = Items(tuple((dict.fromkeys(named, UNBOUNDED) | {ROWS: piece_rows}).items()))
        return Computation(program, parts, piece_rows)

    @staticmethod
    def names(inputs: list[nn.WeightOp], parts: list[tuple[int, str]]) -> list[str]:
        def roles(weight: nn.WeightOp) -> list[str]:
            grouping = grouping_of(weight)
            return list(grouping.parts) if grouping else ["stored", "scales"] if weight.scales else ["stored"]

        return [f"{role}_{number}" for number, (input, _) in enumerate(parts) for role in roles(inputs[input])]

    @staticmethod
    def argument(body: Block, name: str, type: Buffer) -> SSAValue:
        argument = body.insert_arg(type, len(body.args))
        argument.name_hint = name
        return argument

    def unpack(self, body: Block, stand_in: exec.WeightOp, leaf: Leaf, weight: nn.WeightOp, number: int) -> None:
        """Replace it with a scratch buffer, which is filled from new arguments."""
        layout, format, scales = layout_of(stand_in.result), weight.stored.format, weight.scales
        transposed = weight.transposed.data and leaf.part == "matrix"
        rows, width = layout.shape[:: -1 if transposed else 1]
        if grouping := grouping_of(weight):
            buffers = part_buffers(grouping, f"_{number}")
        else:
            stored = nn.Tensor.of([f"stored_rows_{number}" if scales else rows, width], format)
            buffers = {f"stored_{number}": Buffer.of(stored)}
            if scales:
                shape = [f"scale_rows_{number}", scales.shape(weight.stored.shape)[-1]]
                buffers[f"scales_{number}"] = Buffer.of(nn.Tensor.of(shape, SCALE_FORMATS[scales.format]))
        sources, ops = [self.argument(body, *named) for named in buffers.items()], list[Operation]()
        settings = {"transposed": transposed, "block": scales.block if scales else (), "grouping": grouping}
        if rounds(weight):
            rounded = exec.AllocOp.of(Buffer.of(nn.Tensor.of(layout.shape, nn.format_of(weight.result))))
            ops += [rounded, *self.pack(sources[0], rounded.result, *sources[1:], **settings)]
            sources, settings = [rounded.result], {}
        ops.append(values := exec.AllocOp.of(stand_in.result.type))
        if sources[1:] or settings.get("transposed") or layout.panels or format.is_integer:
            ops += self.pack(sources[0], values.result, *sources[1:], **settings)
        elif sources[0].type == values.result.type:
            return Rewriter.replace_op(stand_in, [], sources)
        else:  # Its vectors lie along the rows, which makes it faster than packing.
            ops += [
                self.library.dispatch(nn.ConvertOp, {}, {"x": sources[0]}, [values.result]),
                exec.BarrierOp.of(None),
            ]
        Rewriter.replace_op(stand_in, ops, [values.result])
