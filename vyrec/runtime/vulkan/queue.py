"""Vulkan's queue, whose submissions a timeline semaphore counts."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import c_uint64, pointer

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.memory import freed_on_failure
from vyrec.runtime.gpu.queue import Queue
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.api import chained, made_by
from vyrec.runtime.vulkan.commands import VulkanCommands
from vyrec.runtime.vulkan.logical_device import LogicalDevice
from vyrec.runtime.vulkan.pipelines import Pipelines

NAP_NANOSECONDS = 100_000_000


class VulkanQueue(Queue[VulkanCommands]):
    kernels: Pipelines

    def __init__(self, device: LogicalDevice, pipelines: Pipelines) -> None:
        super().__init__(device.adapter.name, spins=device.adapter.kind != "software")
        self._device, self.kernels, family = device, pipelines, device.adapter.queue_family
        self._api = api = device.api
        self._handle = made_by(api.vkGetDeviceQueue, device.handle, family, 0)
        pool = vk.CommandPoolCreateInfo(queueFamilyIndex=family)
        self._pool = device.create(api.vkCreateCommandPool, api.vkDestroyCommandPool, pool)
        timeline = chained(
            vk.SemaphoreCreateInfo(), vk.SemaphoreTypeCreateInfo(semaphoreType=vk.SEMAPHORE_TYPE_TIMELINE)
        )
        semaphore = device.create(api.vkCreateSemaphore, api.vkDestroySemaphore, timeline)

        # Made once, since a step pays for them on every token.
        self._work, self._awaited = vk.CommandBufferSubmitInfo(), c_uint64()
        self._signal = vk.SemaphoreSubmitInfo(semaphore=semaphore, stageMask=vk.PIPELINE_STAGE_2_ALL_COMMANDS_BIT)
        self._submission = vk.SubmitInfo2(
            commandBufferInfoCount=1,
            pCommandBufferInfos=pointer(self._work),
            signalSemaphoreInfoCount=1,
            pSignalSemaphoreInfos=pointer(self._signal),
        )
        self._wait = vk.SemaphoreWaitInfo(
            semaphoreCount=1, pSemaphores=pointer(vk.Handle(semaphore)), pValues=pointer(self._awaited)
        )

    @contextmanager
    def recording(self) -> Iterator[VulkanCommands]:
        with freed_on_failure(VulkanCommands(self._device, self._pool, self.kernels)) as commands:
            self._api.vkBeginCommandBuffer(commands.handle, vk.CommandBufferBeginInfo())
            yield commands
            self._api.vkEndCommandBuffer(commands.handle)

    def wait_until_idle(self) -> None:
        if self._device.is_usable():
            with suppress(DeviceError):
                self._api.vkDeviceWaitIdle(self._device.handle)

    def _submit(self, commands: VulkanCommands, number: int) -> None:
        self._work.commandBuffer, self._signal.value = commands.handle, number
        self._api.vkQueueSubmit2(self._handle, 1, self._submission, 0)

    def _is_done(self, number: int, may_sleep: bool) -> bool:
        self._awaited.value = number
        return self._api.vkWaitSemaphores(self._device.handle, self._wait, NAP_NANOSECONDS * may_sleep) != vk.TIMEOUT
