"""The `simt` dialect: what only some GPUs let a kernel do. Its ops stand among those of `vec`."""

from xdsl.dialects.builtin import VectorType, i1, i32, i64
from xdsl.ir import Dialect, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, prop_def, result_def, traits_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure

from vyrec.dialects import vec
from vyrec.dialects.alu import lanes_of
from vyrec.dialects.shortcuts import ops_inside
from vyrec.dialects.syntax import Flag, Int, Items, Op, ops_in
from vyrec.dialects.traversal import descendants

MOST_PREFETCHED = 1 << 16


@irdl_op_definition
class CopyOp(vec.AccessOp):
    """Starts to copy 16 bytes a lane to shared memory, from `source + source_offset + source_spread`.

    Lanes outside `filled` read nothing, and write zeros.
    """

    name = "simt.copy"
    spread = operand_def(VectorType)
    source = operand_def(vec.Pointer)
    source_offset = operand_def(i64)
    source_spread = operand_def(VectorType)
    filled = opt_operand_def(VectorType)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    def verify_(self) -> None:
        self.require(is_shared(self.base) and not is_shared(self.source), "it copies from device to shared memory")
        lanes = lanes_of(self.spread.type)
        words, addresses = vec.vector(lanes, i32), vec.vector(lanes, i64)
        are_offsets = self.spread.type == words and self.source_spread.type in (words, addresses)
        self.require(are_offsets, "both spreads have an i32 for each lane, or the source's an i64")
        self.require(self.filled is None or self.filled.type == vec.vector(lanes, i1), "filled has an i1 for each lane")


@irdl_op_definition
class AwaitCopiesOp(vec.AccessOp):
    """Waits for all the copies that these lanes have started. It counts as their write to `base`."""

    name = "simt.await_copies"
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class ProxyFenceOp(vec.AccessOp):
    """Lets a `matrix.group_fma` after the next barrier see what these lanes wrote to `base`. It counts as a write."""

    name = "simt.proxy_fence"
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class PrefetchOp(vec.AccessOp):
    """Asks for `size` bytes to be read into the cache of that `level`. They must lie within the buffer."""

    name = "simt.prefetch"
    size = prop_def(Int)
    level = prop_def(Int, default_value=Int(2))

    def verify_(self) -> None:
        self.require(0 < self.size.data <= MOST_PREFETCHED, f"the size must be from 1 to {MOST_PREFETCHED:,}")
        self.require(not is_shared(self.base), "it reads device memory")
        self.require(self.level.data in (1, 2), "the level is 1 or 2")


@irdl_op_definition
class AwaitInputsOp(Op):
    """Waits for the dispatches before this one. Until here, a kernel touches only memory that no dispatch writes.

    With `only`, it need wait only for the writers of the arguments with those numbers, which may then be read.
    """

    name = "simt.await_inputs"
    only = prop_def(Items, default_value=Items(()))

    def verify_(self) -> None:
        self.require(all(type(number) is int and number >= 0 for number in self.only.data), "only lists arguments")


@irdl_op_definition
class PermuteOp(vec.LaneOp):
    """Nibble `i` of `picks` says which byte of `low` and `high`, laid end to end, becomes byte `i`.

    With 8 added, it takes only that byte's sign, into all its bits.
    """

    name = "simt.permute"
    low = operand_def(VectorType)
    high = operand_def(VectorType)
    picks = operand_def(VectorType)

    def verify_(self) -> None:
        self.require({*self.operand_types, self.result.type} == {vec.vector(32, i32)}, "all four are vectors of i32")


@irdl_op_definition
class SharedOp(Op):
    """The workgroup's shared memory, from byte `start` on. The function that is launched says how much there is."""

    name = "simt.shared"
    start = operand_def(i32)
    result = result_def(vec.Pointer)
    traits = traits_def(Pure())


@irdl_op_definition
class BarrierOp(Op):
    """Waits until so many `subgroups` of the workgroup have reached a barrier with this `number`, from 1 to 15."""

    name = "simt.barrier"
    number = operand_def(i32)
    subgroups = prop_def(Int)

    def verify_(self) -> None:
        self.require(self.subgroups.data > 0, "it takes one subgroup or more")


class CounterOp(vec.AccessOp):
    def verify_(self) -> None:
        self.require(not is_shared(self.base), "a counter lies in device memory")


@irdl_op_definition
class AcquireOp(CounterOp):
    """Reads an i32 counter in each lane, and sees all that was written before the `simt.release`s that they count.

    With `from_host`, the counter lies in pinned memory, and the host has written it.
    """

    name = "simt.acquire"
    spread = operand_def(VectorType)
    from_host = prop_def(Flag, default_value=Flag(False))
    result = result_def(vec.vector(32, i32))


@irdl_op_definition
class ReleaseOp(CounterOp):
    """Adds 1 to an i32 counter, once for the subgroup."""

    name = "simt.release"
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class SignalOp(CounterOp):
    """Sets an i32 in pinned memory, once for the subgroup. A host that reads it sees all that was written before."""

    name = "simt.signal"
    value = operand_def(i32)
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class TrapOp(Op):
    """Ends the launch with an error."""

    name = "simt.trap"


def is_shared(pointer: SSAValue) -> bool:
    return isinstance(pointer.owner, vec.LocalOp | SharedOp)


def awaits_inputs(function: vec.FunctionOp) -> bool:
    return any(isinstance(op, AwaitInputsOp) and not op.only.data for op in ops_inside(function))


def early_inputs(function: vec.FunctionOp) -> set[int]:
    """The numbers of the arguments that it awaits ahead of the others."""
    return {number for op in descendants(function, AwaitInputsOp) for number in op.only.data}


Simt = Dialect("simt", ops_in(globals()), [])
