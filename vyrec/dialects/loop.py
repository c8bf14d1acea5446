"""The `loop` dialect: a kernel as a grid of tasks that work on fixed-size blocks.

Loops are `scf.for` and arithmetic is `alu`. Buffers are indexed as in NumPy, by scalars and blocks that broadcast.
"""

from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr, f32, i1
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    base,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryAllocEffect, MemoryReadEffect, MemoryWriteEffect, NoTerminator, Pure

from vyrec.dialects.alu import REDUCTIONS, element_of
from vyrec.dialects.block import BlockType, TilesType, block, broadcast, index
from vyrec.dialects.buffer import Buffer, Layout, layout_of
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS
from vyrec.dialects.syntax import Flag, Int, Items, Op, ops_in
from vyrec.formats.catalogue import F16, U32

WHOLE_PANEL = 1 << 20
"""In the `ahead` and the `pace` of a `loop.dot`."""
ZERO = Int(0)


class Ways(NamedTuple):
    """Warps per CTA: among how many subgroups a task divides its blocks' rows and columns, and a dot's depth."""

    rows: int = 1
    columns: int = 1
    depth: int = 1


@irdl_op_definition
class GridOp(Op):
    """Runs its body once for each combination of indices below `counts`, in any order and on any worker.

    A kernel ends in one grid. Its counts may depend only on named sizes. The settings are the schedule's.
    """

    name = "loop.grid"
    counts = var_operand_def(index)
    ways = prop_def(Items, default_value=Items(tuple(Ways())))
    occupancy = prop_def(Int, default_value=Int(1))
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        self.require(self.body.block.arg_types == tuple(self.operand_types), "the body takes an index for each count")
        positive = all(type(count) is int and count > 0 for count in self.ways.data)
        self.require(positive and len(self.ways.data) == 3, "ways are three counts: of rows, columns and depth")
        self.require(self.next_op is None, "nothing may follow the grid")


@irdl_op_definition
class SpreadOp(Op):
    """Runs its body with all of the task's subgroups dividing the columns. No block enters or leaves it."""

    name = "loop.spread"
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        blocks = (operand for op in self.walk() for operand in op.operands if isinstance(operand.type, BlockType))
        self.require(all(self.is_ancestor(block.owner) for block in blocks), "no block may enter")


@irdl_op_definition
class SizeOp(Op):
    """The run-time value of a named size."""

    name = "loop.size"
    named = prop_def(StringAttr)
    result = result_def(index)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(SSAValue.is_valid_name(self.named.data), "the name must be an identifier, such as tokens")


@irdl_op_definition
class LocalOp(Op):
    """Scratch memory of the current task.

    A `swizzled` matrix of f16 is stored in strips of 64 columns. There each row has the runs of 16 bytes in another
    order, so that a column's lie in different banks. Only a product into tiles can read it, once it is published.
    """

    name = "loop.local"
    swizzled = prop_def(Flag, default_value=Flag(False))
    result = result_def(Buffer)
    traits = traits_def(MemoryAllocEffect())

    def verify_(self) -> None:
        self.require(all(isinstance(size, int) for size in layout_of(self.result).shape), "sizes must be fixed")
        if self.swizzled.data:
            layout, users = layout_of(self.result), [use.operation for use in self.result.uses]
            is_whole = layout.format is F16 and len(layout.shape) == 2 and not layout.strides
            self.require(is_whole and layout.byte_strides({})[0] % 128 == 0, "swizzled rows are whole lines of f16")
            self.require(int(layout.shape[0]) % 8 == 0, "a swizzled matrix has a multiple of 8 rows")
            products = (user for user in users if not isinstance(user, CopyOp | AwaitCopiesOp | StoreOp | PublishOp))
            in_tiles = all(isinstance(user, DotOp) and isinstance(user.result.type, TilesType) for user in products)
            self.require(in_tiles, "only products into tiles can read a swizzled matrix")


@irdl_op_definition
class GatherOp(Op):
    """A matrix to read from, whose row `i` is `source[indices[0, i], indices[1, i], ...]`. Nothing is copied.

    `indices` must stay as they are while it is read. Those for an axis of size 1 are ignored.
    """

    name = "loop.gather"
    source = operand_def(Buffer)
    indices = operand_def(Buffer)
    result = result_def(Buffer)
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        source, indices = layout_of(self.source), layout_of(self.indices)
        fits = indices.format is U32 and indices.shape[:-1] == (len(source.shape) - 1,)
        self.require(fits, "indices must be u32, with a row for each axis of the source but the last")
        self.require(source.panels is None and source.strides[-1:] in ((), (source.format.size,)), "rows must be whole")
        expected = Layout((indices.shape[1], source.shape[-1]), source.format)
        self.require(layout_of(self.result) == expected, "the result has a row of the source for each index")


