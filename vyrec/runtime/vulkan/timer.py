"""Times dispatches by timestamp queries. Each waits for the one before, so that it is timed alone."""

from collections.abc import Sequence

import numpy as np

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.plan import Binding, Call
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.commands import BETWEEN_PHASES, COMPUTE, VulkanCommands
from vyrec.runtime.vulkan.logical_device import LogicalDevice


class VulkanTimer:
    def __init__(self, device: LogicalDevice, marks: int) -> None:
        if not device.adapter.timestamp_bits:
            raise DeviceError(
                f"{device.adapter.name} has no timestamps, so it cannot be profiled. Leave out --profile."
            )
        self._device, self._room, self._count, api = device, marks + 1, 0, device.api
        pool = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=self._room)
        self._pool = device.create(api.vkCreateQueryPool, api.vkDestroyQueryPool, pool)

    def start(self, commands: VulkanCommands) -> None:
        commands.api.vkCmdResetQueryPool(commands.handle, self._pool, 0, self._room)
        self.mark(commands)

    def launch(self, commands: VulkanCommands, binding: Binding, calls: Sequence[Call]) -> None:
        for call in calls:
            commands.launch(binding, [call])
            self.mark(commands)

    def mark(self, commands: VulkanCommands) -> None:
        commands.api.vkCmdPipelineBarrier2(commands.handle, BETWEEN_PHASES)
        commands.api.vkCmdWriteTimestamp2(commands.handle, COMPUTE, self._pool, self._count)
        self._count += 1

    def read(self) -> np.ndarray:
        device, ticks = self._device, np.zeros(self._count, np.uint64)
        flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
        device.api.vkGetQueryPoolResults(
            device.handle, self._pool, 0, len(ticks), ticks.nbytes, ticks.ctypes.data, ticks.itemsize, flags
        )
        elapsed = np.diff(ticks) & np.uint64((1 << device.adapter.timestamp_bits) - 1)  # The clock may wrap.
        return np.rint(elapsed * device.adapter.timestamp_period).astype(np.int64)

    def free(self) -> None:
        self._device.release(self._pool, self._device.api.vkDestroyQueryPool)
