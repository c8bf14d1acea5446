"""A program as a table with a row for each dispatch, and the functions that call a row's kernel.

A row has the fields below, then a slot and an offset for each argument, its `Streams`, and its conditions.
Workers in older `vec` text read such a table too: they take any `WAITS` but 0 for a barrier.
"""

from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import i64

from vyrec.backends.cpu.generate_workers.emitting import Words, function, pointer_at
from vyrec.backends.cpu.partition_weights import streams_of
from vyrec.backends.dispatch_table import Address, Row, rows_of
from vyrec.dialects import exec, vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.errors import CompileError
from vyrec.runtime.abi import FIRST_ARGUMENT, REGIONS, SLOTS, TABLE, WINDOW
from vyrec.runtime.hazards import Hazards, Span

KERNEL, WAITS, LENGTH, CONDITIONS, ARGUMENTS = range(0, 40, 8)
"""Bytes of a row. Bit n of `WAITS` stands for the row that lies n + 1 before it."""
COLUMNS, TASK_BYTES, COVER, WEIGHTS = range(-32, 0, 8)
"""Bytes from its conditions back to its `Streams`. `WEIGHTS` has a bit for each of those arguments."""
SIZE, LEAST, MOST, CONDITION_BYTES = range(0, 32, 8)
END = -1
OLDEST, EVERY_ROW = 1 << WINDOW - 1, (1 << WINDOW) - 1


def waits_of(rows: Sequence[Row]) -> Iterator[int]:
    """Of the rows before its barrier, each waits for those whose memory it shares, and for the window's oldest."""
    spans = [[Span.of(at.region, at.start, at.size) for at in row.buffers] for row in rows]
    hazards, unordered = Hazards(span for own in spans for span in own), 0
    for number, (row, own) in enumerate(zip(rows, spans, strict=True)):
        unordered = unordered + 1 if number and row.barriers == rows[number - 1].barriers else 0
        reads, writes = own[: len(row.op.reads)], own[len(row.op.reads) :]
        recent = hazards.before(reads, writes) << WINDOW >> number
        yield int(f"{recent:0{WINDOW}b}"[::-1], 2) >> unordered << unordered | OLDEST
        hazards.add(number, reads, writes)


def table_of(program: exec.ProgramOp, kernels: Mapping[str, vec.FunctionOp]) -> list[int]:
    numbers = {name: number for number, name in enumerate(kernels)}
    first_size = FIRST_ARGUMENT + len(program.body.block.args)
    size_slots = {name: first_size + number for number, name in enumerate(program.largest)}
    table, rows = list[int](), list(rows_of(program, kernels, scalars=2))
    for row, waits in zip(rows, waits_of(rows), strict=True):
        check_suits_cpu(row.op, program)
        kernel = kernels[row.op.callee.data]
        conditions = [word for size, least, most in row.op.when.data for word in (size_slots[size], least, most)]
        words = [word for buffer in row.buffers for word in slot_and_offset(buffer)]
        for size in kernel.sizes.data:
            words += size_slots[size], 0
        *streams, weights = streams_of(kernel)
        words += *streams, sum(1 << number for number in set(weights) if number < len(row.buffers))
        start = ARGUMENTS + 8 * len(words)
        table += numbers[row.op.callee.data], waits, start + 8 * len(conditions), start, *words, *conditions
    return [*table, END]


def check_suits_cpu(op: exec.DispatchOp, program: exec.ProgramOp) -> None:
    place = f"@{program.sym_name.data}"
    if op.host_rows.data:
        raise CompileError(f"{place}: only a GPU calls its host. Remove host_rows.")
    owners = (exec.root_of(buffer)[0].owner for buffer in op.operands)
    if any(isinstance(owner, exec.WeightOp) and owner.streamed.data for owner in owners):
        raise CompileError(f"{place}: only a GPU streams weights")


def slot_and_offset(buffer: Address) -> tuple[int, int]:
    if buffer.region == "arguments":
        return FIRST_ARGUMENT + buffer.start, buffer.offset
    return REGIONS.index(buffer.region), buffer.start + buffer.offset


def choose_table(e: VecEmitter, control: Value, program: Value, tables: list[list[int]], first: int = 0) -> None:
    """Among those of the programs from number `first` on."""
    for number, table in enumerate(tables, first):
        with e.when(program.equals(number)):
            e.store(e.emit(vec.TableOp, vec.pointer, values=table), control, TABLE)


class TableRow:
    """A row of the running program's table."""

    def __init__(self, control: Words, start: Value) -> None:
        self.fields, self._slots = control.follow(TABLE, start), control.follow(SLOTS)

    def slot(self, field: Value | int) -> Value:
        return self._slots[self.fields[field] * 8]

    def argument(self, number: Value | int) -> Value:
        return self.slot(ARGUMENTS + 16 * number) + self.fields[ARGUMENTS + 8 + 16 * number]

    def stream(self, field: int) -> Value:
        return self.fields[self.fields[CONDITIONS] + field]


def call_kernel(kernels: Mapping[str, vec.FunctionOp]) -> vec.FunctionOp:
    """Runs a range of the tasks of the dispatch in a row, and gives how many it has."""
    e = function(vec.pointer, i64, i64, i64)
    control, start, begin, end = e.arguments
    row, tasks = TableRow(Words(e, control), start), Variable(e.scalar(0))
    most = max((len(kernel.body.block.args) - 2 for kernel in kernels.values()), default=0)
    words = Words(e, e.emit(vec.LocalOp, vec.pointer, size=8 * max(most, 1)))
    for place in e.loop(0, (row.fields[CONDITIONS] + COLUMNS - ARGUMENTS) // 16):
        words[8 * place] = row.argument(place)
    wanted, values = row.fields[KERNEL], [words[8 * place] for place in range(most)]
    pointers = [pointer_at(e, value) for value in values]
    for number, (name, kernel) in enumerate(kernels.items()):
        with e.when(wanted.equals(number), [tasks]):
            types = enumerate(kernel.body.block.arg_types[:-2])
            tasks.value = e.call(
                name, *((pointers if type == vec.pointer else values)[n] for n, type in types), begin, end
            )
    return e.finish("vyrec_call_kernel", tasks.value)


def count_tasks() -> vec.FunctionOp:
    """Of the dispatch in a row: none, unless all its conditions hold."""
    e = function(vec.pointer, i64)
    control, start = e.arguments
    row, runs, tasks = TableRow(Words(e, control), start), Variable(e.scalar(1)), Variable(e.scalar(0))
    first = row.fields[CONDITIONS]
    for number in e.loop(0, (row.fields[LENGTH] - first) // CONDITION_BYTES, [runs]):
        at = first + number * CONDITION_BYTES
        size = row.slot(at + SIZE)
        runs.value = ((row.fields[at + LEAST] <= size) & (size <= row.fields[at + MOST])).select(runs.value, 0)
    with e.when(runs.value.differs(0), [tasks]):
        tasks.value = e.call("vyrec_call_kernel", control, start, 0, 0)
    return e.finish("vyrec_count_tasks", tasks.value)
