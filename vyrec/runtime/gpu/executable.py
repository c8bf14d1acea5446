"""One program with its memory on a device. A run replays commands that were recorded for its sizes."""

import copy
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from vyrec.errors import Error
from vyrec.formats.open_files import LostFile
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.gpu.arguments import CopyMode, Slot, StagedBuffer, bytes_of
from vyrec.runtime.gpu.cache import Cache
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.offloading import Offloading
from vyrec.runtime.gpu.pacing import SUBMISSION_SECONDS, Throughput
from vyrec.runtime.gpu.pinned import Download
from vyrec.runtime.gpu.plan import Plan
from vyrec.runtime.gpu.recorder import Recording
from vyrec.runtime.gpu.recordings import Recordings
from vyrec.runtime.large_arrays import LEAST_RECYCLED, copy_bytes
from vyrec.runtime.manifest import Entry
from vyrec.runtime.relinking import Linked
from vyrec.runtime.steady_time import one_off
from vyrec.runtime.timeline import Call, Timeline
from vyrec.targets.gpu import SMALL_BATCH

STAGED, SKIPPED = CopyMode.STAGED, CopyMode.SKIPPED


class GpuExecutable:
    """It takes over `owned`, which closes `context` last. Dropping it also destroys all that was made there."""

    def __init__(
        self,
        context: Context,
        entry: Entry,
        plan: Plan,
        most_cache: int,
        offloading: Offloading,
        owned: ExitStack,
    ) -> None:
        self._offloading = offloading
        self._lost_files: list[LostFile] = []
        """One list for all programs that share its memory."""
        self._context, self._queue, self._cache = context, context.queue, Cache(context, most_cache)
        self._fetched = StagedBuffer(context, "An output")
        self._throughput = Throughput(context.adapter.kind)
        self._take_program(entry, plan)
        weakref.finalize(self, context.close)
        self._owned = owned.pop_all()

    def _take_program(self, entry: Entry, plan: Plan) -> None:
        self._entry = entry
        self._recordings = Recordings(self._context, entry, plan, self._cache, self._offloading, self._throughput)
        self._outputs = [number for number, buffer in enumerate(entry.buffers) if buffer.role == "output"]
        self._slots: list[Slot] = []
        """Of the last run."""
        self._sharers: list[GpuExecutable] = []
        self.profile: np.ndarray | None = None
        self.timeline: Timeline | None = None

    def share_with(self, entry: Entry) -> "GpuExecutable":
        """As `SharesMemory` describes. It has the same queue and the same host too."""
        self._context.check_alive()
        shared = copy.copy(self)
        shared._take_program(entry, self._recordings.plan.of_sharer(entry))
        self._sharers.append(shared)
        return shared

    def link(self, artifact: Artifact) -> Linked:
        """As `Relinks` describes."""
        self._context.check_alive()
        recordings = self._recordings
        plan = Plan(self._entry, artifact.manifest.kernels, recordings.plan.regions)
        parts = [self._context.link_kernels(artifact, self._entry)]
        if (host := self._offloading.host) and artifact.host:
            parts.append(host.link(artifact.host))

        @contextmanager
        def running() -> Iterator[None]:
            own = recordings.plan
            recordings.set_plan(plan)
            try:
                with ExitStack() as stack:
                    for part in parts:
                        stack.enter_context(part.running())
                    yield
            finally:
                recordings.set_plan(own)

        def free() -> None:
            recordings.forget()
            for part in parts:
                part.free()

        return Linked(running, free)

    @property
    def failure(self) -> Error | None:
        return self._queue.failure or next(iter(self._lost_files), None)

    def grow_cache(self, pages: int) -> None:
        if (size := pages * self._entry.page_bytes) > self._cache.size:
            self._context.check_alive()
            for executable in (self, *self._sharers):
                executable._recordings.forget()
            with one_off():
                self._cache.grow(size)

    def copy_page(self, source: int, destination: int) -> None:
        self._context.check_alive()
        size = self._entry.page_bytes
        self._cache.copy(source * size, destination * size, size)

    def read_pages(self, pages: Sequence[int], rows: np.ndarray) -> None:
        """As `TransfersPages` describes."""
        self._context.check_alive()
        self._cache.read(pages, rows)

    def write_pages(self, pages: Sequence[int], rows: np.ndarray) -> None:
        """As `TransfersPages` describes."""
        self._context.check_alive()
        self._cache.write(pages, rows)

    def run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        self._context.check_alive()
        if self._lost_files:
            raise LostFile(str(self._lost_files[0]))
        try:
            with self._context.pinned.lock:
                if self._offloading.cache:
                    self._offloading.cache.adapt()
                self._run(arguments, sizes)
        except LostFile as error:
            self._lost_files.append(LostFile(str(error)))
            raise

    def pinned_array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        """As `KeepsOutputs` describes."""
        return self._context.pinned.empty(shape, dtype)

    def fetch(self, argument: int, offset: int, array: np.ndarray) -> None:
        """As `KeepsOutputs` describes."""
        self._context.check_alive()
        pinned, source = self._context.pinned, self._slots[argument].place.plus(offset)
        with pinned.lock:
            if pinned.pinner is not None and (address := pinned.address_of(array)):
                self._queue.run([pinned.pinner.download([Download(source, address, array.nbytes)])])
                return
        staging = self._fetched.staging(array.nbytes)
        with self._queue.at_once() as commands:
            commands.copy(source, staging.start, array.nbytes)
        copy_bytes(array, staging.bytes[: array.nbytes])

    def close(self) -> None:
        # Their arrays are about to lose their memory.
        self._slots, self._sharers = [], []
        self._recordings.close()
        self._owned.close()

    def _run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        pinned, addresses = self._context.pinned, {}
        modes = [STAGED if array.size else SKIPPED for array in arguments]  # An empty output is not wanted.
        for number in self._outputs:
            if arguments[number].nbytes >= LEAST_RECYCLED and (address := pinned.address_of(arguments[number])):
                modes[number], addresses[number] = CopyMode.DIRECT, address
        recordings = self._recordings
        prepared = recordings.for_run(arguments, sizes, modes, self.profile is not None)
        _, tokens, recording, self._slots, sent, received, direct, learn = prepared
        for number, staging in sent:
            content = bytes_of(arguments[number])[: len(staging)]
            staging[: len(content)] = content

        def submissions() -> Iterator[Any]:
            """The device is at work by the time that the downloads are prepared."""
            yield from recording.submissions
            if direct and pinned.pinner is not None:
                yield pinned.pinner.download([Download(place, addresses[n], size) for n, place, size in direct])

        start, offloading = time.perf_counter_ns(), self._offloading
        with offloading.streaming(recording.slices):
            self._queue.run(submissions())
        if offloading.host:
            offloading.host.check_files()
        end = time.perf_counter_ns()
        if recording.handover and recording.handover.mailbox.gave_up:  # The host was held up, as by Ctrl-Z or a disk.
            recordings.set_quick(False)
            return self._run(arguments, sizes)
        if offloading.mailbox and tokens <= SMALL_BATCH:
            recordings.set_quick((end - start) / 1e9 <= SUBMISSION_SECONDS * (1 + recordings.is_quick))
        if recording.count_experts:
            recording.count_experts()
        if learn:
            learn((end - start) / 1e9)
        for number, staging in received:
            copy_bytes(arguments[number], staging)
        if self.profile is not None and recording.timer:
            self._add_profile(self.profile, recording, sizes, start, end)

    def _add_profile(
        self, profile: np.ndarray, recording: Recording, sizes: Sequence[int], start: int, end: int
    ) -> None:
        assert recording.timer
        lasted = recording.timer.read()
        profile[recording.dispatches] += lasted
        if self.timeline is not None:
            ends, named = np.cumsum(lasted), dict(zip(self._entry.bounds, sizes, strict=True))
            spans = np.stack([np.zeros_like(ends), np.array(recording.dispatches), ends - lasted, ends], axis=1)
            self.timeline.known_tick = 1.0
            self.timeline.add(Call(named, start, end, int(lasted.sum()), spans), len(spans))
