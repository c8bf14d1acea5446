"""Removes the dispatches and kernels that a rewrite has left without use."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec
from vyrec.dialects.exec.sizes import all_dispatches
from vyrec.dialects.module import symbols


def erase_unused_kernels(module: ModuleOp, names: set[str]) -> None:
    """Those of the named ones that no dispatch starts any more."""
    if names:
        known, used = symbols(module), {op.callee.data for op in all_dispatches(module)}
        for name in names - used:
            Rewriter.erase_op(known[name])


def starts_phase(dispatch: exec.DispatchOp) -> bool:
    earlier = dispatch.prev_op
    while earlier is not None and not isinstance(earlier, exec.DispatchOp | exec.BarrierOp):
        earlier = earlier.prev_op
    return not isinstance(earlier, exec.DispatchOp)


def erase_if_unread(dispatch: exec.DispatchOp) -> None:
    """Remove a dispatch, and its buffers, if nothing else uses what it writes."""
    if dispatch.parent and all(isinstance(b.owner, exec.AllocOp) and b.has_one_use() for b in dispatch.writes):
        block, barrier = dispatch.parent, dispatch.next_op
        if isinstance(barrier, exec.BarrierOp) and starts_phase(dispatch):
            block.erase_op(barrier)
        for op in (dispatch, *(buffer.owner for buffer in dispatch.writes)):
            block.erase_op(op)  # type: ignore[arg-type]
