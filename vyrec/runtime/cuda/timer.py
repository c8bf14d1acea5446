"""Times dispatches: by events between launches, and inside a persistent kernel by the times that it notes."""

from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_float
from itertools import pairwise

import numpy as np

from vyrec.runtime.cuda.commands import CudaCommands
from vyrec.runtime.cuda.memory import GlobalBuffer, PinnedBuffer
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.gpu.plan import Binding, Call


class CudaTimer:
    def __init__(self, objects: Objects) -> None:
        self._objects, self._owned, self._events = objects, ExitStack(), list[int]()
        self._noted = dict[int, tuple[np.ndarray, Sequence[Call]]]()
        """For the event after a persistent kernel: when each workgroup began and ended each of its calls, or zeros."""

    def start(self, commands: CudaCommands) -> None:
        self.mark(commands)

    def launch(self, commands: CudaCommands, binding: Binding, calls: Sequence[Call]) -> None:
        if not commands.fit_one_launch(calls):
            for call in calls:
                commands.launch_each(binding, [call])
                self.mark(commands)
            return
        size = 16 * len(calls) * self._objects.adapter.processors
        self._owned.callback((times := GlobalBuffer(self._objects, "A profile", size)).free)
        self._owned.callback((copy := PinnedBuffer(self._objects, "A profile", size)).free)
        commands.launch_persistent(binding, calls, times.start.address)
        commands.copy(times.start, copy.start, size)
        self.mark(commands)
        self._noted[self._events[-1]] = copy.bytes.view(np.int64).reshape(len(calls), -1, 2), calls

    def mark(self, commands: CudaCommands) -> None:
        self._events.append(event := self._objects.new_event(is_timed=True))
        self._owned.callback(self._objects.release, event)
        commands.record_event(event)

    def read(self) -> np.ndarray:
        lasted = list[int]()
        with self._objects.adapter.current() as api:
            for start, end in pairwise(self._events):
                if end in self._noted:
                    lasted.extend(exclusive_times(*self._noted[end]))
                else:
                    lasted.append(round(api.made_by("cuEventElapsedTime", start, end, type=c_float) * 1e6))
        return np.array(lasted, np.int64)

    def free(self) -> None:
        self._owned.close()


def exclusive_times(noted: np.ndarray, calls: Sequence[Call]) -> np.ndarray:
    """Dispatches overlap, so each gets the time by which it ends after all earlier ones. That is 1 ns or more.

    In a phase, those that read the most count as earlier, since the others wait for the memory behind them.
    """
    order = np.lexsort(([-call.weight_bytes for call in calls], [call.phase for call in calls]))
    starts, ends = noted[..., 0], np.maximum.accumulate(noted[order, :, 1].max(1))
    return np.diff(ends, prepend=starts[starts > 0].min()).clip(1)[order.argsort()]
