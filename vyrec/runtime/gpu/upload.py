"""Brings weights to the device. While it packs one batch, the next ones are on their way."""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import numpy as np

from vyrec.helper_threads import HelperThreads
from vyrec.runtime.device import Progress
from vyrec.runtime.gpu.batches import Batch, Part, Twin, batches, parts_of
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.gpu.plan import Plan
from vyrec.runtime.gpu.queue import Commands, CopiesAhead, Copy
from vyrec.runtime.machine import usable_cores
from vyrec.runtime.manifest import Entry, Weight
from vyrec.runtime.pieces import PIECE_BYTES
from vyrec.runtime.weights import WeightSource

BATCH_BYTES = 64 << 20
LOADING_DEPTH, STREAMING_DEPTH = 2, 4
"""The batches that are under way at once. Together they take no more than two of the largest."""


def upload_constants(context: Context, entry: Entry, places: Mapping[int, Place]) -> None:
    for constant in entry.constants:
        content = np.array(constant.values, np.float32).view(np.uint8)
        staging = context.host_buffer("A constant", len(content))
        staging.bytes[:] = content
        with context.queue.at_once() as commands:
            commands.copy(staging.start, places[constant.offset], len(content))
        staging.free()


class Started(NamedTuple):
    batch: Batch
    slot: int
    fills: list[Future[object]]
    event: int | None
    """Of copies that run ahead."""


class Upload:
    """Loads any of `weights`, any number of times, through rings of buffers on the host and on the device.

    A twin that is pinned is copied from where it lies. Threads stage all else. `loaders` are the plans that pack.
    """

    def __init__(
        self,
        context: Context,
        loaders: Mapping[str, Plan],
        regions: Mapping[str, Mapping[int, Place]],
        most_bytes: int,
        weights: Sequence[Weight],
        source: WeightSource,
        twins: Mapping[str, Twin] = {},
        depth: int = LOADING_DEPTH,
    ) -> None:
        self._queue, self._loaders, self._regions = context.queue, loaders, regions
        self._source, self._twins, self._depth = source, twins, depth
        self._ahead = self._queue if isinstance(self._queue, CopiesAhead) else None
        are_pinned = {bool(weight.from_twin and twins[weight.twin].pinned) for weight in weights}
        slots = depth if self._ahead and True in are_pinned else 1
        capacity = min(2 * BATCH_BYTES // depth, most_bytes // max(slots, depth // 2), context.adapter.largest_buffer)
        self._part_bytes = min(PIECE_BYTES, capacity)
        parts = list(self._parts_of(weights))
        for part in parts:
            context.check_fits(part.weight.source, part.staged_bytes)
        self._size = size = max((batch.size for batch in batches(parts, capacity)), default=0)
        self._stagings = [context.host_buffer("Loading weights", size) for _ in range(depth * (False in are_pinned))]
        # Loaders would read the host slowly.
        self._stored = [context.device_buffer("Loading weights", size) for _ in range(slots)]
        self._threads = HelperThreads(usable_cores(), "vyrec-upload")  # One cannot copy as fast as a bus.
        self._counts, self._waiting, self._started = deque[int](), deque[tuple[int, Batch]](), deque[Started]()
        self._submitted = deque[tuple[int, Commands]]()

    def close(self) -> None:
        self._threads.shutdown()
        for allocation in (*self._stagings, *self._stored):
            allocation.free()

    def batches_of(self, weights: Iterable[Weight], matrices: Container[int] | None = None) -> list[Batch]:
        """Of all their matrices, or only of those."""
        return batches(self._parts_of(weights, matrices), self._size)

    def run(self, own: list[Batch], progress: Progress | None = None) -> None:
        with self.feeding([own]):
            self.submit_next(progress)

    @contextmanager
    def feeding(self, groups: Sequence[list[Batch]]) -> Iterator[None]:
        """`submit_next` takes them in turn. However this ends, neither the device nor a thread still uses the rings."""
        self._counts, self._waiting = deque(map(len, groups)), deque(enumerate(chain(*groups)))
        try:
            self._start_more()
            yield
            self._await_all_but(0)
        except BaseException:
            while self._started:
                wait(self._started.pop().fills)
            self._queue.wait_until_idle()
            while self._submitted:
                self._submitted.pop()[1].free()
            raise

    def submit_next(self, progress: Progress | None = None) -> None:
        """Later submissions see that group's weights in their places."""
        for _ in range(self._counts.popleft()):
            commands = self._prepare(started := self._started[0])
            self._submitted.append((self._queue.submit(commands), commands))
            self._started.popleft()
            self._start_more()
            self._await_all_but(2 * self._depth)
            if progress:
                progress(sum(part.packed_bytes for _, part in started.batch.parts))

    def _start_more(self) -> None:
        """Threads would have to wait for the staging buffer of the last submission, so they stay one further behind."""
        while self._waiting and len(self._started) < self._depth - bool(self._waiting[0][1].fills and self._submitted):
            number, batch = self._waiting.popleft()
            self._started.append(started := Started(batch, slot := number % self._depth, [], None))
            if batch.fills:
                self._await_all_but(self._depth - len(self._started))
                staging = self._stagings[slot].bytes
                started.fills.extend(self._threads.submit(fill, staging[start:]) for start, fill in batch.fills)
            elif self._ahead:
                self._started[-1] = started._replace(event=self._ahead.copy_ahead(self._copies_of(started)))

    def _await_all_but(self, count: int) -> None:
        while len(self._submitted) > count:
            self._queue.wait(self._submitted[0][0])
            self._submitted.popleft()[1].free()

    def _prepare(self, started: Started) -> Commands:
        with self._queue.recording() as commands:
            if self._ahead and started.event is not None:
                self._ahead.await_copies(started.event)
            else:
                for copy in self._copies_of(started):
                    commands.copy(*copy)
            commands.barrier()
            for start, part in started.batch.parts:
                self._pack(commands, part, self._stored_for(started).plus(start))
            commands.barrier()
            for fill in started.fills:
                fill.result()
        return commands

    def _stored_for(self, started: Started) -> Place:
        return self._stored[started.slot % len(self._stored)].start

    def _copies_of(self, started: Started) -> list[Copy]:
        batch, stored = started.batch, self._stored_for(started)
        if batch.fills:
            return [Copy(self._stagings[started.slot].start, stored, batch.size)]
        return [Copy(source, stored.plus(start), size) for start, source, size in batch.copies]

    def _pack(self, commands: Commands, part: Part, stored: Place) -> None:
        weight = part.weight
        place = self._regions["weights" if weight.is_held else "arena"][weight.offset].plus(part.offset)
        if not weight.loader:
            return commands.copy(stored, place, part.staged_bytes)
        loader = self._loaders[weight.loader]
        binding = loader.bind(part.sizes, [*(stored.address + start for start in part.starts), place.address])
        commands.launch(binding, binding.calls)
        if loader.regions["arena"]:  # The next part would use the same scratch memory.
            commands.barrier()

    def _parts_of(self, weights: Iterable[Weight], matrices: Container[int] | None = None) -> Iterator[Part]:
        for weight in weights:
            yield from parts_of(weight, matrices or weight.held_matrices, self._twins, self._source, self._part_bytes)
