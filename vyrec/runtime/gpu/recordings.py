"""A program's recorded commands, by the sizes of a run. It records what is missing, and drops the least used."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from vyrec.runtime.gpu.arguments import Arguments, CopyMode, Slot, needs_of, record_copies
from vyrec.runtime.gpu.cache import Cache
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.handover import Handover, can_hand_over
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.gpu.offloading import Offloading
from vyrec.runtime.gpu.pacing import SUBMISSION_SECONDS, UNCUT, Cuts, Throughput, Workload
from vyrec.runtime.gpu.plan import Plan
from vyrec.runtime.gpu.recorder import Recorder, Recording
from vyrec.runtime.manifest import Entry, Operand
from vyrec.runtime.steady_time import one_off
from vyrec.targets.gpu import SMALL_BATCH

MOST_RECORDINGS = 32
FEW_TOKENS = 16
"""In a step of no more, the sizes tell how long the sequences are. A larger one may be any chunk of a long prompt."""
LEAST_COPIED = 1024
"""A size that no running kernel takes is rounded up to a power of two from this on, so recordings seldom change."""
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


class Recordings:
    def __init__(
        self, context: Context, entry: Entry, plan: Plan, cache: Cache, offloading: Offloading, throughput: Throughput
    ) -> None:
        self._context, self._cache, self._offloading, self._throughput = context, cache, offloading, throughput
        self._entry, self.plan, self._workload = entry, plan, Workload(entry)
        self._arguments = Arguments(context, entry.buffers)
        paged = (n for n, buffer in enumerate(entry.buffers) if (buffer.name, buffer.format) == ("positions", "u32"))
        self._positions = next(paged, None)
        self._output_sizes = {size for buffer in entry.buffers if buffer.role == "output" for size in buffer.shape}
        self._recordings = OrderedDict[Hashable, tuple[Recording, list[Slot]]]()
        self._last: Prepared | None = None
        """Decoding repeats its sizes, and a token is too short to work out their recording and lengths again."""
        calls = offloading.calls.get(entry.name, ())
        self.is_quick = not any(w.mapped and not w.is_table for call in calls for w in call.program.entry.weights)
        """Whether a small step, with its host's work, is short enough for one launch. A disk may make it long."""

    def for_run(
        self, arguments: Sequence[np.ndarray], sizes: Sequence[int], modes: list[CopyMode], is_profiled: bool
    ) -> Prepared:
        last = self._last
        if (
            last is None
            or last.repeats != (sizes, modes, is_profiled)
            or (last.tokens > FEW_TOKENS and self._depth_of(arguments, last.tokens) > last.recording.safe_depth)
        ):
            last = self._last = self._prepare(arguments, sizes, modes, is_profiled)
        return last

    def set_quick(self, is_quick: bool) -> None:
        if is_quick != self.is_quick:
            self.is_quick, self._last = is_quick, None

    def set_plan(self, plan: Plan) -> None:
        """The recordings of the earlier one stay."""
        self.plan, self._last = plan, None

    def forget(self, keep: int = 0) -> None:
        """Recordings hold addresses, so they must go before any buffer moves."""
        self._last = None
        while len(self._recordings) > keep:
            self._recordings.popitem(last=False)[1][0].free()

    def close(self) -> None:
        """The context frees them. This lets go of the arrays whose memory goes with it."""
        self._last = None
        self._recordings.clear()

    def _prepare(
        self, arguments: Sequence[np.ndarray], values: Sequence[int], modes: list[CopyMode], is_profiled: bool
    ) -> Prepared:
        sizes = dict(zip(self._entry.bounds, values, strict=True))
        lengths = [buffer.size(sizes) for buffer in self._entry.buffers]
        positions = NO_POSITIONS if (at := self._positions) is None else arguments[at].ravel()[: lengths[at] // 4]
        holds = [condition.holds(sizes) for condition in self.plan.conditions]
        exact = self.plan.taken_sizes(holds) | self._output_sizes
        copied = {name: size if name in exact else self._rounded(name, size) for name, size in sizes.items()}
        may_hand_over = self.is_quick and len(positions) <= SMALL_BATCH
        key = (self.plan, *copied.values(), *holds, *modes, is_profiled, may_hand_over)
        recording, slots = self._recordings.get(key) or (None, self._arguments.lay_out(copied, modes))
        depth, repeats, learn = sum(positions.tolist()), None, None
        if recording and depth <= recording.safe_depth:
            repeats = (list(values), modes, is_profiled)
        else:
            work = self._workload.of(sizes, positions)
            cuts = self._throughput.cuts_for(work, recording.cuts if recording else None)
            if recording is None or recording.cuts != cuts:
                self._last = None
                if recording:
                    self._recordings.pop(key)[0].free()
                recording = self._record(sizes, slots, cuts, is_profiled, may_hand_over)
                self.forget(keep=MOST_RECORDINGS - 1)
                self._recordings[key] = recording, slots
            learn = partial(learn_from, recording, work, depth, self._throughput)
        self._recordings.move_to_end(key)
        staged = [(n, slot.staging(lengths[n])) for n, slot in enumerate(slots) if slot.mode is CopyMode.STAGED]
        sent, received = ([each for each in staged if slots[each[0]].buffer.role != r] for r in ("output", "input"))
        direct = [(n, slot.place, lengths[n]) for n, slot in enumerate(slots) if slot.mode is CopyMode.DIRECT]
        return Prepared(repeats, len(positions), recording, slots, sent, received, direct, learn)

    def _depth_of(self, arguments: Sequence[np.ndarray], tokens: int) -> int:
        assert self._positions is not None
        return sum(arguments[self._positions].ravel()[:tokens].tolist())

    def _rounded(self, name: str, size: int) -> int:
        return min(max(1 << (size - 1).bit_length(), LEAST_COPIED), self._entry.bounds[name])

    @one_off()
    def _record(
        self, sizes: Mapping[str, int], slots: list[Slot], cuts: Cuts, is_profiled: bool, may_hand_over: bool
    ) -> Recording:
        for memory, need in needs_of(slots).items():
            if memory.must_move_for(*need):
                self.forget()
            memory.grow(*need)
        context, offloading = self._context, self._offloading
        binding = self.plan.bind(sizes, [slot.place.address for slot in slots], self._cache.address)
        timer = context.timer(len(self._entry.launches)) if is_profiled else None
        calls, slices = offloading.sync_points_of(self._entry, sizes)
        mailbox, locate = offloading.mailbox, partial(self._place_of, slots)
        is_whole = cuts == UNCUT and not (timer or slices)
        with Recorder(context.queue, binding, cuts, timer) as recorder:
            record_copies(recorder.commands, slots, "input")
            recorder.commands.barrier()
            if mailbox and may_hand_over and is_whole and can_hand_over(context, binding, calls):
                recorder.record_whole(Handover(mailbox, calls, sizes), locate)
            else:
                recorder.record([*calls, *slices], sizes, locate, offloading.bring_slice)
            record_copies(recorder.commands, slots, "output")
            recording = recorder.finish()
        recording.count_experts = offloading.cache.counter(calls, sizes) if offloading.cache else None
        return recording

    def _place_of(self, slots: list[Slot], operand: Operand) -> Place:
        if operand.region == "arguments":
            return slots[operand.start].place.plus(operand.offset)
        return self.plan.regions[operand.region][operand.start].plus(operand.offset)


def learn_from(recording: Recording, work: np.ndarray, depth: int, throughput: Throughput, seconds: float) -> None:
    throughput.learn(work, seconds, len(recording.on_device))
    if recording.cuts == UNCUT and seconds <= SUBMISSION_SECONDS:
        recording.safe_depth = 2 * depth  # It can take no more than twice as long there.
