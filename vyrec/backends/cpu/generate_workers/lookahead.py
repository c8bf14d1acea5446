"""A worker that waits prefetches the weights of its later tasks, so that memory is busy while few cores compute.

Its cursor walks the table ahead of it. It passes over weights that a routing selects, but counts their bytes, since
they will go through the same cache.
"""

from xdsl.dialects.builtin import i64

from vyrec.backends.cpu.generate_workers.emitting import Words, each_bit, function, pointer_at
from vyrec.backends.cpu.generate_workers.queues import WorkerTasks
from vyrec.backends.cpu.generate_workers.table import COVER, END, KERNEL, LENGTH, TASK_BYTES, WEIGHTS, TableRow
from vyrec.dialects import vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.runtime.abi import LINE

ROW, TASKS, PLACE, OFFSET, ASKED, REACHED, CURSOR_BYTES = range(0, 56, 8)
"""The cursor's row, with its tasks once they are counted; a place in the worker's share, and a byte of that task.

`ASKED` counts the bytes of the worker's weights before the cursor, and `REACHED` those that it has used.
"""
UNCOUNTED = -1
STRETCH = 1024
"""Bytes of each weight between two looks at the awaited counter."""


def bytes_of(e: VecEmitter, row: TableRow, tasks: Value) -> Value:
    """Of the weights that so many of a row's tasks read."""
    size = Variable(e.scalar(0))
    for _ in each_bit(e, row.stream(WEIGHTS), [size]):
        size.value += tasks * row.stream(TASK_BYTES)
    return size.value


def move_to(cursor: Words, row: Value | int) -> None:
    cursor[ROW], cursor[TASKS], cursor[PLACE], cursor[OFFSET] = row, UNCOUNTED, 0, 0


def start_cursor(cursor: Words) -> None:
    move_to(cursor, 0)
    cursor[ASKED] = cursor[REACHED] = 0


def follow_worker(cursor: Words, row: TableRow, own_tasks: Value) -> None:
    """The worker has run its share of a row."""
    cursor[REACHED] += bytes_of(cursor.e, row, own_tasks)
    with cursor.e.when(cursor[ROW] <= row.fields.start):
        move_to(cursor, row.fields[LENGTH] + row.fields.start)
        cursor[ASKED] = cursor[REACHED]


def prefetch(room: int) -> vec.FunctionOp:
    """Moves the cursor one step, and gives 1. At the table's end, or `room` bytes ahead of the worker, it gives 0."""
    e = function(vec.pointer, vec.pointer, i64)
    pointer, state, worker = e.arguments
    control, cursor = Words(e, pointer), Words(e, state)
    row = TableRow(control, cursor[ROW])
    moves = row.fields[KERNEL].differs(END) & (cursor[ASKED] - cursor[REACHED] < room)
    with e.when(moves):
        with e.when(cursor[TASKS].equals(UNCOUNTED) & row.stream(WEIGHTS).differs(0)):
            cursor[TASKS] = e.call("vyrec_count_tasks", pointer, cursor[ROW])
        share, place, offset = WorkerTasks(control, row, cursor[TASKS].max(0), worker), cursor[PLACE], cursor[OFFSET]
        cover, task_bytes = row.stream(COVER), row.stream(TASK_BYTES)
        with e.when(place < share.size.min(cover)):
            length, first = (task_bytes - offset).min(STRETCH), share.task(place) % cover * task_bytes + offset
            for number in each_bit(e, row.stream(WEIGHTS)):
                cursor[ASKED] += length
                weights = pointer_at(e, row.argument(number) + first)
                for line in e.loop(0, (length + LINE - 1) // LINE):
                    e.emit(vec.PrefetchOp, None, weights, line * LINE)
            is_last = (offset + length).equals(task_bytes)
            cursor[PLACE], cursor[OFFSET] = is_last.select(place + 1, place), is_last.select(0, offset + length)
        with e.when(place >= share.size.min(cover)):
            cursor[ASKED] += bytes_of(e, row, share.size - place)
            move_to(cursor, cursor[ROW] + row.fields[LENGTH])
    return e.finish("vyrec_prefetch", moves.to(i64, signed=False))
