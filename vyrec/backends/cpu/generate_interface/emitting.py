"""What the functions of a library are emitted with."""

from contextlib import ExitStack

from xdsl.dialects.builtin import i64

from vyrec.backends.cpu.generate_interface import interface as at
from vyrec.backends.cpu.generate_interface.interface import Interface, Status
from vyrec.backends.cpu.generate_workers.emitting import pointer_at
from vyrec.dialects import vec
from vyrec.dialects.buffer import ALIGNMENT
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.runtime.abi import FIRST_ARGUMENT

ARENA_SLOT, WEIGHTS_SLOT, CACHE_SLOT = range(FIRST_ARGUMENT)


class Checks(ExitStack):
    """What is emitted after a `require` runs only if it holds. `result` is the first failure, or else is OK."""

    def __init__(self, e: VecEmitter) -> None:
        super().__init__()
        self.e, self.result = e, Variable(e.scalar(Status.OK))

    def require(self, condition: Value, failure: Status = Status.BAD_ARGUMENT) -> None:
        self.result.value = self.e.scalar(failure)
        self.enter_context(self.e.when(condition, [self.result]))
        self.result.value = self.e.scalar(Status.OK)

    def memory(self, address: Value, alignment: int = ALIGNMENT) -> Value:
        self.require(address.differs(0) & (address & alignment - 1).equals(0))
        return pointer_at(self.e, address)

    def tagged(self, address: Value, field: int, tag: int) -> Value:
        memory = self.memory(address)
        self.require(self.e.load(i64, memory, field).equals(tag))
        return memory


def export(e: VecEmitter, model: Interface, name: str, result: Value) -> vec.FunctionOp:
    return e.finish(f"{model.prefix}_{name}", result, role="entry", baseline=True)


def set_slot(e: VecEmitter, engine: Value, slot: int, value: Value) -> None:
    e.store(value, engine, at.SLOTS + 8 * slot)
