"""Pipeline parallelism: each rank's stage of a step or a second program, and the whole as rank 0 sees it."""

import atexit
import copy
import math
import socket
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vyrec.errors import Error
from vyrec.runtime.device import Executable, SharesMemory
from vyrec.runtime.manifest import STEP, Entry, Manifest
from vyrec.runtime.ranks.ring import Ring
from vyrec.runtime.timeline import Timeline

MICRO_BATCHES_A_RANK = 4
"""The most that are in flight."""
CPU_BALANCE, GPU_BALANCE = 16, 128
"""About how many operations take as long as reading a byte."""
CHUNK_UNIT = 32


class MicroBatch(NamedTuple):
    program: str
    inputs: list[np.ndarray]
    sizes: dict[str, int]
    wanted: list[bool]
    """For each output of the whole program."""
    carried: list[np.ndarray]
    """What the rank before has computed. From the last stage, the program's outputs."""


class Order(NamedTuple):
    """A call that each rank makes of its executable."""

    method: str
    arguments: tuple[int, ...] = ()


class Failure(NamedTuple):
    """It takes a micro-batch's place, from a rank that can never run again."""

    error: Error


def whole_name(stage: Entry) -> str:
    return stage.name.rpartition(".")[0]


def joined(stages: Sequence[Entry]) -> Entry:
    """The program that the stages make up."""
    first, inputs = stages[0], [buffer for buffer in stages[0].buffers if buffer.role == "input"]
    outputs = [buffer for buffer in stages[-1].buffers if buffer.role == "output"]
    lists = ("weights", "dispatches", "index_limits")
    whole: dict[str, Any] = {name: tuple(item for stage in stages for item in getattr(stage, name)) for name in lists}
    whole |= {name: sum(getattr(stage, name) for stage in stages) for name in ("weight_bytes", "page_bytes")}
    sizes = dict.fromkeys(size for stage in stages for size in stage.bounds)
    whole["bounds"] = {size: min(stage.bounds[size] for stage in stages if size in stage.bounds) for size in sizes}
    whole |= {name: any(getattr(stage, name) for stage in stages) for name in ("own_cache", "shares_windows")}
    whole["own_cache"] &= not whole["shares_windows"]  # A stage with none of the windows cannot tell whose they are.
    whole["shares"] = first.shares and STEP
    return first.model_copy(update=whole | {"name": whole_name(first), "buffers": (*inputs, *outputs)})


def whole_programs(ranks: Sequence[Sequence[Entry]]) -> dict[str, Entry]:
    """From the stages that each rank has."""
    stages = [stage for own in ranks for stage in own]
    return {name: joined([each for each in stages if whole_name(each) == name]) for name in map(whole_name, stages)}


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


class Stages:
    """What one rank runs: its stage of the step, and those of second programs."""

    def __init__(self, manifest: Manifest, step: Entry, executable: Executable) -> None:
        self.executable = executable
        lacking = {whole_name(entry) for entry in manifest.programs.values() if not entry.shares}
        sharers = {whole_name(entry): entry for entry in manifest.sharing(step) if whole_name(entry) not in lacking}
        self.entries, self._executables = {STEP: step} | sharers, {STEP: executable}
        last = {whole_name(entry): entry for stage in manifest.stages for entry in (stage, *manifest.sharing(stage))}
        self._ending = {name for name, entry in self.entries.items() if entry is last[name]}

    def advanced(self, batch: MicroBatch) -> MicroBatch:
        """It passes unchanged through a rank that has no stage of its program."""
        if (entry := self.entries.get(batch.program)) is None:
            return batch
        if batch.program not in self._executables:
            assert isinstance(self.executable, SharesMemory)
            self._executables[batch.program] = self.executable.share_with(entry)
        results = [np.empty(each.size(batch.sizes), np.uint8) for each in entry.buffers if each.role == "output"]
        if batch.program in self._ending:  # An empty array with room behind it, which nobody copies or sends.
            results = [
                array if is_wanted else array[:0] for array, is_wanted in zip(results, batch.wanted, strict=True)
            ]
        arguments = [*batch.inputs, *batch.carried, *results]
        self._executables[batch.program].run(arguments, [batch.sizes[name] for name in entry.bounds])
        return batch._replace(carried=results)


