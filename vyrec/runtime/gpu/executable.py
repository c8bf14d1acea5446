"""One program with its memory on a device. A run replays commands that were recorded for its sizes."""

import copy
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vyrec.errors import Error
from vyrec.formats.open_files import LostFile
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.gpu.arguments import Arguments, Room, Slot, Way, bytes_of, needs_of, record_copies
from vyrec.runtime.gpu.cache import Cache
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.handover import Handover, can_hand_over
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.gpu.offloading import Offloading
from vyrec.runtime.gpu.pacing import SUBMISSION_SECONDS, UNCUT, Cuts, Speed, Workload
from vyrec.runtime.gpu.pinned import Download
from vyrec.runtime.gpu.plan import Plan
from vyrec.runtime.gpu.recorder import Recorder, Recording
from vyrec.runtime.large_arrays import LEAST_RECYCLED, copy_bytes
from vyrec.runtime.manifest import Entry, Operand
from vyrec.runtime.relinking import Linked
from vyrec.runtime.steady_time import one_off
from vyrec.runtime.timeline import Call, Timeline
from vyrec.targets.gpu import SMALL_BATCH

MOST_RECORDINGS = 32
FEW_TOKENS = 16
"""In a step of no more, the sizes tell how long the sequences are. A larger one may be any chunk of a long prompt."""
LEAST_COPIED = 1024
"""A size that no running kernel takes is rounded up to a power of two from this on, so recordings seldom change."""
STAGED, NOT_AT_ALL = Way.STAGED, Way.NOT_AT_ALL
NO_POSITIONS = np.zeros(0, np.uint32)


