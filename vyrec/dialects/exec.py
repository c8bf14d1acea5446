"""The `exec` dialect: kernels, and the programs that give them memory and dispatch them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import TypeGuard

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Data, Dialect, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects import nn
from vyrec.dialects.block import MOST_COLUMNS, MOST_ROWS
from vyrec.dialects.buffer import Buffer, Mapped, layout_of
from vyrec.dialects.shortcuts import IsolatedFromAbove
from vyrec.dialects.syntax import Flag, Int, Items, Op, ops_in, parse_literal, print_literal
from vyrec.formats.scaled import SCALE_FORMATS

SYMBOL = (IsolatedFromAbove(), SymbolOpInterface(), NoTerminator())


@dataclass(frozen=True)
class Tiling:
    """How a kernel's work is cut. Bits depend only on `ways`, `staged`, `keys`, and `columns` in a row's sum."""

    columns: int
    """Width of a block."""
    rows: tuple[int, ...] = (1,)
    """Heights of blocks: each is used while that many rows remain, and the last takes the rest."""
    task_rows: int = 1
    """Rows that one task covers."""
    run_tasks: int = 1
    """Tasks that divide the tokens of one expert, so that a popular one does not finish late; or one token's row."""
    dot_columns: int = 0
    """Columns whose sums a dot product keeps in registers at once; 0 means all of a block's."""
    keys: int = 0
    """Keys that attention scores at once."""
    key_dot_columns: int = 0
    """As `dot_columns`, for the dot products with keys."""
    unroll: int = 1
    """Steps of a dot product in one turn of its loop."""
    prefetch: int = 0
    """How many bytes ahead a dot product asks for packed weights. A staged one reads this many steps at once."""
    ways: tuple[int, ...] = (1, 1, 1)
    """Among how many of a GPU's subgroups a task divides rows, columns and the depth of dot products."""
    staged: int = 0
    """If not 0, dot products round to float16 and use a GPU's cooperative matrices, on this much depth at a time."""
    staged_values: int = 0
    """As `staged`, for attention's product with values."""
    terms: int = 1
    """With 2, a staged product keeps its activations as sums of two float16 values, and multiplies both."""


@irdl_attr_definition
class Schedule(Data[Tiling]):
    """`#exec.schedule<columns = 32, rows = [6, 2, 1]>`"""

    name = "exec.schedule"

    def verify(self) -> None:
        if not isinstance(tiling := self.data, Tiling):
            raise VerifyException("a schedule is written as #exec.schedule<columns = 32>")
        if not isinstance(tiling.rows, tuple) or not tiling.rows:
            raise VerifyException("a schedule's rows are a list of heights")
        if not isinstance(tiling.ways, tuple) or len(tiling.ways) != 3:
            raise VerifyException("a schedule's ways are three counts: of rows, columns and depth")
        counts = (
            tiling.columns,
            tiling.task_rows,
            tiling.run_tasks,
            tiling.terms,
            tiling.unroll,
            *tiling.rows,
            *tiling.ways,
        )
        optional = (tiling.dot_columns, tiling.keys, tiling.key_dot_columns, tiling.prefetch, tiling.staged)
        if any(type(size) is not int or size < 0 for size in (*counts, *optional, tiling.staged_values)) or 0 in counts:
            raise VerifyException("a schedule's sizes are positive integers")
        if max(*tiling.rows, tiling.unroll) > MOST_ROWS or max(tiling.columns, tiling.keys) > MOST_COLUMNS:
            raise VerifyException(
                f"a schedule has at most {MOST_ROWS:,} rows or steps, and {MOST_COLUMNS:,} columns or keys"
            )

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tiling:
        def parse_entry() -> tuple[str, object]:
            name = parser.parse_keyword_in([field.name for field in fields(Tiling)])
            parser.parse_punctuation("=")
            return name, parse_literal(parser)

        entries: dict = dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_entry))
        if "columns" not in entries:
            parser.raise_error("a schedule needs columns")
        return Tiling(**entries)

    def print_parameter(self, printer: Printer) -> None:
        def print_entry(name: str) -> None:
            printer.print_string(f"{name} = ")
            print_literal(printer, entries[name])

        entries = asdict(self.data)
        with printer.in_angle_brackets():
            printer.print_list(
                (field.name for field in fields(Tiling) if entries[field.name] != field.default), print_entry
            )


