"""Each worker has a queue with its share of a dispatch's tasks, from which any worker may claim some.

The counters only grow. A dispatch takes the place of the one that lies a window before it, and counts on from where
that one ended, which is its `BASE`.
"""

from collections.abc import Iterator

from xdsl.dialects.builtin import i64

from vyrec.backends.cpu.generate_workers.emitting import Words, function
from vyrec.backends.cpu.generate_workers.table import COLUMNS, TableRow
from vyrec.dialects import vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.runtime import abi

ROW, BASE, TASKS, NUMBER, JOB_BYTES = range(0, 40, 8)
"""A worker's own record of a dispatch: where its row starts, its `BASE`, its tasks and its number."""
CLAIMS = 8
"""A claim takes one in so many of the tasks that are left. So claims shrink, and workers end together."""
STREAM_CLAIMS, STREAM_TASKS = 4, 16
"""A task prefetches the next one's weights only within a claim, so such claims are longer, up to so many tasks."""


def queue_of(control: Words, worker: Value) -> Words:
    return control.follow(abi.COUNTERS, abi.QUEUES + worker * abi.QUEUE_BYTES)


def counter_of(control: Words, number: Value) -> Words:
    """Of a dispatch's finished tasks."""
    return control.follow(abi.COUNTERS, number % abi.WINDOW * abi.LINE)


def node_of(control: Words, worker: Value) -> tuple[Value, Value]:
    """The first worker of its NUMA node, and how many that has."""
    queue = queue_of(control, worker)
    count = queue[abi.NODE_WORKERS]
    return queue[abi.NODE_START], count.equals(0).select(control[abi.WORKERS], count)


class WorkerTasks:
    """A worker's tasks. A node takes a slice of each matrix's columns, and its workers divide those tasks in order."""

    def __init__(self, control: Words, row: TableRow, tasks: Value, worker: Value) -> None:
        workers, columns, (start, count) = control[abi.WORKERS], row.stream(COLUMNS), node_of(control, worker)
        is_sliced = (count < workers) & columns.differs(0) & (tasks % columns.max(1)).equals(0)
        self._period = is_sliced.select(columns, tasks.max(1))
        self._first_column = self._period * start // workers
        self._width = self._period * (start + count) // workers - self._first_column
        of_node = tasks // self._period * self._width
        self._start = of_node * (worker - start) // count
        self.size = of_node * (worker - start + 1) // count - self._start

    def task(self, place: Value) -> Value:
        place += self._start
        return place // self._width * self._period + self._first_column + place % self._width

    def run_length(self, place: Value) -> Value:
        """How many tasks from that place on are consecutive."""
        return self._width - (place + self._start) % self._width


def claim_of(control: Words, row: TableRow, left: Value) -> Value:
    """How many tasks to take at once."""
    claims = control[abi.SLICES].max(CLAIMS)
    streamed = ((left + STREAM_CLAIMS - 1) // STREAM_CLAIMS).min(STREAM_TASKS)
    return ((left + claims - 1) // claims).max(row.stream(COLUMNS).equals(0).select(0, streamed))


def tracing(control: Words) -> Iterator[Words]:
    """What is emitted in the one iteration of this loop runs only if there is a trace."""
    with control.e.when(control[abi.TRACE].differs(0)):
        yield control.follow(abi.TRACE)


def record(control: Words, worker: Value, dispatch: Value, started: Value) -> None:
    ended = control.e.system("clock")
    control.follow(abi.PROFILE).atomic("add", dispatch * 8, ended - started)
    for trace in tracing(control):
        number = trace.atomic("add", abi.SPAN_COUNT, 1)
        with control.e.when(number < trace[abi.SPAN_ROOM]):
            for place, field in enumerate((worker, dispatch, started, ended)):
                trace[number * abi.SPAN_BYTES + abi.SPANS + 8 * place] = field


def drain() -> vec.FunctionOp:
    """`worker` runs what is left of a job in the queue of `owner`. After a cancel it only counts those tasks as done.

    Whoever sees a skipped task as done also sees the flag, so no task reads what was left unwritten.
    """
    e = function(vec.pointer, vec.pointer, i64, i64, i64)
    pointer, jobs, at, owner, worker = e.arguments
    control, job = Words(e, pointer), Words(e, jobs, at)
    base, end, number, queue = job[BASE], job[BASE] + job[TASKS], job[NUMBER], queue_of(control, owner)
    claimed = abi.CLAIMED + number % abi.WINDOW * 8
    seen = Variable(queue.atomic("load", claimed))
    with e.when(seen.value < end):
        row, is_profiled = TableRow(control, job[ROW]), control[abi.PROFILE].differs(0)
        share, done, started = (
            WorkerTasks(control, row, job[TASKS], owner),
            Variable(e.scalar(0)),
            Variable(e.scalar(0)),
        )
        with e.when(is_profiled, [started]):
            started.value = e.system("clock")
        for _ in e.repeat(lambda: (seen.value - base).max(0) < share.size, [seen, done]):
            first = (seen.value - base).max(0)
            length = claim_of(control, row, share.size - first).min(share.run_length(first))
            # The last claim marks the queue as empty, so that thieves need not work out its size.
            wanted = (first + length).equals(share.size).select(end, base + first + length)
            found = queue.atomic("compare_swap", claimed, seen.value, wanted)
            is_won = found.equals(seen.value)
            with e.when(is_won & control.atomic("load", abi.CANCELLED).equals(0)):
                e.call("vyrec_call_kernel", pointer, job[ROW], share.task(first), share.task(first) + length)
            seen.value, done.value = is_won.select(wanted, found), done.value + is_won.select(length, 0)
        with e.when(done.value > 0):
            counter_of(control, number).atomic("add", 0, done.value)
            with e.when(is_profiled):
                record(control, worker, number, started.value)
    return e.finish("vyrec_drain")
