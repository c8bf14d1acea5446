"""Rules that span several ops: of calls, of memory in programs, and of accesses in kernels."""

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec, matrix
from vyrec.dialects.module import host_of
from vyrec.dialects.rules.accesses import verify_accesses
from vyrec.dialects.rules.barriers import verify_barriers, verify_pending
from vyrec.dialects.rules.calls import verify_calls
from vyrec.dialects.rules.extents import verify_extents
from vyrec.dialects.rules.hazards import verify_hazards
from vyrec.dialects.rules.task_races import verify_task_races
from vyrec.dialects.traversal import children, descendants


def verify_rules(module: ModuleOp) -> None:
    """The module's ops and references must be valid already."""
    if host := host_of(module):
        verify_rules(host)
    verify_calls(module)
    for program in children(module, exec.ProgramOp):
        verify_extents(program)
        verify_hazards(program)
    verify_accesses(module)
    verify_task_races(module)
    verify_barriers(module)
    for op in descendants(module, matrix.GroupFmaOp):
        verify_pending(op)
