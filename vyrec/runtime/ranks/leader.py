"""The whole pipeline as rank 0 sees it: one executable, with several runs in flight."""

import atexit
import copy
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from vyrec.errors import Error
from vyrec.runtime.manifest import Entry
from vyrec.runtime.ranks.chunks import chunk_size, weight_read_cost
from vyrec.runtime.ranks.ring import Ring
from vyrec.runtime.ranks.stages import Failure, MicroBatch, Order, Stages, joined
from vyrec.runtime.timeline import Timeline

MICRO_BATCHES_A_RANK = 4
"""The most that are in flight."""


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
        self._read_cost = weight_read_cost(self._entry)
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
        return tokens if self._entry.shares else chunk_size(tokens, self._read_cost, self.depth)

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