def follow(ring: Ring, stages: Stages) -> None:
    """The life of every rank but the first."""
    is_last, executable = ring.rank == ring.size - 1, stages.executable
    while True:
        message = ring.receive()
        if isinstance(message, Failure) or (isinstance(message, Order) and not is_last):
            ring.send(message)
        try:
            if isinstance(message, MicroBatch):
                done = stages.advanced(message)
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


class InFlight:
    """The micro-batches that rank 0 has sent, of any program. They come back in the same order."""

    def __init__(self, ring: Ring) -> None:
        self._ring, self.started = ring, 0
        self._awaited = deque[Sequence[np.ndarray]]()
        """Where their outputs will go."""
        self.failure: Error | None = None

    def send(self, batch: MicroBatch, outputs: Sequence[np.ndarray]) -> None:
        self._ring.send(batch)
        self._awaited.append(outputs)
        self.started += 1

    def collect(self, batches: int) -> None:
        """Wait until so many have come back."""
        while self.started - len(self._awaited) < batches:
            answer, outputs = self._ring.receive(), self._awaited.popleft()
            if isinstance(answer, Failure):
                self.failure = answer.error
            else:
                for output, received in zip(outputs, answer, strict=True):
                    output[:] = received[: output.nbytes].view(output.dtype).reshape(output.shape)

    def wait(self, batches: int) -> None:
        self.collect(batches)
        if self.failure:
            raise type(self.failure)(str(self.failure))


class Leader:
    """Rank 0's `Pipeline`. Every rank gets all that it is told in the same order."""

    profile: np.ndarray | None = None
    timeline: Timeline | None = None

    def __init__(self, ring: Ring, steps: Sequence[Entry], own: Stages) -> None:
        """`steps` has each rank's stage of the step."""
        self._ring, self._own, self._in_flight, self.depth = ring, own, InFlight(ring), ring.size
        self._entry = joined(steps)
        self._toll = toll_of(self._entry)
        self.invariant_tokens = min(stage.invariant_tokens for stage in steps)
        atexit.register(self.close)  # Or the others would work on for a rank that has gone.

    @property
    def failure(self) -> Error | None:
        """Of any rank. One that dies or falls silent ends the whole job instead."""
        return self._own.executable.failure or self._in_flight.failure

    def share_with(self, entry: Entry) -> "Leader":
        """As `SharesMemory` describes."""
        shared = copy.copy(self)
        shared._entry = entry
        return shared

    def chunk_for(self, tokens: int) -> int:
        """Nearly all the work of a second program lies on one rank, so chunks of it would not overlap."""
        return tokens if self._entry.shares else chunk_size(tokens, self._toll, self.depth)

    def grow_cache(self, pages: int) -> None:
        self._tell_all(Order("grow_cache", (pages,)))

    def copy_page(self, source: int, destination: int) -> None:
        self._tell_all(Order("copy_page", (source, destination)))

    def run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        self.start(arguments, sizes)()

    def start(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> Callable[[], None]:
        entry, in_flight = self._entry, self._in_flight
        # Or a slower rank would pile up a whole prompt.
        in_flight.wait(in_flight.started - MICRO_BATCHES_A_RANK * self.depth)
        named, pairs = dict(zip(entry.bounds, sizes, strict=True)), zip(arguments, entry.buffers, strict=True)
        inputs = [array.ravel()[: each.size(named) // array.itemsize] for array, each in pairs if each.role == "input"]
        outputs = arguments[len(inputs) :]
        batch = MicroBatch(entry.name, inputs, named, [output.size > 0 for output in outputs], [])
        in_flight.send(self._own.advanced(batch), outputs)
        return partial(in_flight.wait, in_flight.started)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._in_flight.collect(self._in_flight.started)
        self._tell_all(Order("close"))
        self._ring.close()

    def _tell_all(self, order: Order) -> None:
        getattr(self._own.executable, order.method)(*order.arguments)
        self._ring.send(order)
