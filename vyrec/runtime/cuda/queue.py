"""A CUDA stream, with an event after each submission, and a second stream for copies of weights."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from vyrec.errors import DeviceError
from vyrec.runtime.cuda.branches import Branches
from vyrec.runtime.cuda.commands import CudaCommands
from vyrec.runtime.cuda.functions import Functions
from vyrec.runtime.cuda.memory import Downloads
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.gpu.memory import freed_on_failure
from vyrec.runtime.gpu.queue import Copy, Queue

NAP_SECONDS = 1e-4


class CudaQueue(Queue[CudaCommands]):
    kernels: Functions

    def __init__(self, objects: Objects, functions: Functions) -> None:
        super().__init__(objects.adapter.name, spins=True)
        self._objects, self.kernels, self._branches = objects, functions, Branches(objects)
        self._pending, self._spare = deque[tuple[int, int]](), list[int]()
        self._copy_stream = objects.new_stream()

    def recording(self) -> AbstractContextManager[CudaCommands]:
        return freed_on_failure(CudaCommands(self._objects, self.kernels, self._branches))

    def wait_until_idle(self) -> None:
        if self._objects.is_usable():
            with suppress(DeviceError), self._objects.adapter.current() as api:
                for stream in (self._objects.stream, self._copy_stream):
                    api.call("cuStreamSynchronize", stream)

    def copy_ahead(self, copies: Sequence[Copy]) -> int:
        """As `CopiesAhead` describes."""
        event, stream = self._event(), self._copy_stream
        with self._objects.adapter.current() as api:
            api.call("cuEventRecordWithFlags", event, self._objects.stream, 0)
            api.call("cuStreamWaitEvent", stream, event, 0)
            for source, destination, size in copies:
                api.call("cuMemcpyHtoDAsync_v2", destination.address, source.address, size, stream)
            api.call("cuEventRecordWithFlags", event, stream, 0)
        return event

    def await_copies(self, event: int) -> None:
        """A wait is for the event as it was last recorded, so that can be used again at once."""
        with self._objects.adapter.current() as api:
            api.call("cuStreamWaitEvent", self._objects.stream, event, 0)
        self._spare.append(event)

    def _event(self) -> int:
        return self._spare.pop() if self._spare else self._objects.new_event()

    def _submit(self, commands: CudaCommands | Downloads, number: int) -> None:
        objects, event = self._objects, self._event()
        with objects.adapter.current() as api:
            commands.submit(api)
            api.call("cuEventRecordWithFlags", event, objects.stream, 0)
        self._pending.append((number, event))

    def _is_done(self, number: int, may_sleep: bool) -> bool:
        """A stream keeps its order, so only the last event is asked."""
        pending = self._pending
        awaited = [event for submission, event in pending if submission <= number]
        if awaited and not self._objects.adapter.api.call("cuEventQuery", awaited[-1]):
            if may_sleep:
                time.sleep(NAP_SECONDS)
            return False
        self._spare += [pending.popleft()[1] for _ in awaited]
        return True
