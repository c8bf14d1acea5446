"""The persistent kernel's own code: a loop over a workgroup's queue, and a task's wait. See `abi.TaskRow`.

Tasks need every register, and a spill comes back from the L2 cache, as an acquire empties L1. So the loop keeps its
state in shared memory, and nothing in a register across a task.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, Block, Region

from vyrec.dialects import simt, vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.matrix import SWIZZLE_PERIOD
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.runtime.abi import ARGUMENTS_AT, COUNTER_BYTES, MOST_WAITS, ROW_BITS, ROW_BYTES, WAITS_AT, WORD, TaskRow
from vyrec.targets import Target

STATE_BYTES, COPIED_ROWS = 512, 46
COPIES_END = STATE_BYTES + COPIED_ROWS * ROW_BYTES
LOOP_BYTES = -(-COPIES_END // SWIZZLE_PERIOD) * SWIZZLE_PERIOD
"""Of shared memory: the state of each subgroup, and then the next rows of the queue."""
MOST_POLLS = 1 << 25
"""Some seconds' worth. Then the launch fails, where it would hang the card."""


@dataclass(frozen=True)
class Task:
    kernel: vec.FunctionOp
    function: vec.FunctionOp
    shared: int
    slots: int


def shared(e: VecEmitter) -> Value:
    return e.emit(simt.SharedOp, vec.pointer, e.scalar(0))


def parted(word: Value) -> tuple[Value, Value]:
    """The row of an entry or a wait, and the number above it."""
    return word & (1 << ROW_BITS) - 1, word >> ROW_BITS


def wait_for(e: VecEmitter, counters: Value, row: Value, is_early: bool) -> None:
    """Lanes poll the counters side by side."""
    table, start = shared(e), WAITS_AT + 4 * MOST_WAITS * is_early
    places = (e.lane_numbers() & MOST_WAITS - 1) * 4
    earlier, goals = parted(e.load(e.vector(i32), table, row, plus=start, spread=places))

    def is_short() -> Value:
        counts = e.emit(simt.AcquireOp, goals.type, counters, e.scalar(0), spread=earlier * COUNTER_BYTES)
        return e.pure(vec.ReduceOp, i32, goals - counts, kind="max") > 0

    with e.when(e.load(i32, table, row, plus=start).differs(0)):
        polls = Variable(e.scalar(0))
        for _ in e.repeat(is_short, [polls]):
            polls.value += 1
            with e.when(polls.value > MOST_POLLS):
                e.emit(simt.TrapOp, None)


def switch(e: VecEmitter, which: Value, cases: Sequence[Callable[[], None]], first: int = 0) -> None:
    if len(cases) == 1:
        cases[0]()
        return
    half, sides = len(cases) // 2, (Block(), Block())
    for side, own, start in zip(sides, (cases[:half], cases[half:]), (first, first + half), strict=True):
        with e.inside(side):
            switch(e, which, own, start)
            e.insert(scf.YieldOp())
    e.insert(scf.IfOp((which < first + half).ssa, [], Region(sides[0]), Region(sides[1])))


class State(NamedTuple):
    """A subgroup's, which has four words."""

    row: Value
    """Where the copy of the current one lies."""
    left: Value
    """In the queue, with that row."""
    entry: Value
    task: Value
    """Its next in the row, or -1."""


