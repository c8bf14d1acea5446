"""On a GPU, give a program that reads weights a second list of dispatches, for decode and small batches.

Each barrier costs a GPU microseconds, and that decides the speed of decoding. Later passes rewrite the second list to
have fewer barriers, in ways that would waste work in a prefill.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.shortcuts import ops_of
from vyrec.dialects.syntax import Items
from vyrec.dialects.traversal import children
from vyrec.passes.backend import BackendPass
from vyrec.targets.gpu import SMALL_BATCH


def specialise(program: exec.ProgramOp, size: str) -> None:
    """The two lists share weights and caches, but not scratch buffers."""
    body, twins = program.body.block, dict[SSAValue, SSAValue]()
    prefill, decode = Items(((size, SMALL_BATCH + 1, UNBOUNDED),)), Items(((size, 1, SMALL_BATCH),))
    for op in ops_of(body):
        if isinstance(op, exec.AllocOp | exec.ViewOp | exec.DispatchOp | exec.BarrierOp):
            body.add_op(twin := op.clone_without_regions(twins))
            if isinstance(op, exec.DispatchOp) and isinstance(twin, exec.DispatchOp):
                op.when, twin.when = prefill, decode


@dataclass(frozen=True)
class SpecialiseForDecode(BackendPass):
    name = "specialise-for-decode"

    def rewrite(self, module: ModuleOp) -> None:
        for program in (program for program in children(module, exec.ProgramOp) if program.largest):
            ops, size = list(program.body.block.ops), next(iter(program.largest))
            is_plain = not any(isinstance(op, exec.DispatchOp) and op.when.data for op in ops)
            if is_plain and any(isinstance(op, exec.WeightOp) for op in ops):
                specialise(program, size)
