"""The language that kernels are written in: Python that emits `loop` IR."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, Block, SSAValue

from vyrec.dialects import alu, loop, nn
from vyrec.dialects.block import TilesType, block, broadcast, index
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.emitter import Emitter, Value, Variable
from vyrec.dialects.exec import Tiling
from vyrec.dialects.functions import inverse
from vyrec.errors import CompileError
from vyrec.formats.catalogue import A8_PAIRS, F16, F32, FACTOR_MARGIN, LARGEST_FACTOR
from vyrec.formats.encoding import Format

Size = Value | int
"""A count or an index: an `int` if it is known while compiling, and otherwise a scalar `Value`."""
At = tuple[Any, ...]
"""An index for each axis of a buffer. Together they pick a block."""


@dataclass(frozen=True)
class Depth:
    """Marks the axis that a dot product sums over (K), as in `k.dot(x.at(rows, DEPTH), ...)`."""

    start: Size = 0

    def shifted(self, distance: Size) -> "Depth":
        """The same axis, with a sum that starts `distance` further along it."""
        return Depth(self.start + distance)


DEPTH = Depth()
"""The `Depth` that starts at 0."""


def runs_in_block(runs: int, usual: int = 8) -> int:
    """Of a lane's `runs` in a row. One block spares a norm its second pass, so that may be twice as long."""
    return runs if runs <= 2 * usual else usual


def ceil_div(size: Any, step: int) -> Any:
    """`size / step` rounded up, for an `int` or a `Value`."""
    return (size + step - 1) // step


class Columns(Value):
    """Consecutive indices along a row. Those at or past `limit` are a tail, which loads and stores leave out.

    Arithmetic on them gives a plain `Value`, which has no mask. To move them and keep it, use `shifted`.
    """

    def __init__(self, indices: Value, start: Value, limit: Value | None, mask: Value | None) -> None:
        super().__init__(indices.emitter, indices.ssa)
        self.start, self.limit, self.mask = start, limit, mask

    def shifted(self, distance: Size) -> "Columns":
        """The columns `distance` further along the row, with the same tail."""
        limit = None if self.limit is None else self.limit + distance
        return Columns(self + distance, self.start + distance, limit, self.mask)

    def only(self, condition: Value) -> "Columns":
        """The same columns, left out of loads and stores in the rows where a column of conditions does not hold."""
        mask = self.whole >= self.start if self.mask is None else self.mask
        return Columns(self, self.start, self.limit, mask & condition)

    @property
    def whole(self) -> Value:
        """The same indices, tail included."""
        return Value(self.emitter, self.ssa)

    def outside(self, value: Value, filler: float) -> Value:
        """`value`, with `filler` in the tail, where a load leaves unspecified values."""
        return value if self.mask is None else self.mask.select(value, filler)


