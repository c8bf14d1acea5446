"""Kernels, and the ops that only their bodies hold."""

from collections.abc import Container
from itertools import count

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import BlockArgument, OpResult, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.traits import NoTerminator, SymbolOpInterface

from vyrec.dialects import nn
from vyrec.dialects.buffer import Buffer, layout_of
from vyrec.dialects.exec.schedule import Schedule
from vyrec.dialects.loop import GridOp
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS
from vyrec.dialects.shortcuts import IsolatedFromAbove
from vyrec.dialects.syntax import Flag, Int, Items, Op
from vyrec.dialects.traversal import children
from vyrec.formats.encoding import Format
from vyrec.formats.packings import Grouping
from vyrec.formats.scaled import QUANT_FORMATS

SYMBOL = (IsolatedFromAbove(), SymbolOpInterface(), NoTerminator())


@irdl_op_definition
class KernelOp(Op):
    """Work for all workers, on the buffers that it reads and then those that it writes.

    At the `exec` level the body is `nn` ops between `exec.read` and `exec.write`. The one at `root_at`, counted from 0,
    lays out the tasks. Those that its result flows through are its consumers, and the others its producers. Tiling
    replaces them all with one grid.
    """

    name = "exec.kernel"
    sym_name = prop_def(StringAttr)
    root_at = prop_def(Int, default_value=Int(0))
    schedule = opt_prop_def(Schedule)
    body = region_def("single_block")
    traits = traits_def(*SYMBOL)

    def verify_(self) -> None:
        for argument in self.body.block.args:
            layout_of(argument)

    @property
    def ops(self) -> list[Op]:
        """Those that say what an untiled kernel computes."""
        return [op for op in children(self, Op) if not isinstance(op, ReadOp | WriteOp)]

    @property
    def grid(self) -> GridOp | None:
        """Once it is tiled."""
        return last if isinstance(last := self.body.block.last_op, GridOp) else None

    @property
    def root(self) -> Op:
        ops, place = self.ops, self.root_at.data
        self.require(0 <= place < len(ops), f"@{self.sym_name.data} holds {len(ops)} ops, so none is at {place}")
        return ops[place]

    def buffers(self) -> dict[str, SSAValue]:
        """The buffer behind each operand and each written result of its ops, by its name there.

        The root's come first, and a later buffer whose name is taken gets a number.
        """
        root, buffers = self.root, dict[str, SSAValue]()
        for op in (root, *(op for op in self.ops if op is not root)):
            for name, value in op.named_operands().items():
                buffer = value and buffer_of(value)
                if isinstance(buffer, BlockArgument) and (op is root or buffer not in buffers.values()):
                    buffers[unique_name(name, buffers)] = buffer
        for write in children(self, WriteOp):
            self.require(isinstance(write.value, OpResult), f"@{self.sym_name.data} must write results of its ops")
            assert isinstance(write.value, OpResult) and isinstance(write.value.op, Op)
            name, _ = write.value.op.get_irdl_definition().results[write.value.index]
            buffers[unique_name(name, buffers)] = write.buffer
        return buffers


def unique_name(name: str, taken: Container[str]) -> str:
    return next(each for number in count(1) if (each := f"{name}{number}" if number > 1 else name) not in taken)


def buffer_of(operand: SSAValue) -> SSAValue:
    """That which an op of a kernel reads, or the operand itself if another op computes it."""
    return operand.owner.buffer if isinstance(operand.owner, ReadOp) else operand


def is_produced(operand: SSAValue) -> bool:
    """Whether another op of the kernel computes it."""
    return isinstance(operand.owner, nn.NnOp)


def consumers_of(op: nn.NnOp) -> list[nn.NnOp]:
    """The ops of a kernel that the result of `op` flows through."""
    user = next((use.operation for use in op.result.uses), None)
    return [user, *consumers_of(user)] if isinstance(user, nn.NnOp) else []