class TaskLoop:
    def __init__(self, tasks: Sequence[Task], target: Target) -> None:
        self.e = e = VecEmitter(Block(arg_types=[vec.pointer] * 4 + [i32] * 3), target.lanes, i32)
        self.table, self.queues, self.counters, self.times, self.stride, self.workgroups, self.is_timed = e.arguments
        self.tasks, self.subgroups = tasks, target.subgroups

    def emit(self) -> None:
        e = self.e
        row, left = Variable(e.scalar(COPIES_END)), Variable(e.load(i32, self.queues, e.system("task") * self.stride))
        for _ in e.repeat(lambda: left.value > 0, [row, left]):
            subgroup = e.system("subgroup")
            with e.when(row.value.equals(COPIES_END), [row]):
                self.copy_rows(subgroup, left.value)
                row.value = e.scalar(STATE_BYTES)
            kernel, count, width, entry = self.words(row.value)
            self.save(subgroup, row=row.value, left=left.value, entry=entry)
            self.note_time(subgroup, entry, 0)
            start = subgroup, row.value, parted(entry)[1], count, width
            switch(e, kernel, [partial(self.run_tasks, task, *start) for task in self.tasks])
            state = self.restore(subgroup := e.system("subgroup"))
            e.system("barrier")
            with e.when(subgroup.equals(self.subgroups - 1)):
                e.emit(simt.ReleaseOp, None, self.counters, parted(state.entry)[0] * COUNTER_BYTES)
            self.note_time(subgroup, state.entry, 1)
            row.value, left.value = state.row + ROW_BYTES, state.left - 1

    def words(self, offset: Value) -> list[Value]:
        return self.e.insert(vec.LoadWordsOp.of([i32] * 4, shared(self.e).ssa, offset.ssa))

    def save(self, subgroup: Value, **fields: Value) -> None:
        for name, value in fields.items():
            self.e.store(value, shared(self.e), subgroup * 16, plus=4 * State._fields.index(name))

    def restore(self, subgroup: Value) -> State:
        return State(*self.words(subgroup * 16))

    def copy_rows(self, subgroup: Value, left: Value) -> None:
        e, lanes, queue = self.e, self.e.lane_numbers(), self.e.system("task") * self.stride
        places = [(subgroup + first).min(COPIED_ROWS - 1) for first in range(0, COPIED_ROWS, self.subgroups)]
        entries = [e.load(i32, self.queues, queue + (left - place).max(1) * 4) for place in places]
        copies = []
        for place, entry in zip(places, entries, strict=True):
            for first in range(0, ROW_BYTES // 4, e.lanes):
                own = (lanes + first).min(ROW_BYTES // 4 - 1)
                words = e.load(e.vector(i32), self.table, parted(entry)[0] * ROW_BYTES, spread=own * 4)
                copies.append((own.equals(TaskRow._fields.index("entry")).select(entry, words), place, own))
        for words, place, own in copies:
            e.store(words, shared(e), place * ROW_BYTES, plus=STATE_BYTES, spread=own * 4)
        e.system("barrier")

    def run_tasks(self, task: Task, subgroup: Value, row: Value, own: Value, count: Value, width: Value) -> None:
        """Only a slot's first task has to wait."""
        e, size = self.e, task.kernel.subgroups.data
        first = own + subgroup // size * width
        first = ((subgroup < size * task.slots) & (first < count)).select(first, -1)
        warp, place, number, unmet = carry = list(map(Variable, (subgroup, row, first, row)))
        for _ in e.repeat(lambda: number.value >= 0, carry):
            slot, (_, count, width, _) = warp.value // size, self.words(place.value)
            following = number.value + task.slots * width
            self.save(warp.value, task=(following < count).select(following, -1))
            arguments = [self.argument(place.value, *each) for each in enumerate(task.kernel.body.block.arg_types)]
            context = warp.value % size, slot + 1, slot * task.shared + LOOP_BYTES, self.counters, unmet.value
            e.call(task.function.sym_name.data, *arguments, number.value, *context)
            warp.value, unmet.value = e.system("subgroup"), e.scalar(0)
            place.value, _, _, number.value = self.restore(warp.value)
            with e.when(number.value >= 0):  # The next task takes over the shared memory.
                e.emit(simt.BarrierOp, None, warp.value // size + 1, subgroups=size)

    def argument(self, row: Value, number: int, type: Attribute) -> Value:
        e, is_pointer = self.e, type == vec.pointer
        value = e.load(i64 if is_pointer else type, shared(e), row, plus=ARGUMENTS_AT + number * WORD)
        return e.pure(vec.AddressOp, vec.pointer, value) if is_pointer else value

    def note_time(self, subgroup: Value, entry: Value, which: int) -> None:
        e = self.e
        with e.when(self.is_timed.differs(0) & subgroup.equals(0)):
            now = e.emit(vec.SystemOp, i64, kind="clock")
            e.store(now, self.times, (parted(entry)[0] * self.workgroups + e.system("task")) * 16, plus=8 * which)
