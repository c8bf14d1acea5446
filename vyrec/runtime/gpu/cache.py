"""The paged KV cache. Kernels index it from one address, so it is one buffer, which grows by moving."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from vyrec.errors import ContextError, DeviceError
from vyrec.runtime.gpu.arguments import StagedBuffer
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.memory import DeviceBuffer, OutOfMemory, freed_on_failure


class CacheFull(ContextError, DeviceError):
    """Other programs have taken its room. As with any full cache, closing a sequence helps."""


class Cache:
    def __init__(self, context: Context, most: int) -> None:
        self._context, self._queue, self._most = context, context.queue, most
        self._buffer = context.device_buffer("The KV cache", 0)
        self._staged = StagedBuffer(context, "A copy of the KV cache")

    @property
    def address(self) -> int:
        return self._buffer.start.address

    @property
    def size(self) -> int:
        return self._buffer.size

    def copy(self, source: int, destination: int, size: int) -> None:
        with self._queue.at_once() as commands:
            commands.copy(self._buffer.start.plus(source), self._buffer.start.plus(destination), size)

    def read(self, pages: Sequence[int], rows: np.ndarray) -> None:
        staging, size = self._staged.staging(rows.nbytes), rows.shape[1]
        with self._queue.at_once() as commands:
            for row, page in enumerate(pages):
                commands.copy(self._buffer.start.plus(page * size), staging.start.plus(row * size), size)
        rows[:] = staging.bytes[: rows.nbytes].reshape(rows.shape)

    def write(self, pages: Sequence[int], rows: np.ndarray) -> None:
        staging, size = self._staged.staging(rows.nbytes), rows.shape[1]
        staging.bytes[: rows.nbytes] = rows.ravel()
        with self._queue.at_once() as commands:
            for row, page in enumerate(pages):
                commands.copy(staging.start.plus(row * size), self._buffer.start.plus(page * size), size)

    def grow(self, size: int) -> None:
        """It doubles where there is room, so that it seldom moves. After a failure it is as it was."""
        context, old = self._context, self._buffer
        roomy = min(2 * old.size, self._most, context.adapter.free_memory() * 3 // 4)
        new = self._allocate(size, roomy)
        with freed_on_failure(new), self._queue.at_once() as commands:
            commands.copy(old.start, new.start, old.size)
        self._buffer = new
        old.free()

    def _allocate(self, least: int, roomy: int) -> DeviceBuffer:
        if roomy > least:
            with suppress(OutOfMemory):  # A driver's budget is only an estimate.
                return self._context.device_buffer("The KV cache", roomy)
        self._context.check_alive()
        try:
            return self._context.device_buffer("The KV cache", least)
        except OutOfMemory as error:
            raise CacheFull(str(error)) from None
