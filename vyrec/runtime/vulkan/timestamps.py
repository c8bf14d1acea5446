"""Times dispatches by the device's own clock."""

import numpy as np

from vyrec.errors import DeviceError
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.commands import BETWEEN_PHASES, COMPUTE, Commands
from vyrec.runtime.vulkan.context import Context


class Timestamps:
    def __init__(self, context: Context, dispatches: int) -> None:
        if not context.adapter.timestamp_bits:
            raise DeviceError(
                f"{context.adapter.name} has no timestamps, so it cannot be profiled. Leave out --profile."
            )
        self._context, self._count, api = context, dispatches + 1, context.api
        pool = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=self._count)
        self._pool = context.create(api.vkCreateQueryPool, api.vkDestroyQueryPool, pool)

    def record_start(self, commands: Commands) -> None:
        commands.api.vkCmdResetQueryPool(commands.handle, self._pool, 0, self._count)
        self.record_mark(commands, 0)

    def record_mark(self, commands: Commands, done: int) -> None:
        """After `done` dispatches. The next waits, so that each is timed alone."""
        commands.api.vkCmdPipelineBarrier2(commands.handle, BETWEEN_PHASES)
        commands.api.vkCmdWriteTimestamp2(commands.handle, COMPUTE, self._pool, done)

    def read(self, dispatches: int) -> np.ndarray:
        """The nanoseconds between the marks of a finished run."""
        context, ticks = self._context, np.zeros(dispatches + 1, np.uint64)
        flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
        context.api.vkGetQueryPoolResults(
            context.device, self._pool, 0, len(ticks), ticks.nbytes, ticks.ctypes.data, ticks.itemsize, flags
        )
        elapsed = np.diff(ticks) & np.uint64((1 << context.adapter.timestamp_bits) - 1)  # The clock may wrap.
        return np.rint(elapsed * context.adapter.timestamp_period).astype(np.int64)
