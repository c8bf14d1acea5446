"""The `amx` dialect: the eight tile registers of Intel's Advanced Matrix Extensions, at the `vec` level.

Ops name a tile by its number, since the processor does not rename them: which one an op takes decides what overlaps.
Each thread has its own, and may use them only between `amx.configure` and `amx.release`.
"""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, prop_def, traits_def
from xdsl.traits import MemoryWriteEffect

from vyrec.dialects.syntax import Int, Items, Op, ops_in
from vyrec.dialects.vec import AccessOp

TILES, ROWS, ROW_BYTES = 8, 16, 64
"""How many there are, and the largest shape of one."""
DOTS = ("int8", "bf16")


@irdl_op_definition
class ConfigureOp(Op):
    """Gives the first tiles their `shapes`, each as `[rows, bytes in a row]`, and fills them with zeros."""

    name = "amx.configure"
    shapes = prop_def(Items)

    def verify_(self) -> None:
        shapes = self.shapes.data
        are_pairs = all(isinstance(shape, tuple) and list(map(type, shape)) == [int, int] for shape in shapes)
        fit = are_pairs and all(0 < rows <= ROWS and size in range(4, ROW_BYTES + 1, 4) for rows, size in shapes)
        self.require(fit and len(shapes) <= TILES, f"takes up to {TILES} shapes of up to [{ROWS}, {ROW_BYTES}]")


@irdl_op_definition
class ReleaseOp(Op):
    """Gives the tiles up, so that the system need not save them when it switches threads."""

    name = "amx.release"


class TileOp(Op):
    tile = prop_def(Int)

    def verify_(self) -> None:
        self.require(self.tile.data in range(TILES), f"tiles have the numbers 0 to {TILES - 1}")


@irdl_op_definition
class ZeroOp(TileOp):
    """Fills a tile with zeros."""

    name = "amx.zero"


@irdl_op_definition
class LoadOp(AccessOp, TileOp):
    """Reads a tile from rows that lie `stride` bytes apart."""

    name = "amx.load"
    stride = prop_def(Int)


@irdl_op_definition
class StoreOp(AccessOp, TileOp):
    """The inverse of `amx.load`."""

    name = "amx.store"
    stride = prop_def(Int)
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class DotOp(TileOp):
    """Adds to word `n` of row `m` of `tile`, for each `k`, the products in the words `a[m][k]` and `b[k][n]`.

    With the `kind` "int8", a word of `a` has four signed bytes, one of `b` four unsigned ones, and the sums are i32.
    With "bf16", each has two bfloat16 values, and the sums are f32.
    """

    name = "amx.dot"
    a = prop_def(Int)
    b = prop_def(Int)
    kind = prop_def(StringAttr)

    def verify_(self) -> None:
        tiles = {self.tile.data, self.a.data, self.b.data}
        self.require(len(tiles & set(range(TILES))) == 3, f"takes three different tiles from 0 to {TILES - 1}")
        self.require(self.kind.data in DOTS, f"the kind must be one of {', '.join(DOTS)}")


Amx = Dialect("amx", ops_in(globals()), [])