@irdl_op_definition
class KernelOp(Op):
    """Work for all workers, on the buffers that it reads and then those that it writes.

    At the `exec` level the body is one `nn` op between `exec.read` and `exec.write`; tiling replaces it with a grid.
    """

    name = "exec.kernel"
    sym_name = prop_def(StringAttr)
    schedule = opt_prop_def(Schedule)
    body = region_def("single_block")
    traits = traits_def(*SYMBOL)

    def verify_(self) -> None:
        for argument in self.body.block.args:
            layout_of(argument)

    @property
    def work(self) -> Op:
        """The op that says what an untiled kernel computes."""
        ops = [op for op in self.body.block.ops if not isinstance(op, ReadOp | WriteOp)]
        self.require(len(ops) == 1, f"@{self.sym_name.data} must hold one op besides reads and writes")
        assert isinstance(ops[0], Op)
        return ops[0]

    def buffers(self) -> dict[str, SSAValue]:
        """The buffer behind each operand and result of `work`, by its name in the op."""
        work = self.work
        buffers = {name: value for name, value in work.named_operands().items() if value is not None}
        for name, value in buffers.items():
            buffers[name] = value.owner.buffer if isinstance(value.owner, ReadOp) else value
        for name, _ in work.get_irdl_definition().results:
            write = getattr(work, name).get_user_of_unique_use()
            self.require(isinstance(write, WriteOp), f"@{self.sym_name.data} must write each result once")
            buffers[name] = write.buffer
        return buffers


@irdl_op_definition
class ReadOp(Op):
    """A buffer's contents as a tensor."""

    name = "exec.read"
    buffer = operand_def(Buffer)
    result = result_def(nn.Tensor)

    def verify_(self) -> None:
        self.require(self.buffer.type.tensor == self.result.type, "the tensor must match its buffer")  # type: ignore[attr-defined]


@irdl_op_definition
class WriteOp(Op):
    """Puts a tensor in a buffer."""

    name = "exec.write"
    value = operand_def(nn.Tensor)
    buffer = operand_def(Buffer)

    def verify_(self) -> None:
        self.require(self.buffer.type.tensor == self.value.type, "the tensor must match its buffer")  # type: ignore[attr-defined]


@irdl_op_definition
class PackOp(Op):
    """Copies a stored matrix, or its transpose, into the format and layout that kernels read.

    `scales` multiply each `block = [rows, columns]` of `stored`. Then `stored` starts where a block does, so it may
    have more rows than are wanted: the last ones are copied.
    """

    name = "exec.pack"
    stored = operand_def(Buffer)
    packed = operand_def(Buffer)
    scales = opt_operand_def(Buffer)
    transposed = prop_def(Flag, default_value=Flag(False))
    block = prop_def(Items, default_value=Items(()))

    def verify_(self) -> None:
        stored, packed = layout_of(self.stored).shape, layout_of(self.packed).shape
        wanted, same = packed[:: -1 if self.transposed.data else 1], 1 if self.scales else 0
        self.require(len(stored) == 2 and wanted[same:] == stored[same:], "the shapes differ")
        sizes = [type(size) is int and size > 0 for size in self.block.data]
        self.require(sizes == [True, True] * same, "scales and a block of two sizes go together")
        self.require(not self.scales or len(layout_of(self.scales).shape) == 2, "scales are a matrix")


@irdl_op_definition
class FetchOp(Op):
    """Starts to read from disk the matrices of a mapped `stack` that `nn.sort_by_expert`'s results name."""

    name = "exec.fetch"
    order = operand_def(Buffer)
    runs = operand_def(Buffer)
    stack = operand_def(Buffer)

    def verify_(self) -> None:
        stack = layout_of(self.stack)
        self.require(stack.mapped and layout_of(self.runs).shape == (stack.shape[0], 3), "needs a mapped stack's runs")


@irdl_op_definition
class ProgramOp(nn.ProgramLike):
    """Dispatches kernels on its arguments, inputs then outputs, and on memory of its own.

    The runtime checks two kinds of promise before a call: `index_limits = [["tokens", 100]]` keeps the values of an
    input below a limit, and `at_most = [["tokens", "cache_rows"]]` keeps one named size within another.

    `trails = [["window_slots", 1, 127, 10]]` names each input that holds a trail's slots, with the `span` and `back` of
    `nn.cache`, and how many of those slots a page holds.
    """

    name = "exec.program"
    index_limits = prop_def(Items, default_value=Items(()))
    at_most = prop_def(Items, default_value=Items(()))
    traits = traits_def(*SYMBOL)

    def verify_(self) -> None:
        names = self.inputs.data + self.outputs.data
        self.require(len(names) == len(self.body.block.args), "each argument needs a name in `inputs` or `outputs`")
        self.verify_interface()
        for argument in self.body.block.args:
            layout_of(argument)
        for name in ("index_limits", "at_most"):
            pairs = all(isinstance(pair, tuple) and len(pair) == 2 for pair in getattr(self, name).data)
            self.require(pairs, f"{name} must be a list of pairs")
        fits = all(name in self.inputs.data and type(limit) is int for name, limit in self.index_limits.data)
        self.require(fits, "each of index_limits is an input's name and a number")


