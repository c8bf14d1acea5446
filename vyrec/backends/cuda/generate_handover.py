"""Let a small batch call its host from inside the persistent kernel, so that the step stays one launch.

It adds two kernels, which stand for such a call: one sends an input through pinned memory, and one waits for the answer
and takes an output. `runtime/abi.py` describes the mailbox in which they meet the host.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, i32, i64
from xdsl.ir import Block

from vyrec.dialects import simt, vec
from vyrec.dialects.emitter import Value
from vyrec.dialects.exec.sizes import all_dispatches
from vyrec.dialects.module import symbols
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.predicates import is_small_batch
from vyrec.passes.target import target_of
from vyrec.runtime.abi import ANSWERED, EVERY_CALL, GAVE_UP, RECEIVE_KERNEL, SEND_KERNEL, SENT
from vyrec.targets import Target

LANE_BYTES = 16
MOST_RECEIVERS = 16
"""A read over the bus takes about a microsecond, so several workgroups share a large output."""
PATIENCE_NANOSECONDS = 10**9
"""Below the limit of a display's watchdog, and that of the tasks which wait for this one."""


class Transfer:
    def __init__(self, target: Target) -> None:
        self.e = VecEmitter(Block(arg_types=[vec.pointer] * 3 + [i32] * 2), target.lanes, i32)
        self.source, self.destination, self.mailbox, self.size, self.calls = self.e.arguments
        self.subgroups, self.stride = target.subgroups, target.subgroups * target.lanes * LANE_BYTES
        self.rounds = (self.size + self.stride - 1) // self.stride

    def copy(self, task: Value | int, tasks: Value | int) -> None:
        """Spare lanes repeat the last words."""
        e, last = self.e, (self.size - 1) // LANE_BYTES * LANE_BYTES
        own = (e.system("subgroup") * e.lanes + e.lane_numbers()) * LANE_BYTES
        for number in e.loop(0, (self.rounds - task + tasks - 1) // tasks):
            spread, start = (own + (number * tasks + task) * self.stride).min(last).ssa, e.scalar(0).ssa
            words = e.insert(vec.LoadWordsOp.of([e.vector(i32)] * 4, self.source.ssa, start, spread=spread))
            e.emit(vec.StoreWordsOp, None, self.destination, e.scalar(0), spread=Value(e, spread), words=words)

    def signal(self, field: int, value: Value | int) -> None:
        self.e.emit(simt.SignalOp, None, self.mailbox, self.e.scalar(field), self.e.scalar(value))

    def finish(self, name: str, tasks: Value | int) -> vec.FunctionOp:
        return self.e.finish(name, tasks, role="kernel", sizes=("bytes", "calls"), subgroups=self.subgroups)


def send(transfer: Transfer) -> vec.FunctionOp:
    e = transfer.e
    transfer.copy(0, 1)
    e.system("barrier")
    with e.when(e.system("subgroup").equals(0)):
        transfer.signal(SENT, transfer.calls)
    return transfer.finish(SEND_KERNEL, 1)


def receive(transfer: Transfer) -> vec.FunctionOp:
    """Once one wait has given up, no later one waits."""
    e, tasks = transfer.e, transfer.rounds.min(MOST_RECEIVERS).max(1)
    with e.when(e.system("subgroup").equals(0)):
        fields, deadline = (e.lane_numbers() & 1) * (GAVE_UP - ANSWERED), clock(e) + PATIENCE_NANOSECONDS

        def is_unanswered() -> Value:
            words = e.emit(simt.AcquireOp, fields.type, transfer.mailbox, e.scalar(ANSWERED), fields, from_host=True)
            return e.pure(vec.ReduceOp, i32, words, kind="max") < transfer.calls

        for _ in e.repeat(is_unanswered):
            with e.when(clock(e) > deadline):
                transfer.signal(GAVE_UP, EVERY_CALL)
    e.system("barrier")
    transfer.copy(e.system("task"), tasks)
    return transfer.finish(RECEIVE_KERNEL, tasks)


def clock(e: VecEmitter) -> Value:
    return e.emit(vec.SystemOp, i64, kind="clock")


@dataclass(frozen=True)
class GenerateHandover(BackendPass):
    name = "generate-handover"

    def rewrite(self, module: ModuleOp) -> None:
        calls_host = any(op.host_rows.data and is_small_batch(op.when) for op in all_dispatches(module))
        if calls_host and symbols(module).keys().isdisjoint((SEND_KERNEL, RECEIVE_KERNEL)):
            module.body.block.add_ops([kernel(Transfer(target_of(module))) for kernel in (send, receive)])
