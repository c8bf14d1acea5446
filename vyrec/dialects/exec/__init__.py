"""The `exec` dialect: kernels, and the programs that give them memory and dispatch them."""

from xdsl.ir import Dialect

from vyrec.dialects.buffer import Buffer
from vyrec.dialects.exec.kernel import (
    FetchOp,
    FetchRowsOp,
    KernelOp,
    PackOp,
    ReadOp,
    RepackOp,
    WriteOp,
    buffer_of,
    consumers_of,
    is_produced,
    stored_format,
    unique_name,
)
from vyrec.dialects.exec.loader import Input, LoaderOp, inputs_of, loader_of, rounds_stochastically
from vyrec.dialects.exec.memory import AllocOp, CacheOp, ConstantOp, MemoryOp, ViewOp, WeightOp, is_scratch, root_of
from vyrec.dialects.exec.program import BarrierOp, DispatchOp, ProgramOp, dispatches_on
from vyrec.dialects.exec.schedule import Schedule, Tiling
from vyrec.dialects.exec.summary import STREAMS, SUMMARY, KernelSummary, Summary, check_summary, summary_of
from vyrec.dialects.syntax import ops_in

Exec = Dialect("exec", ops_in(globals()), [Buffer, Input, Schedule, Summary])