class MemoryOp(Op):
    """A buffer at byte `offset` of one of the program's regions of memory."""

    offset = opt_prop_def(Int)
    result = result_def(Buffer)

    def verify_(self) -> None:
        self.require(self.offset is None or self.offset.data >= 0, "the offset cannot be negative")


@irdl_op_definition
class AllocOp(MemoryOp):
    """Scratch memory in the arena. Buffers that are never in use between the same two barriers may overlap."""

    name = "exec.alloc"


@irdl_op_definition
class CacheOp(MemoryOp):
    """A layer's share of each page of the cache. Its first stride is the size of a whole page.

    It has a row for each `ratio` positions. With a `trail`, it lies only in the pages of that input's slots.
    """

    name = "exec.cache"
    ratio = prop_def(Int, default_value=Int(1))
    trail = opt_prop_def(StringAttr)

    def verify_(self) -> None:
        super().verify_()
        self.require(self.ratio.data > 0, "ratio must be positive")


@irdl_op_definition
class WeightOp(MemoryOp, nn.WeightLike):
    """A weight, filled at load by calls of the program `loader`, or by a plain copy if it has none.

    A `streamed` one lies in a GPU's arena, and is filled before each phase that reads it. Of a mapped one, only the
    table is filled.
    """

    name = "exec.weight"
    loader = opt_prop_def(StringAttr)
    streamed = prop_def(Flag, default_value=Flag(False))

    @property
    def as_mapped(self) -> Mapped:
        scales = self.scales
        return Mapped(self.stored.format, SCALE_FORMATS[scales.format], scales.block) if scales else Mapped()

    def verify_(self) -> None:
        super().verify_()
        layout = layout_of(self.result)
        self.verify_cut(layout.shape)
        self.verify_scales(layout.shape, layout.format)
        if layout.mapped:
            is_plain = not (self.transposed.data or self.loader or self.streamed.data)
            as_stored = layout.mapped == self.as_mapped and layout.mapped_parts[0].format is self.stored.format
            self.require(is_plain and as_stored, "a mapped weight lies as it is stored")


@irdl_op_definition
class ConstantOp(MemoryOp):
    """Float32 values that lie among the weights."""

    name = "exec.constant"
    values = prop_def(Items)

    def verify_(self) -> None:
        super().verify_()
        self.require(all(type(value) in (int, float) for value in self.values.data), "values must be numbers")


@irdl_op_definition
class ViewOp(Op):
    """The memory of `buffer` from byte `offset` on, with another shape and strides."""

    name = "exec.view"
    buffer = operand_def(Buffer)
    offset = prop_def(Int, default_value=Int(0))
    result = result_def(Buffer)

    def verify_(self) -> None:
        self.require(self.offset.data >= 0, "the offset cannot be negative")


@irdl_op_definition
class DispatchOp(Op):
    """Starts a kernel: `exec.dispatch @add[%x, %y][%sum]`. Dispatches between two barriers may run at the same time.

    It is skipped unless each named size in `when = [["tokens", 1, 8]]` lies in its range. So one result can have a
    kernel for few tokens and another for many. With `host_rows`, it calls a program of the module `@host`, which
    takes that many.
    """

    name = "exec.dispatch"
    callee = prop_def(StringAttr)
    reads = var_operand_def(Buffer)
    writes = var_operand_def(Buffer)
    when = prop_def(Items, default_value=Items(()))
    host_rows = prop_def(Int, default_value=Int(0))
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_(self) -> None:
        for limits in self.when.data:
            is_range = isinstance(limits, tuple) and list(map(type, limits)) == [str, int, int]
            self.require(is_range, 'a condition must look like [["tokens", 1, 8]]')


@irdl_op_definition
class BarrierOp(Op):
    """Waits until every earlier dispatch has finished."""

    name = "exec.barrier"


def is_scratch(op: object) -> TypeGuard[MemoryOp]:
    """Whether it is a buffer of the arena."""
    return isinstance(op, AllocOp) or (isinstance(op, WeightOp) and op.streamed.data)


def dispatches_on(buffer: SSAValue) -> Iterator[DispatchOp]:
    for user in (use.operation for use in buffer.uses):
        if isinstance(user, ViewOp):
            yield from dispatches_on(user.result)
        elif isinstance(user, DispatchOp):
            yield user


def root_of(buffer: SSAValue) -> tuple[SSAValue, int]:
    """The argument or memory op that a buffer is a view of, and the view's offset in it."""
    offset = 0
    while isinstance(view := buffer.owner, ViewOp):
        buffer, offset = view.buffer, offset + view.offset.data
    return buffer, offset


Exec = Dialect("exec", ops_in(globals()), [Buffer, Schedule])
