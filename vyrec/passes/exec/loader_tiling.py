"""Rewrites an `exec.loader` to compute only some rows of one matrix, so that loading takes bounded memory.

Each value is asked for the tile that its reader needs, and asks its operands in turn. An op that cannot say which
parts of its operands that takes is computed whole, and the tile is picked from its result.
"""

import math
from functools import cache
from typing import Any, NamedTuple

from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects import exec, nn
from vyrec.dialects.graph import Graph
from vyrec.dialects.syntax import Op
from vyrec.errors import CompileError
from vyrec.formats.catalogue import F32, U32

ROWS = "rows"
"""The named size that counts the rows of a call."""


class Tile(NamedTuple):
    """The axes of a value along which a call needs only a part."""

    matrix: int | None = None
    """It counts the matrices of the stack, and the tile lacks it."""
    rows: int | None = None
    folded: bool = False
    """Whether the matrices instead lie one after another along axis 0, which the tile then keeps."""

    def moved(self, axes: dict[int, int]) -> "Tile":
        """The tile of an operand, given which of its axes each of the result's runs along."""
        matrix, rows = (None if axis is None else axes.get(axis) for axis in (self.matrix, self.rows))
        return Tile(matrix, rows, self.folded and matrix is not None)

    def kept(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis != self.matrix or self.folded]

    def is_usable(self, rank: int) -> bool:
        """Only a first axis can be folded, or have a named size."""
        return not (self.folded and self.matrix) and self.rows in (None, *self.kept(rank)[:1])


WHOLE = Tile()


class Leaf(NamedTuple):
    """A part of an input, and the weight that stands for it in the tiled program."""

    input: int
    part: str
    stand_in: nn.WeightOp


def operand_axes(op: Operation, tile: Tile) -> list[dict[int, int]] | None:
    """For each operand, the axis that each of the result's runs along. None if the op cannot be tiled so."""
    shape, shapes = nn.shape_of(op.results[0]), [nn.shape_of(x) for x in op.operands]
    cut = {tile.matrix, tile.rows} - {None}
    if isinstance(op, nn.MapOp | nn.AddOp | nn.ConvertOp):
        return [{len(shape) - n: len(x) - n for n in range(1, len(x) + 1) if x[-n] == shape[-n]} for x in shapes]
    if isinstance(op, nn.TransposeOp):
        return [dict(enumerate(op.axes.data))]
    if len(shape) - 1 in cut:
        return None
    if isinstance(op, nn.SliceOp):
        return [{axis: axis for axis in range(len(shape))}]
    if isinstance(op, nn.MatmulOp) and len(shapes) == 2:
        return [{0: 0, 1: 1}, {1: 0}] if len(shape) == 3 else [{0: 0}, {}]
    if isinstance(op, nn.NnOp) and cut <= {0}:
        stated = op.accesses()
        same = [isinstance(stated.get(name), nn.SameRow) for name, x in op.named_operands().items() if x is not None]
        return [{0: 0} if each else {} for each in same] if any(same) else None
    return None


