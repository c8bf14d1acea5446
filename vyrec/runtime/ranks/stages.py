"""Pipeline parallelism: each rank's stage of a step, and the whole as rank 0 sees it."""

import atexit
import math
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vyrec.errors import Error
from vyrec.runtime.device import Executable
from vyrec.runtime.manifest import STEP, Entry
from vyrec.runtime.ranks.ring import Ring
from vyrec.runtime.timeline import Timeline

MICRO_BATCHES_A_RANK = 4
"""The most that are in flight."""
CPU_BALANCE, GPU_BALANCE = 16, 128
"""About how many operations take as long as reading a byte."""
CHUNK_UNIT = 32


class MicroBatch(NamedTuple):
    inputs: list[np.ndarray]
    sizes: list[int]
    carried: list[np.ndarray]
    """What the rank before has computed. From the last rank, the step's outputs."""


class Order(NamedTuple):
    """A call that each rank makes of its executable."""

    method: str
    arguments: tuple[int, ...] = ()


class Failure(NamedTuple):
    """It takes a micro-batch's place, from a rank that can never run again."""

    error: Error


def joined(stages: Sequence[Entry]) -> Entry:
    """The step that the stages make up."""
    first, inputs = stages[0], [buffer for buffer in stages[0].buffers if buffer.role == "input"]
    outputs = [buffer for buffer in stages[-1].buffers if buffer.role == "output"]
    lists = ("weights", "dispatches", "index_limits")
    whole = {name: tuple(item for stage in stages for item in getattr(stage, name)) for name in lists}
    bounds = {size: min(stage.bounds[size] for stage in stages) for size in first.bounds}
    return first.model_copy(update=whole | {"name": STEP, "buffers": (*inputs, *outputs), "bounds": bounds})


def toll_of(step: Entry) -> float:
    """What a micro-batch pays for reading the weights again, in tokens of arithmetic."""
    if any(not weight.is_held and not weight.is_table for weight in step.weights):
        return step.bounds["tokens"] ** 2  # From a disk or over a bus, only whole batches pay.
    operations = max(sum(dispatch.operations for dispatch in step.dispatches), 1)
    held = sum(weight.size for weight in step.weights if weight.is_held)
    return (GPU_BALANCE if step.launches else CPU_BALANCE) * held / operations


def chunk_size(left: int, toll: float, ranks: int) -> int:
    """Balances the `toll` of each prefill chunk against the pipeline bubble, which lasts a chunk at each end.

    Chunks shrink, because later tokens attend to more, and because the last rank skips most of its last layer.
    """
    chunk = CHUNK_UNIT * max(round(math.sqrt(2 * toll * left / (ranks - 1)) / CHUNK_UNIT), 1)
    return left if left < 1.5 * chunk else chunk


def advanced(batch: MicroBatch, entry: Entry, executable: Executable) -> MicroBatch:
    sizes = dict(zip(entry.bounds, batch.sizes, strict=True))
    outputs = [buffer for buffer in entry.buffers if buffer.role == "output"]
    results = [np.empty(buffer.size(sizes), np.uint8) for buffer in outputs]
    executable.run([*batch.inputs, *batch.carried, *results], batch.sizes)
    return batch._replace(carried=results)


def follow(ring: Ring, entry: Entry, executable: Executable) -> None:
    """The life of every rank but the first."""
    is_last = ring.rank == ring.size - 1
    while True:
        message = ring.receive()
        if isinstance(message, Failure) or (isinstance(message, Order) and not is_last):
            ring.send(message)
        try:
            if isinstance(message, MicroBatch):
                done = advanced(message, entry, executable)
                ring.send(done.carried if is_last else done)
            elif isinstance(message, Order):
                getattr(executable, message.method)(*message.arguments)
                if message.method == "close":
                    return ring.close()
        except Error:
            if (failure := executable.failure) is None:
                raise
            if isinstance(message, MicroBatch):
                ring.send(Failure(type(failure)(f"rank {ring.rank} on {socket.gethostname()}: {failure}")))


class Leader:
    """Rank 0's `Pipeline`. Every rank gets all that it is told in the same order."""

    profile: np.ndarray | None = None
    timeline: Timeline | None = None

    def __init__(self, ring: Ring, stages: Sequence[Entry], executable: Executable) -> None:
        self._ring, self._entry, self._executable, self.depth = ring, stages[0], executable, ring.size
        self._awaited = deque[Sequence[np.ndarray]]()
        """Where the outputs of the micro-batches that are in flight will go."""
        self._input_count = sum(buffer.role == "input" for buffer in stages[0].buffers)
        self.invariant_tokens = min(stage.invariant_tokens for stage in stages)
        self._started = 0
        self._failure: Error | None = None
        self._toll = toll_of(joined(stages))
        atexit.register(self.close)  # Or the others would work on for a rank that has gone.

    @property
    def failure(self) -> Error | None:
        """Of any rank. One that dies or falls silent ends the whole job instead."""
        return self._executable.failure or self._failure

    def chunk_for(self, tokens: int) -> int:
        return chunk_size(tokens, self._toll, self.depth)

    def grow_cache(self, pages: int) -> None:
        self._tell_all(Order("grow_cache", (pages,)))

    def copy_page(self, source: int, destination: int) -> None:
        self._tell_all(Order("copy_page", (source, destination)))

    def run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        self.start(arguments, sizes)()

    def start(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> Callable[[], None]:
        # Or a slower rank would pile up a whole prompt.
        self._collect(self._started - MICRO_BATCHES_A_RANK * self.depth)
        self._check_ranks()
        named = dict(zip(self._entry.bounds, sizes, strict=True))
        inputs, outputs = arguments[: self._input_count], arguments[self._input_count :]
        pairs = zip(inputs, self._entry.buffers, strict=False)
        used = [array[: buffer.size(named) // array.itemsize] for array, buffer in pairs]
        self._ring.send(advanced(MicroBatch(used, list(sizes), []), self._entry, self._executable))
        self._awaited.append(outputs)
        self._started = number = self._started + 1

        def wait() -> None:
            self._collect(number)
            self._check_ranks()

        return wait

    def close(self) -> None:
        atexit.unregister(self.close)
        self._collect(self._started)
        self._tell_all(Order("close"))
        self._ring.close()

    def _collect(self, batches: int) -> None:
        """Wait until so many have come back."""
        while self._started - len(self._awaited) < batches:
            answer, outputs = self._ring.receive(), self._awaited.popleft()
            if isinstance(answer, Failure):
                self._failure = answer.error
            else:
                for output, received in zip(outputs, answer, strict=True):
                    output[:] = received[: output.nbytes].view(output.dtype).reshape(output.shape)

    def _check_ranks(self) -> None:
        if self._failure:
            raise type(self._failure)(str(self._failure))

    def _tell_all(self, order: Order) -> None:
        getattr(self._executable, order.method)(*order.arguments)
        self._ring.send(order)
