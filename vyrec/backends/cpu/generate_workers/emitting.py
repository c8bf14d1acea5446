"""What the thread pool's generated functions share: records of words, and waiting."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute, Block

from vyrec.dialects import vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.vec_emitter import VecEmitter

SPINS_BEFORE_YIELDING = 64


def function(*types: Attribute) -> VecEmitter:
    return VecEmitter(Block(arg_types=types))


def pointer_at(e: VecEmitter, number: Value) -> Value:
    return e.pure(vec.AddressOp, vec.pointer, number)


@dataclass(frozen=True)
class Words:
    """A record of i64 fields at `start` bytes from a pointer. Indexing by a field's offset loads or stores it."""

    e: VecEmitter
    base: Value
    start: Value | int = 0

    def __getitem__(self, field: Value | int) -> Value:
        return self.e.load(i64, self.base, self.e.scalar(self.start) + field)

    def __setitem__(self, field: Value | int, value: Value | int) -> None:
        self.e.store(self.e.scalar(value), self.base, self.e.scalar(self.start) + field)

    def atomic(self, kind: str, field: Value | int, *values: Value | int) -> Value:
        return self.e.atomic(kind, self.base, self.e.scalar(self.start) + field, *values)

    def follow(self, field: int, start: Value | int = 0) -> "Words":
        """The record at the address in a field."""
        return Words(self.e, pointer_at(self.e, self[field]), start)


def each_bit(e: VecEmitter, mask: Value, carry: Sequence[Variable] = ()) -> Iterator[Value]:
    """The numbers of those that are set."""
    number = Variable(e.scalar(0))
    for _ in e.repeat(lambda: (mask >> number.value).differs(0), [number, *carry]):
        with e.when((mask >> number.value & 1).differs(0), carry):
            yield number.value
        number.value += 1


def relax(e: VecEmitter, spins: Variable) -> None:
    """One iteration of a wait. A long wait gives the core away, in case the awaited worker needs it."""
    e.system("pause")
    with e.when(spins.value > SPINS_BEFORE_YIELDING):
        e.system("yield")
    spins.value += 1


def wait_while(e: VecEmitter, condition: Callable[[], Value]) -> None:
    spins = Variable(e.scalar(0))
    for _ in e.repeat(condition, [spins]):
        relax(e, spins)