@irdl_op_definition
class RangeOp(Op):
    """0, 1, 2 ... down a block of one column, or along a block of one row."""

    name = "loop.range"
    result = result_def(BlockType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(1 in broadcast(self.result_types), "the result has one row or one column")
        self.require(element_of(self.result.type) == index, "the result holds indices")


class BlockOp(Op):
    x = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(element_of(self.x.type) == element_of(self.result.type), "the types differ")


@irdl_op_definition
class BroadcastOp(BlockOp):
    """`x`, repeated to the result's shape."""

    name = "loop.broadcast"

    def verify_(self) -> None:
        BlockOp.verify_(self)
        self.require(broadcast([self.x.type, self.result.type]) == broadcast(self.result_types), "x is too large")


@irdl_op_definition
class SliceOp(BlockOp):
    """The part of `x` that starts at `row` and `column`."""

    name = "loop.slice"
    row = prop_def(Int, default_value=ZERO)
    column = prop_def(Int, default_value=ZERO)

    def verify_(self) -> None:
        BlockOp.verify_(self)
        starts = (self.row.data, self.column.data)
        sizes = zip(starts, broadcast(self.result_types), broadcast(self.operand_types), strict=True)
        self.require(all(0 <= start <= whole - part for start, part, whole in sizes), "the part lies outside x")


@irdl_op_definition
class SwapPairsOp(BlockOp):
    """`x` with columns `i` and `i ^ distance` exchanged."""

    name = "loop.swap_pairs"
    distance = prop_def(Int, default_value=Int(1))

    def verify_(self) -> None:
        self.require(self.distance.data > 0 and self.distance.data.bit_count() == 1, "the distance is a power of two")
        self.require(self.x.type == self.result.type, "the result has the type of x")


@irdl_op_definition
class ScanOp(BlockOp):
    """For each column, the sum of the indices of `x` to its left."""

    name = "loop.scan"

    def verify_(self) -> None:
        self.require(self.x.type == self.result.type, "the result has the type of x")
        self.require(element_of(self.x.type) == index and broadcast([self.x.type])[1] > 1, "x must be rows of indices")


@irdl_op_definition
class ReduceOp(BlockOp):
    """The "add", "max" or "min" of each row, in an order that depends only on the block's width and the schedule.

    With a `span`, each column instead gets that of the aligned run of `span` columns that it is in.
    """

    name = "loop.reduce"
    kind = prop_def(StringAttr)
    span = prop_def(Int, default_value=ZERO)

    def verify_(self) -> None:
        BlockOp.verify_(self)
        (rows, columns), span = broadcast(self.operand_types), self.span.data
        self.require(self.kind.data in REDUCTIONS, "the kind must be add, max or min")
        self.require(not span or (span.bit_count() == 1 and columns % span == 0), "a span is a power of two in the row")
        self.require(not span or self.x.type == self.result.type, "with a span, the result has the type of x")
        self.require(span or broadcast(self.result_types) == (rows, 1), "gives one value a row")


def verify_access(op: "LoadOp | StoreOp", data: Attribute) -> None:
    layout = layout_of(op.buffer)
    is_table = len(layout.shape) == 2 and isinstance(op, LoadOp) and op.field.data == "value"
    op.require(is_table or not layout.mapped, "only products can read a mapped buffer, but for a matrix's values")
    op.require(len(op.indices) == len(layout.shape), f"the buffer needs {len(layout.shape)} indices")
    op.require(all(element_of(value.type) == index for value in op.indices), "indices must be of type index")
    field, is_decoded = layout.format.fields.get(op.field.data), isinstance(op, LoadOp) and op.field.data == "value"
    op.require(field or is_decoded, f"{layout.format} has no field '{op.field.data}'")
    element = index if field and field.is_integer else f32
    op.require(element_of(data) == element, f"the field '{op.field.data}' holds {element}")
    op.require(op.mask is None or element_of(op.mask.type) == i1, "the mask must be i1")


@irdl_op_definition
class LoadOp(Op):
    """One field of the format, for each indexed value: as f32, or as index if the field holds integers.

    The "value" of a quantised format is decoded from all its fields. Columns that `mask` leaves out are not read, and
    their values are unspecified.
    """

    name = "loop.load"
    buffer = operand_def(Buffer)
    indices = var_operand_def()
    mask = opt_operand_def()
    field = prop_def(StringAttr, default_value=StringAttr("value"))
    result = result_def()
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        verify_access(self, self.result.type)
        self.require(broadcast(self.indices.types) == broadcast(self.result_types), "the result has the indices' shape")


@irdl_op_definition
class StoreOp(Op):
    """The inverse of `loop.load`. Values that share a byte, or a word of a panel, must be stored by one op."""

    name = "loop.store"
    value = operand_def()
    buffer = operand_def(Buffer)
    indices = var_operand_def()
    mask = opt_operand_def()
    field = prop_def(StringAttr, default_value=StringAttr("value"))
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        verify_access(self, self.value.type)
        shape = broadcast(self.indices.types)
        self.require(broadcast([self.value.type, *self.indices.types]) == shape, "the value outgrows the indices")


def verify_warps(op: "DotOp | ZeroTilesOp") -> None:
    positive = all(type(count) is int and count > 0 for count in op.warps.data)
    op.require(positive and len(op.warps.data) in (0, 3), "warps are three counts: along M, N and K")


@irdl_op_definition
class DotOp(Op):
    """`result[r, c] = start[r, c] + sum over k < depth of a[r][k] * b[c][k]`, with both sides read from memory.

    `a_indices` broadcast to a column. `b_indices` broadcast to a row, or to the whole block if each row has a `b` of
    its own. `k` is added to the last index of `a` and to index `b_axis` of `b`. Columns whose index reaches `limit` are
    not read, and their results are unspecified. So are those of rows from `height` on, which may be read. The order of
    each sum depends only on the depth, the layouts, the target and the settings, which are the schedule's, with two
    that `choose-dots` adds:

    `method` names the instructions of a product in vector registers, such as "int8" or "fma". Where the indices are
    not known to be aligned for them, the next slower method takes over. A staged product may have "mma_registers" or
    "wgmma". `warps` says how many subgroups divide a staged product along M, N and K on tensor cores. Either may be
    left out, for the usual choice.

    A staged product may add to tiles, which have their own `warps`, instead of a block. The values on both sides must
    then fit float16. If its depth is not a constant, it reads all of both buffers' depth, and `a` must be finite
    throughout.

    On a CPU it asks for the panels of `b` as it reads them, `prefetch` bytes ahead. With `ahead` and `pace` it asks
    instead for a stretch of that start and length, where 2²⁰ is a panel. Beyond its own panels lie the next task's.
    """

    name = "loop.dot"
    start = operand_def()
    depth = operand_def(index)
    a = operand_def(Buffer)
    a_indices = var_operand_def()
    b = operand_def(Buffer)
    b_indices = var_operand_def()
    limit = opt_operand_def(index)
    ahead = opt_operand_def(index)
    pace = opt_operand_def(index)
    height = opt_operand_def(index)
    b_axis = prop_def(Int)
    columns = prop_def(Int, default_value=ZERO)
    unroll = prop_def(Int, default_value=Int(1))
    prefetch = prop_def(Int, default_value=ZERO)
    staged = prop_def(Int, default_value=ZERO)
    terms = prop_def(Int, default_value=Int(1))
    method = prop_def(StringAttr, default_value=StringAttr(""))
    warps = prop_def(Items, default_value=Items(()))
    result = result_def(base(BlockType) | base(TilesType))
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        rows, columns = self.result.type.data[:2]
        is_f32 = isinstance(self.result.type, TilesType) or element_of(self.result.type) == f32
        ranks = len(layout_of(self.a).shape), len(layout_of(self.b).shape)
        self.require((len(self.a_indices), len(self.b_indices)) == ranks, "each axis needs an index")
        indices = (*self.a_indices, *self.b_indices)
        self.require(all(element_of(value.type) == index for value in indices), "indices must be of type index")
        self.require(0 <= self.b_axis.data < ranks[1], "b has no such axis")
        self.require(broadcast(self.a_indices.types) == (rows, 1), f"a's indices must form a column of {rows}")
        shapes = [(1, columns)] if self.staged.data else [(1, columns), (rows, columns)]
        self.require(broadcast(self.b_indices.types) in shapes, f"b's indices must form a row of {columns}")
        self.require(self.start.type == self.result.type and is_f32, "sums are f32 blocks")
        self.require(self.terms.data in (1, 2), "terms must be 1 or 2")
        self.require(self.unroll.data > 0 and self.columns.data >= 0, "unroll and columns must be positive")
        self.require((self.ahead is None) == (self.pace is None), "`ahead` and `pace` come together")
        verify_warps(self)
        if isinstance(self.result.type, TilesType):
            self.require(not self.warps.data, "tiles get their warps from loop.zero_tiles")
            self.require(not self.method.data, "a product into tiles runs on tensor cores, and has no method")


@irdl_op_definition
class UnpackOp(Op):
    """A task's own copy of whole rows of a packed or mapped quantised matrix, in the form that a dot reads fastest.

    `indices` and `limit` pick the rows as they pick a dot product's columns. If `uses` is not positive, nothing is
    copied, and the result must not be read.
    """

    name = "loop.unpack"
    uses = operand_def(index)
    matrix = operand_def(Buffer)
    indices = var_operand_def()
    limit = opt_operand_def(index)
    prefetch = prop_def(Int, default_value=ZERO)
    result = result_def(Buffer)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        matrix, copy = layout_of(self.matrix), layout_of(self.result)
        is_packed = (matrix.panels or matrix.mapped) and copy.panels
        self.require(matrix.format.is_quantised and is_packed, "needs quantised panels")
        self.require(len(self.indices) == len(matrix.shape), "each axis needs an index")
        self.require(all(element_of(value.type) == index for value in self.indices), "indices must be of type index")
        (height, rows), width = broadcast(self.indices.types), matrix.shape[-1]
        is_alike = copy.shape == (rows, width) and copy.format is matrix.format
        self.require(height == 1 and isinstance(width, int) and is_alike, "the result has the rows that are picked")
        readers = (use.operation for use in self.result.uses)
        self.require(all(isinstance(reader, DotOp) for reader in readers), "only a loop.dot can read the result")


@irdl_op_definition
class CopyOp(Op):
    """Starts to fill a local matrix of float16, row by row, from the values of `source` that `indices` start at.

    They broadcast to a column. Rows from `count` on become zeros. Nothing may read the matrix until it is awaited.

    A local matrix in the quantised format of `source` gets its bytes as they are. Those rows must be whole and adjoin.
    """

    name = "loop.copy"
    source = operand_def(Buffer)
    destination = operand_def(Buffer)
    indices = var_operand_def()
    count = opt_operand_def(index)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    def verify_(self) -> None:
        local = layout_of(self.destination)
        is_matrix = isinstance(self.destination.owner, LocalOp) and len(local.shape) == 2
        is_packed = local.format.is_quantised and local.format is layout_of(self.source).format and not self.count
        self.require(is_matrix and (local.format is F16 or is_packed), "the destination must be a local matrix of f16")
        verify_row_starts(self)
        self.require(broadcast(self.indices.types) == (local.shape[0], 1), "the indices must pick each of its rows")


@irdl_op_definition
class AwaitCopiesOp(Op):
    """Waits until the copies to a local matrix have arrived. It may wait for those to others too."""

    name = "loop.await_copies"
    destination = operand_def(Buffer)
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        self.require(isinstance(self.destination.owner, LocalOp), "copies go only to a local matrix")


@irdl_op_definition
class PrefetchOp(Op):
    """Asks a GPU to read rows of `source` into its L2 cache. `indices` are as for `loop.copy`, and may pick any."""

    name = "loop.prefetch"
    source = operand_def(Buffer)
    indices = var_operand_def()

    def verify_(self) -> None:
        verify_row_starts(self)
        self.require(broadcast(self.indices.types)[1] == 1, "the indices must broadcast to a column")


def verify_row_starts(op: CopyOp | PrefetchOp) -> None:
    op.require(len(op.indices) == len(layout_of(op.source).shape), "each axis needs an index")
    op.require(all(element_of(value.type) == index for value in op.indices), "indices must be of type index")


@irdl_op_definition
class PublishOp(Op):
    """Lets tensor cores see what has been stored or copied to a local matrix. Hopper's read it by another path."""

    name = "loop.publish"
    matrix = operand_def(Buffer)
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class FetchOp(Op):
    """Starts to read one `matrix` of a mapped `stack` from disk, or one row of a mapped matrix. It does not wait."""

    name = "loop.fetch"
    stack = operand_def(Buffer)
    matrix = operand_def(index)

    def verify_(self) -> None:
        self.require(layout_of(self.stack).mapped, "the stack must be mapped")


@irdl_op_definition
class ZeroTilesOp(Op):
    """Tiles of zeros, for staged dot products to add to. `warps` are as for `loop.dot`.

    With `whole_depth`, `choose-dots` takes no split-K, so that a sum's bits do not depend on the size of the tiles.
    """

    name = "loop.zero_tiles"
    whole_depth = prop_def(Flag, default_value=Flag(False))
    warps = prop_def(Items, default_value=Items(()))
    result = result_def(TilesType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        verify_warps(self)


@irdl_op_definition
class ScaleTilesOp(Op):
    """`result[r, c] = tiles[r, c] * factors[r]`"""

    name = "loop.scale_tiles"
    tiles = operand_def(TilesType)
    factors = operand_def(BlockType)
    result = result_def(TilesType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(self.tiles.type == self.result.type, "the result has the type of the tiles")
        self.require(self.factors.type == block(self.result.type.data[0], 1, f32), "each row needs one factor")


@irdl_op_definition
class UntileOp(Op):
    """The same sums as a block."""

    name = "loop.untile"
    tiles = operand_def(TilesType)
    result = result_def(BlockType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(self.tiles.type == TilesType(self.result.type.shape), "the result has the shape of the tiles")
        self.require(self.result.type.element == f32, "sums are f32 blocks")


Loop = Dialect("loop", ops_in(globals()), [BlockType, TilesType])
