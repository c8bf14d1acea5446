"""Cuts a step's dispatches into submissions: where the host has work, and often enough that no watchdog ends one."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from operator import attrgetter
from typing import Any, Protocol, Self, cast, runtime_checkable

from vyrec.runtime.gpu.context import Timer
from vyrec.runtime.gpu.handover import Handover
from vyrec.runtime.gpu.host_calls import HostCall, Locate, Sizes
from vyrec.runtime.gpu.pacing import Cuts
from vyrec.runtime.gpu.plan import Binding, Call
from vyrec.runtime.gpu.queue import Commands, Pause, Queue, Serving
from vyrec.runtime.gpu.streaming import Slice

FEWEST_TASKS = 8
"""In a part of a dispatch. Fewer would take no less time, even on the smallest GPU."""
MOST_PARTS = 4096
"""They are rows of a grid, of which every device has 65,535."""


@runtime_checkable
class SplitsCalls(Protocol):
    """`Commands` that can spread one call over several submissions. With others, a call stays whole."""

    def launch_part(self, binding: Binding, call: Call, part: int, parts: int) -> None:
        """One of so many equal shares of its tasks."""


@dataclass
class Recording:
    submissions: list[Commands | Pause | Serving]
    dispatches: list[int]
    """The numbers of those that run."""
    timer: Timer | None
    cuts: Cuts
    safe_depth: int = -1
    """The sum of the tokens' positions up to which it has shown itself short enough to run unwatched."""
    slices: list[Slice] = field(default_factory=list)
    """Those that it streams, in order."""
    handover: Handover | None = None
    count_experts: Callable[[], None] | None = None
    """Tells an adaptive cache which ones a run has used."""

    @property
    def on_device(self) -> list[Commands]:
        return [item for item in self.submissions if not isinstance(item, Pause | Serving)]

    def free(self) -> None:
        for item in (*self.on_device, self.timer):
            if item:
                item.free()


def run(call: HostCall, sizes: Sizes) -> None:
    call.program.run(*call.arguments(sizes))


class Recorder:
    """A failure in its `with` frees what it has recorded."""

    def __init__(self, queue: Queue, binding: Binding, cuts: Cuts, timer: Timer | None) -> None:
        self._queue, self._binding, self._cuts, self._timer = queue, binding, cuts, timer
        self._recording, self._open = Recording([], [], timer, cuts), ExitStack()
        self._commands: Commands | None = None
        self._calls_done = self._run = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind:
            self._open.__exit__(kind, *details)
            self._recording.free()

    @property
    def commands(self) -> Commands:
        if self._commands is None:
            self._commands = self._open.enter_context(self._queue.recording())
        return self._commands

    def record(
        self, sync_points: Sequence[HostCall | Slice], sizes: Sizes, locate: Locate, bring_slice: Callable[[], object]
    ) -> None:
        if self._timer:
            self._timer.start(self.commands)
        sync_points = sorted(sync_points, key=lambda point: (point.phase, isinstance(point, HostCall)))
        for point, following in zip_longest(sync_points, sync_points[1:]):
            self._calls_before(point.phase)
            if isinstance(point, HostCall):
                self._call_host(point, sizes, locate, following.phase if following else None)
            else:
                self._cut()
                self._recording.submissions.append(Pause(bring_slice))
                self._recording.slices.append(point)
        self._calls_before(None)
        self.commands.barrier()

    def record_whole(self, handover: Handover, locate: Locate) -> None:
        """As one launch."""
        self._recording.handover, binding = handover, handover.joined_to(self._binding, locate)
        self.commands.launch(binding, binding.calls)
        self.commands.barrier()

    def finish(self) -> Recording:
        self._cut()
        if handover := self._recording.handover:
            self._recording.submissions = [
                Pause(handover.begin),
                *self._recording.submissions,
                Serving(handover.serve, handover.mailbox.cancel),
            ]
        return self._recording

    def _call_host(self, call: HostCall, sizes: Sizes, locate: Locate, latest: int | None) -> None:
        def copy(role: str) -> None:
            self.commands.barrier()
            for transfer in call.of_role(role):
                self.commands.copy(*transfer.ends(locate), transfer.buffer.size(sizes))
            self.commands.barrier()

        submissions = self._recording.submissions
        copy("input")
        self._cut()
        awaited = len(submissions)
        if not self._timer:
            self._calls_before(call.due(self._binding.calls[self._calls_done :], latest))
            self._cut()
        submissions.append(Pause(partial(run, call, sizes), len(submissions) - awaited))
        copy("output")
        self._recording.dispatches.append(call.number)
        if self._timer:
            self._timer.mark(self.commands)

    def _calls_before(self, phase: int | None) -> None:
        calls, starts = self._binding.calls, self._cuts.starts
        start = end = self._calls_done
        while end < len(calls) and (phase is None or calls[end].phase < phase):
            end += 1
        while start < end:
            if (run := bisect_right(starts, calls[start].number) - 1) != self._run:
                self._cut()
                self._run = run
            is_last = run + 1 == len(starts)
            stop = end if is_last else bisect_left(calls, starts[run + 1], start, end, key=attrgetter("number"))
            self._launch(calls[start:stop], self._cuts.parts[run])
            start = stop
        self._calls_done = end

    def _launch(self, calls: list[Call], parts: int) -> None:
        """With several `parts` there is one call."""
        self._recording.dispatches.extend(call.number for call in calls)
        parts = min(parts, self._binding.tasks[calls[0].expression] // FEWEST_TASKS, MOST_PARTS)
        if parts > 1 and isinstance(self.commands, SplitsCalls):
            for part in range(parts):
                if part:
                    self._cut()
                cast(SplitsCalls, self.commands).launch_part(self._binding, calls[0], part, parts)
            if self._timer:
                self._timer.mark(self.commands)
        elif self._timer:
            self._timer.launch(self.commands, self._binding, calls)
        else:
            self.commands.launch(self._binding, calls)

    def _cut(self) -> None:
        if self._commands is not None:
            self._commands.barrier()
            self._open.close()
            self._recording.submissions.append(self._commands)
            self._commands = None
