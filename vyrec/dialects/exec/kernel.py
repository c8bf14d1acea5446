"""Kernels, and the ops that only their bodies hold."""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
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
from vyrec.dialects.shortcuts import IsolatedFromAbove
from vyrec.dialects.syntax import Flag, Items, Op

SYMBOL = (IsolatedFromAbove(), SymbolOpInterface(), NoTerminator())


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