class Kernel(Emitter):
    """The `k` that a kernel's function gets first. Its methods emit the tasks, loops and blocks of the `loop` level."""

    index = index

    def __init__(self, body: Block, tiling: Tiling) -> None:
        super().__init__(body)
        self.tiling = tiling
        """The kernel's schedule, a `Tiling`."""

    def like(self, type: Attribute, element: Attribute) -> Attribute:
        return block(*broadcast([type]), element)

    def unify(self, element: Attribute, *values: Any) -> tuple[list[Value], Attribute]:
        operands = [self.scalar(value, element) for value in values]
        return operands, block(*broadcast(operand.type for operand in operands), element)

    def size(self, size: int | str) -> Any:
        """An `int` as it is, or the run-time `Value` of a named size such as `"tokens"`."""
        return size if isinstance(size, int) else self.pure(loop.SizeOp, index, named=size)

    @contextmanager
    def grid(self, *counts: Size) -> Iterator[list[Value]]:
        """One task for each combination of indices below `counts`, in any order and on any worker.

        A kernel has one grid, and ends with it. Neighbours in the last index tend to run on one worker.
        """
        bounds = [self.scalar(count) for count in counts]
        with self.inside(body := Block(arg_types=[index] * len(counts))) as indices:
            yield indices
        self.emit(loop.GridOp, None, bounds, ways=self.tiling.ways, occupancy=self.tiling.occupancy, body=body)

    @contextmanager
    def spread(self, size: int) -> Iterator[int]:
        """Puts all of a task's warps to work along a row of `size` values, and gives a width for its blocks.

        No block may enter or leave the body: pass values through `local` memory.
        """
        together = self.tiling.columns * math.prod(self.tiling.ways)
        outer, self.scopes = self.scopes, self.scopes[:1]
        with self.inside(body := Block()):
            yield together * runs_in_block(ceil_div(size, together))
        self.scopes = outer
        self.emit(loop.SpreadOp, None, body=body)

    def only_if(self, condition: Value, carry: Sequence[Variable] = ()) -> Iterator[Value]:
        """`for _ in k.only_if(condition)` runs its body once if a scalar condition holds, and otherwise skips it."""
        return self.loop(0, condition.select(1, 0, index), carry)

    def rows(self, count: int) -> Value:
        """The indices from 0 to `count - 1`, as a block of one column."""
        return self.constant(0, index) if count == 1 else self.pure(loop.RangeOp, block(count, 1, index))

    def row_blocks(self, start: Size, end: Size) -> Iterator[Value]:
        """Loops over rows `start` to `end - 1`, in the schedule's heights. A block too tall repeats its last row."""
        lowest = self.tiling.rows[-1]
        for height, lower in pairwise(self.tiling.rows):
            # A tall block that is half full costs less than several low ones, which each read the other operand.
            spare = max(min(height - 1 - lower, height // 2), 0)
            count = (end - start + spare) // height
            for number in self.loop(0, count):
                rows = number * height + start + self.rows(height)
                yield rows.min(end - 1) if spare else rows
            start = start + count * height
            start = self.scalar(start).min(end) if spare else start
        for number in self.loop(0, ceil_div(end - start, lowest)):
            rows = number * lowest + start + self.rows(lowest)
            yield rows if lowest == 1 else rows.min(end - 1)

    def chunk_blocks(self, number: Value, size: Size) -> Iterator[Value]:
        """Loops over the `task_rows` rows of chunk `number`, of `size` in all."""
        chunk = self.tiling.task_rows
        if self.tiling.rows == (chunk,):
            yield number if chunk == 1 else (number * chunk + self.rows(chunk)).min(size - 1)
        else:
            yield from self.row_blocks(number * chunk, (number * chunk + chunk).min(size))

    def column_count(self, size: Size) -> Size:
        """How many blocks of the schedule's width cover a row of `size` values."""
        return ceil_div(size, self.tiling.columns)

    def columns(self, number: Size, size: Size, width: int | None = None) -> Columns:
        """Block `number` of a row of `size` values. Its width is the schedule's, unless `width` is given."""
        width = width or self.tiling.columns
        start = self.scalar(number * width)
        indices = self.pure(loop.RangeOp, block(1, width, index)) + start
        if isinstance(size, int) and size % width == 0:
            return Columns(indices, start, None, None)
        return Columns(indices, start, self.scalar(size), indices < size)

    def column_blocks(self, size: Size, carry: Sequence[Variable] = (), width: int | None = None) -> Iterator[Columns]:
        """Loops over the `columns` of a row of `size` values. `carry` is as for `loop`."""
        for number in self.loop(0, ceil_div(size, width or self.tiling.columns), carry):
            yield self.columns(number, size, width)

    def full(self, value: Value | float, rows: int = 1, columns: int = 1, element: Attribute = f32) -> Value:
        """A block of that shape, broadcast from `value`. A plain number becomes an `element`."""
        value = self.scalar(value, element)
        type = block(rows, columns, value.element)
        return value if value.type == type else self.pure(loop.BroadcastOp, type, value)

    def part(self, x: Value, row: int, column: int, rows: int, columns: int) -> Value:
        """The `rows` by `columns` values of the block `x` that start at `row` and `column`."""
        if (rows, columns) == broadcast([x.type]):
            return x
        return self.pure(loop.SliceOp, block(rows, columns, x.element), x, row=row, column=column)

    def reduce(self, kind: str, x: Value, span: int = 0) -> Value:
        """The "add", "max" or "min" of each row of a block, as one column. Fill a tail first, with `Columns.outside`.

        With a `span`, a power of two, the shape stays, and each column gets that of its aligned group of `span`.
        """
        type = x.type if span else block(broadcast([x.type])[0], 1, x.element)
        return self.pure(loop.ReduceOp, type, x, kind=kind, span=span)

    def scan(self, x: Value) -> Value:
        """The exclusive prefix sum of each row of a block of indices."""
        return self.pure(loop.ScanOp, x.type, x)

    def swap_pairs(self, x: Value, distance: int = 1) -> Value:
        """`x` with columns `i` and `i ^ distance` exchanged, for a power of two."""
        return self.pure(loop.SwapPairsOp, x.type, x, distance=distance)

    def local(self, *shape: int, format: Format = F32) -> "Ref":
        """Uninitialised scratch memory of the task, of a fixed shape. On a GPU it is shared memory."""
        return Ref(self, self.emit(loop.LocalOp, Buffer.of(nn.Tensor.of(shape, format))).ssa)

    def local_matrix(self, rows: int, columns: int) -> "Ref":
        """A `local` matrix of float16, which tensor cores read where it lies, with no bank conflicts."""
        swizzled = columns % 64 == rows % 8 == 0
        type = Buffer.of(nn.Tensor.of([rows, columns], F16), strides=() if swizzled else (2 * columns + 16, 2))
        return Ref(self, self.emit(loop.LocalOp, type, swizzled=swizzled).ssa)

    def copy(self, source: "OperandView", matrix: "Ref", count: Value | None = None) -> None:
        """Starts to fill a `local_matrix` from a view with an index for each row. Rows from `count` on get zeros.

        It also fills a `local` matrix of the source's own quantised format, from whole rows that adjoin.
        """
        self.emit(loop.CopyOp, None, source.ref.buffer, matrix.buffer, source.starts(), count)

    def prefetch(self, source: "OperandView") -> None:
        """Has a GPU read what a later `copy` will take into its L2 cache."""
        self.emit(loop.PrefetchOp, None, source.ref.buffer, source.starts())

    def await_copies(self, *matrices: "Ref") -> None:
        """Must come between a `copy` and any read of its matrix."""
        for matrix in matrices:
            self.emit(loop.AwaitCopiesOp, None, matrix.buffer)

    def publish(self, *matrices: "Ref") -> None:
        """Must come between the stores or awaited copies to a `local_matrix` and its use as the `a` of a `dot`."""
        for matrix in matrices:
            self.emit(loop.PublishOp, None, matrix.buffer)

    def gather(self, source: "Ref", indices: "Ref") -> "Ref":
        """A matrix to read, whose row `i` is `source[*indices[:, i]]`. Nothing is copied; `indices` are `u32`."""
        type = Buffer.of(nn.Tensor.of([indices.layout.shape[1], source.layout.shape[-1]], source.format))
        return Ref(self, self.emit(loop.GatherOp, type, source.buffer, indices.buffer).ssa)

    def zero_sums(self, rows: int, columns: int, whole_depth: bool = False) -> Value:
        """Accumulators of zero, as the `start` of a `dot`.

        On tensor cores they are fragments, which only `dot`, `scale_rows` and `as_block` take. `whole_depth` rules out
        split-K for those.
        """
        if self.tiling.staged:
            return self.emit(loop.ZeroTilesOp, TilesType((rows, columns)), whole_depth=whole_depth)
        return self.full(0.0, rows, columns)

    def scale_rows(self, sums: Value, factors: Value) -> Value:
        """Accumulators with each row multiplied by its entry in `factors`, a block of one column."""
        if isinstance(sums.type, TilesType):
            return self.emit(loop.ScaleTilesOp, sums.type, sums, factors)
        return sums * factors

    def as_block(self, sums: Value) -> Value:
        """Accumulators as an ordinary block."""
        return self.emit(loop.UntileOp, block(*sums.type.data, f32), sums) if isinstance(sums.type, TilesType) else sums

    def dot(
        self, a: "OperandView", b: "OperandView", depth: Size, start: Value | None = None, **changes: Size
    ) -> Value:
        """`start + a @ b.T` over `depth` values, where `a` picks the block's rows and `b`, by `Columns`, its columns.

        The sum runs along the last axis of `a`, and along any axis of `b`. `changes` replace attributes that the
        `loop.dot` takes from the schedule, such as `unroll`.
        """
        a_indices, b_indices = a.starts(), b.starts()
        shape = broadcast(value.type for value in a_indices + b_indices)
        limit = next(i.limit for i in b.indices if isinstance(i, Columns))
        axis = next(axis for axis, i in enumerate(b.indices) if isinstance(i, Depth))
        if start is None or not isinstance(start.type, TilesType):
            start = self.full(0.0 if start is None else start, *shape)
        settings = {name: getattr(self.tiling, name) for name in ("unroll", "prefetch", "staged", "terms")}
        settings |= {"b_axis": axis, "columns": self.tiling.dot_columns} | changes
        sides = a.ref.buffer, a_indices, b.ref.buffer, b_indices
        return self.emit(loop.DotOp, start.type, start, self.scalar(depth), *sides, limit, **settings)


@dataclass(frozen=True)
class OperandView:
    """One side of a dot product: indices into a buffer, one of which is `DEPTH`."""

    ref: "Ref"
    indices: tuple[Any, ...]

    def starts(self) -> list[Value]:
        """The indices, with the first of the depth."""
        return [self.ref.k.scalar(i.start if isinstance(i, Depth) else i) for i in self.indices]


class Ref:
    """An operand or a result of an op. Indexing decodes its format, and assignment encodes it.

    Each axis takes an `int` or a `Value`. They broadcast to the shape of the block that is read or written.
    """

    is_summed = False
    """Whether the ops that are fused after it add up its rows, which must then be stored in one block."""

    def __init__(self, kernel: Kernel, buffer: SSAValue) -> None:
        self.k, self.buffer, self.layout = kernel, buffer, layout_of(buffer)
        self.format = self.layout.format
        """The `Format` in which its values are stored."""

    @property
    def shape(self) -> list[Any]:
        """Its sizes. Each is an `int`, or a `Value` if it is known only at run time."""
        return [self.k.size(size) for size in self.layout.shape]

    def at(self, *indices: Any) -> OperandView:
        """One side of a `Kernel.dot`: an index for each axis, with `DEPTH` for the one that is summed."""
        return OperandView(self, indices)

    def row(self, row: At, width: int) -> Iterator[tuple[Columns, Value]]:
        """Loops over a row in blocks of `width` columns, and gives each with its values."""
        return ((columns, self[*row, columns]) for columns in self.k.column_blocks(self.shape[-1], width=width))

    def address(self, indices: Any) -> dict[str, Any]:
        indices = indices if isinstance(indices, tuple) else (indices,)
        mask = next((i.mask for i in indices if isinstance(i, Columns)), None)
        return {"buffer": self.buffer, "indices": [self.k.scalar(i) for i in indices], "mask": mask}

    def load(self, field: str, indices: Any) -> Value:
        """One field of the format as it is stored, such as `scale`: as indices if it holds integers, else as floats."""
        address = self.address(indices)
        element = index if field in self.format.fields and self.format.fields[field].is_integer else f32
        type = block(*broadcast(i.type for i in address["indices"]), element)
        return self.k.emit(loop.LoadOp, type, **address, field=field)

    def store(self, field: str, indices: Any, value: Value) -> None:
        """The inverse of `load`. A kernel that stores its result this way takes no fused consumers."""
        self.k.emit(loop.StoreOp, None, value, **self.address(indices), field=field)

    def __getitem__(self, indices: Any) -> Value:
        """`ref[i, j]` loads a block: of indices if the format is `u32`, and otherwise of float32."""
        if not self.format.is_quantised:
            return self.format.value({"value": self.load("value", indices)})
        return self.load("value", indices)

    def __setitem__(self, indices: Any, value: Value) -> None:
        """`ref[i, j] = value` stores a block, rounded to the format. An 8-bit format needs whole groups in it."""
        if self.format.is_quantised:
            self.quantise(indices, value)
        else:
            self.store("value", indices, value if self.format.unit == 1 else value * (1 / self.format.unit))

    def quantise(self, indices: Any, value: Value) -> None:
        """Store 8-bit activations: each group's largest magnitude becomes 127."""
        k, group, width = self.k, self.format.group, broadcast([value.type])[1]
        if width % group:
            raise CompileError(
                f"{self.format} cannot be stored in blocks of {width} columns. Use a multiple of {group}."
            )
        if self.format is A8_PAIRS:
            return self.quantise_pairs(indices, value)
        scale = k.reduce("max", abs(value), group) / 127.0
        codes = (value * inverse(scale)).apply(alu.RoundOp).to(index)
        self.store("codes", indices, codes)
        self.store("scale", indices, scale)
        self.store("total", indices, scale * k.reduce("add", codes, group).to(f32))

    def quantise_pairs(self, indices: Any, value: Value) -> None:
        """The same for `a8_pairs`, where the sum of two neighbours counts among the magnitudes."""
        k, group, width = self.k, self.format.group, broadcast([value.type])[1]
        sizes, is_even = abs(value).max(abs(value + k.swap_pairs(value))), k.columns(0, width, width).whole % 4 < 2
        peaks = [k.reduce("max", is_even.select(*kept), group) for kept in ((sizes, 0.0), (0.0, sizes))]
        scale = peaks[0].max(peaks[1]) / (127.0 * LARGEST_FACTOR)
        ratios = (peak * inverse(scale) * (1 / 127) + FACTOR_MARGIN for peak in peaks)
        even, odd = (ratio.min(LARGEST_FACTOR - 1.0).to(index) + 1 for ratio in ratios)
        codes = (value * is_even.select(inverse(scale * even.to(f32)), inverse(scale * odd.to(f32)))).apply(alu.RoundOp)
        self.store("codes", indices, codes.to(index))
        self.store("scale", indices, scale)
        self.store("both_factors", indices, even + odd * 0x10000)
        self.store("total", indices, scale * k.reduce("add", codes * is_even.select(even.to(f32), odd.to(f32)), group))
