"""An open Vulkan device."""

from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.memory import freed_on_failure
from vyrec.runtime.gpu.pinned import PinnedArrays
from vyrec.runtime.vulkan.adapter import VulkanAdapter
from vyrec.runtime.vulkan.api import open_api
from vyrec.runtime.vulkan.logical_device import LogicalDevice
from vyrec.runtime.vulkan.memory import LocalBuffer, MappedBuffer
from vyrec.runtime.vulkan.pinning import VulkanPinner
from vyrec.runtime.vulkan.pipelines import Pipelines
from vyrec.runtime.vulkan.queue import VulkanQueue
from vyrec.runtime.vulkan.timer import VulkanTimer
from vyrec.targets import Gpu


class VulkanContext(Context):
    queue: VulkanQueue
    kernels: Pipelines

    def __init__(self, adapter: VulkanAdapter, gpu: Gpu) -> None:
        super().__init__(adapter, "Vulkan", open_api().process)
        self._device = LogicalDevice(adapter, gpu, lambda: self.is_usable)
        self.kernels = Pipelines(self._device)
        self.queue = VulkanQueue(self._device, self.kernels)
        if adapter.import_alignment:
            largest_weights = adapter.largest_buffer * adapter.imports_weights
            self.pinned = PinnedArrays(VulkanPinner(self._device, self.queue), largest_weights)

    def device_buffer(self, name: str, size: int) -> LocalBuffer:
        self.check_fits(name, size)
        buffer = LocalBuffer(self._device, name, size)
        with freed_on_failure(buffer), self.queue.at_once() as commands:
            commands.clear(buffer.start)
        return buffer

    def host_buffer(self, name: str, size: int) -> MappedBuffer:
        self.check_fits(name, size)
        return MappedBuffer(self._device, name, size)

    def timer(self, marks: int) -> VulkanTimer:
        return VulkanTimer(self._device, marks)

    def _destroy(self) -> None:
        self._device.destroy()
