"""Let the host compute CPU-offloaded experts for as many rows as it takes, and the GPU only for more."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from vyrec.dialects import exec
from vyrec.dialects.buffer import layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED, dispatches_of
from vyrec.dialects.shortcuts import ops_of
from vyrec.dialects.traversal import children
from vyrec.passes.exec.erasing import erase_unused_kernels
from vyrec.passes.exec.predicates import is_small_batch, narrowed
from vyrec.targets.gpu import SMALL_BATCH


def writers_of(buffer: SSAValue) -> list[exec.DispatchOp]:
    root = exec.root_of(buffer)[0]
    users = exec.dispatches_on(root) if isinstance(root.owner, exec.AllocOp) else ()
    return [user for user in users if any(exec.root_of(written)[0] is root for written in user.writes)]


def gpu_counterparts(call: exec.DispatchOp) -> list[exec.DispatchOp]:
    """The GPU's dispatches that serve only to compute what the host's call does."""
    found = [writer for buffer in call.writes for writer in writers_of(buffer) if writer is not call]
    for dispatch in found:  # It grows, so a writer is looked at again after each of its readers.
        for writer in (writer for buffer in dispatch.reads for writer in writers_of(buffer)):
            users = {user for buffer in writer.writes for user in exec.dispatches_on(exec.root_of(buffer)[0])}
            is_output = any(not exec.is_scratch(exec.root_of(buffer)[0].owner) for buffer in writer.writes)
            if writer not in found and not is_output and users <= {writer, *found}:
                found.append(writer)
    return found


@dataclass(frozen=True)
class ChooseDevices(ModulePass):
    name = "choose-devices"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernels = set[str]()
        for program in children(op, exec.ProgramOp):
            dispatches = dispatches_of(program)
            for call in (calls := [dispatch for dispatch in dispatches if dispatch.host_rows.data]):
                size, most = str(layout_of(call.operands[-1]).shape[0]), call.host_rows.data
                # A small batch has no more outputs than tokens.
                largest = min(program.largest[size], SMALL_BATCH if is_small_batch(call.when) else UNBOUNDED)
                ranges = dict.fromkeys(gpu_counterparts(call), (most + 1, UNBOUNDED * (most < largest)))
                kernels.update(dispatch.callee.data for dispatch in ranges)
                for dispatch, limits in (ranges | {call: (1, most)}).items():
                    if when := narrowed(dispatch.when, size, *limits):
                        dispatch.when = when
                    else:
                        Rewriter.erase_op(dispatch)
            for buffer in reversed(ops_of(program.body.block)) if calls else ():
                if isinstance(buffer, exec.MemoryOp | exec.ViewOp) and not buffer.result.uses:
                    Rewriter.erase_op(buffer)
        erase_unused_kernels(op, kernels)
