"""The loop of one worker over a program's table."""

from xdsl.dialects.builtin import i64

from vyrec.backends.cpu.generate_workers.emitting import Words, each_bit, function, relax
from vyrec.backends.cpu.generate_workers.lookahead import CURSOR_BYTES, follow_worker, start_cursor
from vyrec.backends.cpu.generate_workers.queues import (
    BASE,
    JOB_BYTES,
    NUMBER,
    ROW,
    TASKS,
    WorkerTasks,
    counter_of,
    node_of,
)
from vyrec.backends.cpu.generate_workers.table import END, EVERY_ROW, KERNEL, LENGTH, OLDEST, WAITS, TableRow
from vyrec.dialects import vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.runtime.abi import ORIGIN, WINDOW, WORKERS


def job_of(jobs: Words, number: Value) -> Words:
    return Words(jobs.e, jobs.base, number % WINDOW * JOB_BYTES)


def is_unfinished(control: Words, job: Words) -> Value:
    return counter_of(control, job[NUMBER]).atomic("load", 0) < job[BASE] + job[TASKS]


def steal(control: Words, job: Words, worker: Value) -> None:
    """From the next workers of its own node first, whose weights are near."""
    e, workers, (start, count) = control.e, control[WORKERS], node_of(control, worker)
    distance = Variable(e.scalar(1))
    for _ in e.repeat(lambda: (distance.value < workers) & is_unfinished(control, job), [distance]):
        near = start + (worker - start + distance.value) % count
        far = (start + count + (worker + distance.value) % (workers - count).max(1)) % workers
        e.call("vyrec_drain", control.base, job.base, job.start, (distance.value < count).select(near, far), worker)
        distance.value += 1


def finish() -> vec.FunctionOp:
    """Returns once the rows in a mask of `WAITS` are done. It takes what is left of them, and then prefetches."""
    e = function(vec.pointer, vec.pointer, vec.pointer, i64, i64, i64)
    pointer, records, cursor, worker, number, awaited = e.arguments
    control, jobs = Words(e, pointer), Words(e, records)
    for back in each_bit(e, awaited):
        steal(control, job_of(jobs, number - 1 - back), worker)
    for back in each_bit(e, awaited):
        job, spins = job_of(jobs, number - 1 - back), Variable(e.scalar(0))
        for _ in e.repeat(lambda job=job: is_unfinished(control, job), [spins]):  # type: ignore[misc]
            with e.when(e.call("vyrec_prefetch", pointer, cursor, worker).equals(0), [spins]):
                relax(e, spins)
    return e.finish("vyrec_finish")


def work() -> vec.FunctionOp:
    """Returns once the current program is done, and gives the number of its tasks."""
    e = function(vec.pointer, i64)
    control, worker = Words(e, e.arguments[0]), e.arguments[1] % e.load(i64, e.arguments[0], WORKERS)
    sizes = WINDOW * JOB_BYTES, CURSOR_BYTES
    jobs, cursor = (Words(e, e.emit(vec.LocalOp, vec.pointer, size=size)) for size in sizes)
    start_cursor(cursor)
    for place in e.loop(0, WINDOW):
        job = job_of(jobs, place)
        job[BASE], job[TASKS] = control[ORIGIN], 0
    start, number, pending, total = (Variable(e.scalar(0)) for _ in range(4))

    def wait_for(rows: Value) -> None:
        with e.when(rows.differs(0)):
            e.call("vyrec_finish", control.base, jobs.base, cursor.base, worker, number.value, rows)
        pending.value ^= rows

    def has_rows() -> Value:
        return TableRow(control, start.value).fields[KERNEL].differs(END)

    for _ in e.repeat(has_rows, [start, number, pending, total]):
        row, tasks = TableRow(control, start.value), e.call("vyrec_count_tasks", control.base, start.value)
        wait_for(pending.value & (tasks > 0).select(row.fields[WAITS], OLDEST))
        job = job_of(jobs, number.value)
        job[BASE] += job[TASKS]
        job[ROW], job[TASKS], job[NUMBER] = start.value, tasks, number.value
        e.call("vyrec_drain", control.base, jobs.base, job.start, worker, worker)
        follow_worker(cursor, row, WorkerTasks(control, row, tasks, worker).size)
        pending.value = (pending.value << 1 | (tasks > 0).to(i64, signed=False)) & EVERY_ROW
        start.value, number.value, total.value = start.value + row.fields[LENGTH], number.value + 1, total.value + tasks
    wait_for(pending.value)
    return e.finish("vyrec_work", total.value)