class Prepared(NamedTuple):
    repeats: object
    """What a call must equal to run the same way, or None if the next needs another look."""
    tokens: int
    recording: Recording
    slots: list[Slot]
    sent: list[tuple[int, np.ndarray]]
    received: list[tuple[int, np.ndarray]]
    """The numbers of the staged arguments, each with the bytes of staging memory that it takes in this run."""
    direct: list[tuple[int, Place, int]]
    """Those of the others, each with its place and bytes."""
    learn: Callable[[float], None] | None
    """Wants the seconds that the run takes."""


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
        self._fetched = Room(context, "An output")
        self._speed = Speed(context.adapter.kind)
        self._take_program(entry, plan)
        weakref.finalize(self, context.close)
        self._owned = owned.pop_all()

    def _take_program(self, entry: Entry, plan: Plan) -> None:
        self._entry, self._plan, self._workload = entry, plan, Workload(entry)
        paged = (n for n, buffer in enumerate(entry.buffers) if (buffer.name, buffer.format) == ("positions", "u32"))
        self._positions = next(paged, None)
        self._arguments = Arguments(self._context, entry.buffers)
        self._slots: list[Slot] = []
        """Of the last run."""
        outputs = {number: buffer for number, buffer in enumerate(entry.buffers) if buffer.role == "output"}
        self._outputs, self._output_sizes = list(outputs), {size for each in outputs.values() for size in each.shape}
        self._recordings = OrderedDict[Hashable, tuple[Recording, list[Slot]]]()
        self._last: Prepared | None = None
        """Decoding repeats its sizes, and a token is too short to work out their recording and lengths again."""
        calls = self._offloading.calls.get(entry.name, ())
        self._is_quick = not any(w.mapped and not w.is_table for call in calls for w in call.program.entry.weights)
        """Whether a small step, with its host's work, is short enough for one launch. A disk may make it long."""
        self._sharers: list[GpuExecutable] = []
        self.profile: np.ndarray | None = None
        self.timeline: Timeline | None = None

    def share_with(self, entry: Entry) -> "GpuExecutable":
        """As `SharesMemory` describes. It has the same queue and the same host too."""
        self._context.check_alive()
        shared = copy.copy(self)
        shared._take_program(entry, self._plan.of_sharer(entry))
        self._sharers.append(shared)
        return shared

    def link(self, artifact: Artifact) -> Linked:
        """As `Relinks` describes."""
        self._context.check_alive()
        plan = Plan(self._entry, artifact.manifest.kernels, self._plan.regions)
        parts = [self._context.link_kernels(artifact, self._entry)]
        if (host := self._offloading.host) and artifact.host:
            parts.append(host.link(artifact.host))

        @contextmanager
        def running() -> Iterator[None]:
            own, self._plan, self._last = self._plan, plan, None
            try:
                with ExitStack() as stack:
                    for part in parts:
                        stack.enter_context(part.running())
                    yield
            finally:
                self._plan, self._last = own, None

        def free() -> None:
            self._forget_recordings()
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
                executable._forget_recordings()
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

    def _run(self, arguments: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        pinned, addresses = self._context.pinned, {}
        ways = [STAGED if array.size else NOT_AT_ALL for array in arguments]  # An empty output is not wanted.
        for number in self._outputs:
            if arguments[number].nbytes >= LEAST_RECYCLED and (address := pinned.address_of(arguments[number])):
                ways[number], addresses[number] = Way.DIRECT, address
        last = self._last
        if last is None or last.repeats != (sizes, ways, self.profile is None) or self._goes_deeper(last, arguments):
            last = self._last = self._prepare(arguments, sizes, ways)
        _, _, recording, self._slots, sent, received, direct, learn = last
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
            self._set_quick(False)
            return self._run(arguments, sizes)
        if offloading.mailbox and last.tokens <= SMALL_BATCH:
            self._set_quick((end - start) / 1e9 <= SUBMISSION_SECONDS * (1 + self._is_quick))
        if recording.count_experts:
            recording.count_experts()
        if learn:
            learn((end - start) / 1e9)
        for number, staging in received:
            copy_bytes(arguments[number], staging)
        if self.profile is not None and recording.timer:
            lasted = recording.timer.read()
            self.profile[recording.dispatches] += lasted
            if self.timeline is not None:
                ends, named = np.cumsum(lasted), dict(zip(self._entry.bounds, sizes, strict=True))
                spans = np.stack([np.zeros_like(ends), np.array(recording.dispatches), ends - lasted, ends], axis=1)
                self.timeline.known_tick = 1.0
                self.timeline.add(Call(named, start, end, int(lasted.sum()), spans), len(spans))

    def _set_quick(self, is_quick: bool) -> None:
        if is_quick != self._is_quick:
            self._is_quick, self._last = is_quick, None

    def close(self) -> None:
        # Their arrays are about to lose their memory.
        for held in (self._slots, self._recordings, self._sharers):
            held.clear()
        self._last = None
        self._owned.close()

    def _prepare(self, arguments: Sequence[np.ndarray], values: Sequence[int], ways: list[Way]) -> Prepared:
        sizes = dict(zip(self._entry.bounds, values, strict=True))
        lengths = [buffer.size(sizes) for buffer in self._entry.buffers]
        positions = NO_POSITIONS if (at := self._positions) is None else arguments[at].ravel()[: lengths[at] // 4]
        holds = [condition.holds(sizes) for condition in self._plan.conditions]
        exact = self._plan.taken_sizes(holds) | self._output_sizes
        copied = {name: size if name in exact else self._rounded(name, size) for name, size in sizes.items()}
        is_quick = self._is_quick or len(positions) > SMALL_BATCH
        key = (self._plan, *copied.values(), *holds, *ways, self.profile is None, is_quick)
        recording, slots = self._recordings.get(key) or (None, self._arguments.lay_out(copied, ways))
        depth, repeats, learn = sum(positions.tolist()), None, None
        if recording and depth <= recording.safe_depth:
            repeats = (list(values), ways, self.profile is None)
        else:
            work = self._workload.of(sizes, positions)
            cuts = self._speed.cuts_for(work, recording.cuts if recording else None)
            if recording is None or recording.cuts != cuts:
                self._last = None
                if recording:
                    self._recordings.pop(key)[0].free()
                recording = self._record(sizes, slots, cuts)
                self._forget_recordings(keep=MOST_RECORDINGS - 1)
                self._recordings[key] = recording, slots
            learn = partial(learn_from, recording, work, depth, self._speed)
        self._recordings.move_to_end(key)
        staged = [(n, slot.staging(lengths[n])) for n, slot in enumerate(slots) if slot.way is STAGED]
        sent, received = ([each for each in staged if slots[each[0]].buffer.role != r] for r in ("output", "input"))
        direct = [(n, slot.place, lengths[n]) for n, slot in enumerate(slots) if slot.way is Way.DIRECT]
        return Prepared(repeats, len(positions), recording, slots, sent, received, direct, learn)

    def _goes_deeper(self, last: Prepared, arguments: Sequence[np.ndarray]) -> bool:
        """Than its recording has shown itself safe for."""
        if last.tokens <= FEW_TOKENS or self._positions is None:
            return False
        return sum(arguments[self._positions].ravel()[: last.tokens].tolist()) > last.recording.safe_depth

    def _rounded(self, name: str, size: int) -> int:
        return min(max(1 << (size - 1).bit_length(), LEAST_COPIED), self._entry.bounds[name])

    def _forget_recordings(self, keep: int = 0) -> None:
        """Recordings hold addresses, so they must go before any buffer moves."""
        self._last = None
        while len(self._recordings) > keep:
            self._recordings.popitem(last=False)[1][0].free()

    @one_off()
    def _record(self, sizes: Mapping[str, int], slots: list[Slot], cuts: Cuts) -> Recording:
        for room, need in needs_of(slots).items():
            if room.must_move_for(*need):
                self._forget_recordings()
            room.grow(*need)
        binding = self._plan.bind(sizes, [slot.place.address for slot in slots], self._cache.address)
        timer = None if self.profile is None else self._context.timer(len(self._entry.launches))
        calls, slices = self._offloading.stops_of(self._entry, sizes)
        mailbox, locate = self._offloading.mailbox, partial(self._place_of, slots)
        is_whole = cuts == UNCUT and not (timer or slices)
        with Recorder(self._queue, binding, cuts, timer) as recorder:
            record_copies(recorder.commands, slots, "input")
            recorder.commands.barrier()
            if mailbox and self._is_quick and is_whole and can_hand_over(self._context, binding, calls):
                recorder.record_whole(Handover(mailbox, calls, sizes), locate)
            else:
                recorder.record([*calls, *slices], sizes, locate, self._offloading.bring_slice)
            record_copies(recorder.commands, slots, "output")
            recording = recorder.finish()
        recording.count_experts = cache.counter(calls, sizes) if (cache := self._offloading.cache) else None
        return recording

    def _place_of(self, slots: list[Slot], operand: Operand) -> Place:
        if operand.region == "arguments":
            return slots[operand.start].place.plus(operand.offset)
        return self._plan.regions[operand.region][operand.start].plus(operand.offset)


def learn_from(recording: Recording, work: np.ndarray, depth: int, speed: Speed, seconds: float) -> None:
    speed.learn(work, seconds, len(recording.on_device))
    if recording.cuts == UNCUT and seconds <= SUBMISSION_SECONDS:
        recording.safe_depth = 2 * depth  # It can take no more than twice as long there.
