"""The cache of pages. Kernels index it from one address, so it is one buffer, which grows by moving."""

from vyrec.runtime.vulkan.context import Context
from vyrec.runtime.vulkan.memory import DeviceBuffer
from vyrec.runtime.vulkan.probe import free_memory
from vyrec.runtime.vulkan.queue import Queue


class Cache:
    def __init__(self, context: Context, queue: Queue, most: int) -> None:
        self._context, self._queue, self._most = context, queue, most
        self._buffer = DeviceBuffer(context, queue, "The cache", 0)

    @property
    def address(self) -> int:
        return self._buffer.start.address

    @property
    def size(self) -> int:
        return self._buffer.size

    def copy(self, source: int, destination: int, size: int) -> None:
        with self._queue.at_once() as commands:
            commands.copy(self._buffer.start.plus(source), self._buffer.start.plus(destination), size)

    def grow(self, size: int) -> None:
        """It doubles where there is room, so that it seldom moves. After a failure it is as it was."""
        context, old = self._context, self._buffer
        roomy = min(2 * old.size, self._most, free_memory(context.api, context.adapter) * 3 // 4)
        new = DeviceBuffer(context, self._queue, "The cache", max(size, roomy))
        with self._queue.at_once() as commands:
            commands.copy(old.start, new.start, old.size)
        self._buffer = new
        old.free()
