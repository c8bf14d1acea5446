"""Generate the loop that CPU workers run, so that a whole program is one native call.

Each program becomes a table, with a row for each dispatch, and every worker walks it. A worker runs its own share of
a dispatch's tasks, which are consecutive, so that its weights are one stream. There are no barriers: it waits only for
the dispatches whose memory the next one shares. Meanwhile it steals their tasks, and then prefetches its own weights.

No worker is needed for progress, so one that is slow, sleeps or comes late only loses its tasks to the others.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, i64

from vyrec.backends.cpu.generate_workers.emitting import Words, function, relax, wait_while
from vyrec.backends.cpu.generate_workers.lookahead import prefetch
from vyrec.backends.cpu.generate_workers.queues import counter_of, drain, tracing
from vyrec.backends.cpu.generate_workers.table import call_kernel, choose_table, count_tasks, table_of
from vyrec.backends.cpu.generate_workers.walk import finish, work
from vyrec.backends.cpu.llvm import cpu_of
from vyrec.dialects import exec, vec
from vyrec.dialects.emitter import Variable
from vyrec.dialects.traversal import children
from vyrec.passes.backend import BackendPass
from vyrec.runtime import abi
from vyrec.runtime.abi import OPEN, RUN, START_BARRIER

IDLE_SPINS = 20_000


def record_time(control: Words, field: int) -> None:
    for trace in tracing(control):
        trace[field] = control.e.system("clock")


def run(tables: list[list[int]]) -> vec.FunctionOp:
    """`vyrec_run(control, program, slots, workers, profile)` lets workers in, works, and waits until all have left."""
    e = function(vec.pointer, i64, vec.pointer, i64, vec.pointer)
    pointer, program, slots, workers, profile = e.arguments
    choose_table(e, pointer, program, tables)
    control = Words(e, pointer)
    control[abi.SLOTS], control[abi.WORKERS], control[abi.PROFILE] = slots, workers, profile
    for number in e.loop(0, abi.WINDOW):
        counter_of(control, number)[0] = control[abi.ORIGIN]
    record_time(control, abi.RUN_START)
    control.atomic("add", START_BARRIER, RUN + OPEN)
    tasks = e.call("vyrec_work", pointer, 0)
    control.atomic("add", START_BARRIER, -OPEN)
    wait_while(e, lambda: (control.atomic("load", START_BARRIER) & (OPEN - 1)).differs(0))
    control[abi.ORIGIN] += tasks
    record_time(control, abi.RUN_END)
    return e.finish(abi.RUN_SYMBOL, role="entry")


def worker_loop() -> vec.FunctionOp:
    """`vyrec_help(control, worker)` joins each run once. It gives 1 after an idle while, or 0 if it was stopped."""
    e = function(vec.pointer, i64)
    control, worker = Words(e, e.arguments[0]), e.arguments[1]
    spins, joined = Variable(e.scalar(0)), Variable(e.scalar(0))
    for _ in e.repeat(lambda: (spins.value < IDLE_SPINS) & control.atomic("load", abi.STOP).equals(0), [spins, joined]):
        state = control.atomic("load", START_BARRIER)
        with e.when((state & OPEN).differs(0) & (state // RUN).differs(joined.value), [spins, joined]):
            entered = control.atomic("add", START_BARRIER, 1)
            with e.when((entered & OPEN).differs(0), [spins, joined]):
                e.call(
                    "vyrec_work", control.base, worker.equals(abi.ANY_WORKER).select((entered & (OPEN - 1)) + 1, worker)
                )
                spins.value, joined.value = e.scalar(0), entered // RUN
            control.atomic("add", START_BARRIER, -1)
        relax(e, spins)
    return e.finish(abi.HELP_SYMBOL, control.atomic("load", abi.STOP).equals(0).to(i64, signed=False), role="entry")


@dataclass(frozen=True)
class GenerateWorkers(BackendPass):
    """Generate the loop that CPU workers run, so that a whole program is one native call.

    A waiting worker prefetches up to `lookahead` bytes of its weights; by default, half of its second-level cache.
    """

    name = "generate-workers"
    is_required = True
    lookahead: int | None = None

    def rewrite(self, module: ModuleOp) -> None:
        functions = children(module, vec.FunctionOp)
        if any(function.role.data == "entry" for function in functions):
            return
        kernels = {function.sym_name.data: function for function in functions if function.role.data == "kernel"}
        tables = [table_of(program, kernels) for program in children(module, exec.ProgramOp)]
        room = cpu_of(module).l2 // 2 if self.lookahead is None else self.lookahead
        helpers = call_kernel(kernels), count_tasks(), drain(), prefetch(room), finish(), work()
        module.body.block.add_ops([*helpers, run(tables), worker_loop()])