def stored_format(op: nn.NnOp) -> Format:
    """That in which the result of `op` leaves its kernel."""
    return nn.format_of([op, *consumers_of(op)][-1].result)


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

    With `stochastic`, a value rounds to a quant up or down, with the odds that make it right on average.
    """

    name = "exec.pack"
    stored = operand_def(Buffer)
    packed = operand_def(Buffer)
    scales = opt_operand_def(Buffer)
    transposed = prop_def(Flag, default_value=Flag(False))
    block = prop_def(Items, default_value=Items(()))
    stochastic = prop_def(Flag, default_value=Flag(False))

    def verify_(self) -> None:
        stored, packed = layout_of(self.stored).shape, layout_of(self.packed).shape
        wanted, same = packed[:: -1 if self.transposed.data else 1], 1 if self.scales else 0
        self.require(len(stored) == 2 and wanted[same:] == stored[same:], "the shapes differ")
        sizes = [type(size) is int and size > 0 for size in self.block.data]
        self.require(sizes == [True, True] * same, "scales and a block of two sizes go together")
        self.require(not self.scales or len(layout_of(self.scales).shape) == 2, "scales are a matrix")


@irdl_op_definition
class RepackOp(Op):
    """As `exec.pack`, for a matrix that lies in the tensors of a `packing`, which `formats/packings.py` describes.

    `quants` and `zeros` are words of entries in `format`. A scale covers a `group` of inputs, and `g_idx` says what
    `groups` holds. If the parts have more outputs than are wanted, the last ones are copied.
    """

    name = "exec.repack"
    packed = operand_def(Buffer)
    quants = operand_def(Buffer)
    scales = operand_def(Buffer)
    zeros = opt_operand_def(Buffer)
    groups = opt_operand_def(Buffer)
    factor = opt_operand_def(Buffer)
    packing = prop_def(StringAttr)
    format = prop_def(StringAttr)
    group = prop_def(Int)
    g_idx = prop_def(StringAttr, default_value=StringAttr(""))
    transposed = prop_def(Flag, default_value=Flag(False))
    irdl_options = OPTIONAL_OPERANDS

    @property
    def grouping(self) -> Grouping:
        formats = QUANT_FORMATS[self.format.data], layout_of(self.scales).format
        return Grouping(self.packing.data, *formats, self.group.data, self.zeros is not None, self.g_idx.data)

    def verify_(self) -> None:
        self.require(self.format.data in QUANT_FORMATS, f"format must be one of {', '.join(QUANT_FORMATS)}")
        self.require(not (fault := self.grouping.fault), fault or "")
        layouts = {role: layout_of(part) for role, part in self.named_operands().items() if part is not None}
        self.require(all(len(layout.shape) == 2 for layout in layouts.values()), "each operand is a matrix")
        given = {role: layout.format for role, layout in layouts.items() if role != "packed"}
        wanted = {role: part.format for role, part in self.grouping.parts.items()}
        self.require(given == wanted, "needs " + ", ".join(f"{role} in {format}" for role, format in wanted.items()))


@irdl_op_definition
class FetchOp(Op):
    """Starts to read from disk the matrices of a mapped `stack` that `nn.sort_by_expert`'s results name."""

    name = "exec.fetch"
    order = operand_def(Buffer)
    runs = operand_def(Buffer)
    stack = operand_def(Buffer)

    def verify_(self) -> None:
        stack = layout_of(self.stack)
        fits = len(stack.shape) == 3 and layout_of(self.runs).shape == (stack.shape[0], 3)
        self.require(stack.mapped and fits, "needs a mapped stack's runs")

    def accesses(self) -> dict[str, nn.Access]:
        return {"stack": nn.Gathered(by="", count=0)}  # It reads nothing itself.

    def domains(self) -> dict[str, nn.Domain]:
        experts, pairs = layout_of(self.stack).shape[0], layout_of(self.order).shape
        return {"order": nn.SortedPairs(experts), "runs": nn.ExpertOffsets(*pairs)}


@irdl_op_definition
class FetchRowsOp(Op):
    """Starts to read from disk the `rows` of a mapped `table` that `nn.look_up` will want."""

    name = "exec.fetch_rows"
    rows = operand_def(Buffer)
    table = operand_def(Buffer)

    def verify_(self) -> None:
        rows, table = layout_of(self.rows), layout_of(self.table)
        self.require(table.mapped and len(table.shape) == 2, "the table must be a mapped matrix")
        self.require(rows.format.is_integer and len(rows.shape) == 2, "rows must be a matrix of indices")

    def accesses(self) -> dict[str, nn.Access]:
        return {"rows": nn.SameRow(), "table": nn.Gathered(by="", count=0)}

    def domains(self) -> dict[str, nn.Domain]:
        return {"rows": nn.Index(layout_of(self.table).shape[0])}
