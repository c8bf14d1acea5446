"""What a `vec` op does to a GPU's device memory, for the passes that move loads."""

from xdsl.ir import Operation
from xdsl.traits import MemoryReadEffect

from vyrec.dialects import simt, vec


def is_barrier(op: Operation) -> bool:
    return isinstance(op, vec.SystemOp) and op.kind.data == "barrier"


def is_device_access(op: Operation) -> bool:
    return isinstance(op, vec.AccessOp) and not isinstance(op.base.owner, vec.LocalOp)


def is_device_load(op: Operation) -> bool:
    return is_device_access(op) and op.has_trait(MemoryReadEffect)


def is_device_store(op: Operation) -> bool:
    return is_device_access(op) and not is_device_load(op) and not isinstance(op, simt.PrefetchOp)