class TiledLoader:
    """The program takes the number of a matrix and those of some of its rows, and gives these rows as `tile`."""

    def __init__(self, loader: exec.LoaderOp, inputs: list[nn.WeightOp]) -> None:
        shape = nn.shape_of(result := loader.value)
        self.inputs, self.leaves, self.graph = inputs, list[Leaf](), Graph(loader.sym_name.data, {})
        self.matrices = math.prod(shape[:-2])
        self.matrix = self.graph.input("matrix", nn.Tensor.of([1], U32))
        self.row_numbers = self.graph.input("row_numbers", nn.Tensor.of([ROWS], U32))
        self.tile = cache(self._tile)
        if len(shape) == 1:
            rows = self.reshaped(self.tile(result, WHOLE), 1, *shape)
        else:
            rows = self.tile(result, Tile(0, 1) if len(shape) == 3 else Tile(rows=0))
        self.program = self.graph.finish(tile=rows)

    def _tile(self, value: SSAValue, tile: Tile) -> SSAValue:
        if tile.rows != len(nn.shape_of(value)) - 1:  # Kernels need rows of a fixed width.
            direct = self.read(value, tile) if isinstance(value, BlockArgument) else self.computed(value, tile)
            if direct is not None:
                return direct
        if tile.rows is not None:
            return self.picked(self.tile(value, tile._replace(rows=None)), 0, self.row_numbers)
        assert tile.matrix is not None
        whole = self.tile(value, WHOLE)
        if tile.folded:
            whole = self.reshaped(whole, self.matrices, math.prod(nn.shape_of(whole)) // self.matrices)
        return self.reshaped(self.picked(whole, tile.matrix, self.matrix), *self.shape_of(value, tile))

    def shape_of(self, value: SSAValue, tile: Tile) -> list[Any]:
        shape = list(nn.shape_of(value))
        if tile.folded:
            shape[0] //= self.matrices
        return [ROWS if axis == tile.rows else shape[axis] for axis in tile.kept(len(shape))] or [1]

    def read(self, argument: BlockArgument, tile: Tile) -> SSAValue | None:
        weight, shape = self.inputs[argument.index], nn.shape_of(argument)
        is_stack, transposed = len(shape) == 3, weight.transposed.data
        if tile == WHOLE and is_stack:
            if weight.scales:
                raise CompileError(f"{weight.source.data} has block scales, so its matrices are loaded one by one.")
            matrices, rows, width = (shape[0], shape[2], shape[1]) if transposed else shape
            stack = self.reshaped(self.leaf(argument, "all", [matrices * rows, width]), matrices, rows, width)
            return self.transposed(stack, [0, 2, 1]) if transposed else stack
        if tile.folded or tile.matrix != (0 if is_stack else None) or (tile.rows is not None and transposed):
            return None
        if len(shape) == 1:
            return self.reshaped(self.leaf(argument, "matrix", [1, *shape]), *shape)
        return self.leaf(argument, "matrix" if tile.rows is None else "rows", self.shape_of(argument, tile))

    def leaf(self, argument: BlockArgument, part: str, shape: list[Any]) -> SSAValue:
        type = nn.Tensor.of(shape, U32 if nn.format_of(argument).is_integer else F32)
        self.graph.block.add_op(stand_in := nn.WeightOp.of(type, source=str(len(self.leaves)), stored=type))
        self.leaves.append(Leaf(argument.index, part, stand_in))
        return stand_in.result

    def computed(self, value: SSAValue, tile: Tile) -> SSAValue | None:
        op = value.owner
        assert isinstance(op, Op)
        shape = self.shape_of(value, tile)
        if isinstance(op, nn.ReshapeOp):
            source = self.tile_before(op, tile)
            return None if source is None else self.reshaped(self.tile(op.x, source), *shape)
        axes = [{}] * len(op.operands) if tile == WHOLE else operand_axes(op, tile)
        if axes is None:
            return None
        tiles = [tile.moved(each) for each in axes]
        if not all(each.is_usable(len(nn.shape_of(x))) for x, each in zip(op.operands, tiles, strict=True)):
            return None
        operands = [self.tile(x, each) for x, each in zip(op.operands, tiles, strict=True)]
        if isinstance(op, nn.TransposeOp):
            kept = tiles[0].kept(len(op.axes.data))
            return self.transposed(operands[0], [kept.index(op.axes.data[n]) for n in tile.kept(len(op.axes.data))])
        if isinstance(op, nn.MapOp) and tile.matrix is not None and not tile.folded:
            operands = [self.without_axis(*each, op, tile.matrix) for each in zip(operands, tiles, strict=True)]
        if isinstance(op, nn.ConvertOp) and nn.format_of(value) is F32 is nn.format_of(operands[0]):
            return operands[0]
        format = nn.format_of(operands[0] if isinstance(op, nn.ViewOp) else value)
        (twin := op.clone()).operands = operands
        result = Rewriter.replace_value_with_new_type(twin.results[0], nn.Tensor.of(shape, format))
        try:
            twin.verify_()
        except VerifyException:
            if tile == WHOLE:
                raise
            return None
        self.graph.block.add_op(twin)
        return result

    def without_axis(self, operand: SSAValue, own: Tile, op: nn.MapOp, axis: int) -> SSAValue:
        """An operand that is broadcast along the stack loses that axis too."""
        shape = nn.shape_of(operand)
        axis -= len(nn.shape_of(op.result)) - len(shape)
        if own.matrix is not None or axis < 0:
            return operand
        return self.reshaped(operand, *([*shape[:axis], *shape[axis + 1 :]] or [1]))

    def tile_before(self, op: nn.ReshapeOp, tile: Tile) -> Tile | None:
        before, after = nn.shape_of(op.x), nn.shape_of(op.result)
        if tile == WHOLE or (before[0] == after[0] and {tile.matrix, tile.rows} <= {0, None}):
            return tile
        if tile.matrix != 0:
            return None
        rows, is_stack = self.shape_of(op.result, tile._replace(rows=None))[0], before[0] == self.matrices
        if is_stack and len(before) > 1:
            source, its_rows = Tile(0, 1), before[1]
        elif before[0] % self.matrices == 0:
            source, its_rows = Tile(0, 0, folded=True), before[0] // self.matrices
        else:
            return None
        if tile.rows is None:
            return source._replace(rows=None)
        return source if its_rows == rows else None

    def picked(self, whole: SSAValue, axis: int, indices: SSAValue) -> SSAValue:
        """The result has `axis` first."""
        shape = nn.shape_of(whole)
        others = [other for other in range(len(shape)) if other != axis]
        rest, count = [shape[other] for other in others], nn.shape_of(indices)[0]
        matrix = self.reshaped(self.transposed(whole, [axis, *others]), shape[axis], math.prod(rest))
        rows = self.graph.add(nn.TakeRowsOp, nn.Tensor.of([count, math.prod(rest)]), x=matrix, rows=indices)
        return self.reshaped(rows, count, *rest)

    def reshaped(self, x: SSAValue, *shape: Any) -> SSAValue:
        return x if nn.shape_of(x) == shape else self.graph.add(nn.ReshapeOp, nn.Tensor.of(shape, nn.format_of(x)), x=x)

    def transposed(self, x: SSAValue, axes: list[int]) -> SSAValue:
        if axes == sorted(axes):
            return x
        type = nn.Tensor.of([nn.shape_of(x)[axis] for axis in axes], nn.format_of(x))
        return self.graph.add(nn.TransposeOp, type, x=x, axes=axes)
