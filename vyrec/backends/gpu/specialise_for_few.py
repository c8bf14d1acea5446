"""On a GPU, give a program that reads weights a second list of dispatches, which runs when there are few tokens.

Each phase costs a GPU microseconds, and that decides the speed of decoding. Later passes rewrite the second list to
have fewer phases, in ways that would waste work on many tokens.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.dialects import exec
from vyrec.dialects.shortcuts import ops_of
from vyrec.dialects.syntax import Items
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.sites import FEW_ROWS, LARGEST_SIZE


def specialise(program: exec.ProgramOp, size: str) -> None:
    """The two lists share weights and caches, but not scratch buffers."""
    body, twins = program.body.block, dict[SSAValue, SSAValue]()
    many, few = Items(((size, FEW_ROWS + 1, LARGEST_SIZE),)), Items(((size, 1, FEW_ROWS),))
    for op in ops_of(body):
        if isinstance(op, exec.AllocOp | exec.ViewOp | exec.DispatchOp | exec.BarrierOp):
            body.add_op(twin := op.clone_without_regions(twins))
            if isinstance(op, exec.DispatchOp) and isinstance(twin, exec.DispatchOp):
                op.when, twin.when = many, few


@dataclass(frozen=True)
class SpecialiseForFew(BackendPass):
    name = "specialise-for-few"

    def rewrite(self, module: ModuleOp) -> None:
        for program in (program for program in module.ops if isinstance(program, exec.ProgramOp) and program.largest):
            ops, size = list(program.body.block.ops), next(iter(program.largest))
            is_plain = not any(isinstance(op, exec.DispatchOp) and op.when.data for op in ops)
            if is_plain and any(isinstance(op, exec.WeightOp) for op in ops):
                specialise(program, size)
