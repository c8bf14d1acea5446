"""The buffers of a program: scratch memory, the KV cache, weights and views."""

from typing import TypeGuard

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)

from vyrec.dialects import nn
from vyrec.dialects.buffer import Buffer, Mapped, layout_of
from vyrec.dialects.exec.loader import inputs_of
from vyrec.dialects.syntax import Flag, Int, Items, Op
from vyrec.formats.scaled import SCALE_FORMATS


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
    """A layer's part of each page of the cache. Its first stride is the size of a whole page.

    It has a row for each `ratio` positions. With a `sliding`, it lies only in the pages of that input's slots. A
    `recurrent` one lies only in the pages of recurrent states. `shared` is as in `nn.cache`.
    """

    name = "exec.cache"
    ratio = prop_def(Int, default_value=Int(1))
    sliding = opt_prop_def(StringAttr)
    recurrent = prop_def(Flag, default_value=Flag(False))
    shared = prop_def(Flag, default_value=Flag(False))

    @property
    def is_full_attention(self) -> bool:
        return self.sliding is None and not self.recurrent.data

    def verify_(self) -> None:
        super().verify_()
        self.require(self.ratio.data > 0, "ratio must be positive")


@irdl_op_definition
class WeightOp(MemoryOp, nn.WeightLike):
    """A weight, filled at load by calls of the program `loader`, or by a plain copy if it has none.

    A `streamed` one lies in a GPU's arena, and is filled before each phase that reads it. Of a mapped one, only the
    table is filled. A call computes at most `piece_rows` rows of one with `inputs`. With `from_twin`, its loader
    reads the host's copy in place of the checkpoint.
    """

    name = "exec.weight"
    loader = opt_prop_def(StringAttr)
    streamed = prop_def(Flag, default_value=Flag(False))
    from_twin = prop_def(Flag, default_value=Flag(False))
    piece_rows = prop_def(Int, default_value=Int(0))

    @property
    def as_mapped(self) -> Mapped:
        scales = self.scales
        return Mapped(self.stored.format, SCALE_FORMATS[scales.format], scales.block) if scales else Mapped()

    def verify_(self) -> None:
        super().verify_()
        layout = layout_of(self.result)
        self.verify_cut(layout.shape)
        self.verify_scales(layout.shape, layout.format)
        self.require(self.loader or not self.inputs, "a weight with `inputs` needs a loader")
        self.require(self.piece_rows.data >= 0, "piece_rows cannot be negative")
        self.require(self.twin or not self.from_twin.data, "from_twin needs a `twin`")
        inputs_of(self)
        if layout.mapped:
            is_plain = not (self.transposed.data or self.loader or self.streamed.data or self.picks)
            is_plain &= not self.scales or self.scales.can_be_mapped
            as_stored = layout.mapped == self.as_mapped and layout.mapped_parts[0].format is self.stored.format
            self.require(is_plain and as_stored, "a mapped weight lies as it is stored")


@irdl_op_definition
class ConstantOp(MemoryOp):
    """Float32 values that lie among the weights. `ranks_of` is as in `nn.constant`."""

    name = "exec.constant"
    values = prop_def(Items)
    ranks_of = opt_prop_def(StringAttr)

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


def is_scratch(op: object) -> TypeGuard[MemoryOp]:
    """Whether it is a buffer of the arena."""
    return isinstance(op, AllocOp) or (isinstance(op, WeightOp) and op.streamed.data)


def root_of(buffer: SSAValue) -> tuple[SSAValue, int]:
    """The argument or memory op that a buffer is a view of, and the view's offset in it."""
    offset = 0
    while isinstance(view := buffer.owner, ViewOp):
        buffer, offset = view.buffer, offset + view.offset.data
    return buffer, offset
