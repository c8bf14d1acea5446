"""A CUDA stream, with an event after each submission."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vyrec.errors import DeviceError
from vyrec.runtime.cuda.branches import Branches
from vyrec.runtime.cuda.commands import CudaCommands
from vyrec.runtime.cuda.functions import Functions
from vyrec.runtime.cuda.memory import Downloads
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.gpu.queue import Queue

NAP_SECONDS = 1e-4


class CudaQueue(Queue[CudaCommands]):
    def __init__(self, objects: Objects, functions: Functions) -> None:
        super().__init__(objects.adapter.name, spins=True)
        self._objects, self.functions, self._branches = objects, functions, Branches(objects)
        self._pending, self._spare = deque[tuple[int, int]](), list[int]()

    @contextmanager
    def recording(self) -> Iterator[CudaCommands]:
        commands = CudaCommands(self._objects, self.functions, self._branches)
        try:
            yield commands
        except BaseException:
            commands.free()
            raise

    def wait_until_idle(self) -> None:
        if self._objects.is_usable():
            with suppress(DeviceError), self._objects.adapter.current() as api:
                api.call("cuStreamSynchronize", self._objects.stream)

    def _submit(self, commands: CudaCommands | Downloads, number: int) -> None:
        objects, spare = self._objects, self._spare
        event = spare.pop() if spare else objects.new_event()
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
