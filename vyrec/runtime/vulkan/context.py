"""An open Vulkan device."""

from collections.abc import Iterable

from vyrec.runtime.artifact import Artifact
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.pinned import PinnedArrays
from vyrec.runtime.manifest import Entry
from vyrec.runtime.relinking import Linked, swapping
from vyrec.runtime.vulkan.adapter import Adapter
from vyrec.runtime.vulkan.api import open_api
from vyrec.runtime.vulkan.logical_device import LogicalDevice
from vyrec.runtime.vulkan.memory import LocalBuffer, MappedBuffer
from vyrec.runtime.vulkan.pinning import VulkanPinner
from vyrec.runtime.vulkan.pipelines import Pipelines
from vyrec.runtime.vulkan.queue import VulkanQueue
from vyrec.runtime.vulkan.timestamps import Timestamps
from vyrec.targets import Gpu


class VulkanContext(Context):
    queue: VulkanQueue

    def __init__(self, adapter: Adapter, gpu: Gpu) -> None:
        super().__init__(adapter, "Vulkan", open_api().process)
        self._device = LogicalDevice(adapter, gpu, lambda: self.is_usable)
        self._pipelines = Pipelines(self._device)
        self.queue = VulkanQueue(self._device, self._pipelines)
        if adapter.import_alignment:
            largest_weights = adapter.largest_buffer * adapter.imports_weights
            self.pinned = PinnedArrays(VulkanPinner(self._device, self.queue), largest_weights)

    def device_buffer(self, name: str, size: int) -> LocalBuffer:
        self.check_fits(name, size)
        buffer = LocalBuffer(self._device, name, size)
        with buffer.freed_on_failure(), self.queue.at_once() as commands:
            commands.clear(buffer.start)
        return buffer

    def host_buffer(self, name: str, size: int) -> MappedBuffer:
        self.check_fits(name, size)
        return MappedBuffer(self._device, name, size)

    def load_kernels(self, artifact: Artifact, programs: Iterable[Entry]) -> None:
        self._pipelines.load(artifact, programs)

    def link_kernels(self, artifact: Artifact, program: Entry) -> Linked:
        others = self._pipelines.others(artifact)
        return Linked(lambda: swapping(self.queue, "pipelines", others), others.free)

    def timer(self, marks: int) -> Timestamps:
        return Timestamps(self._device, marks)

    def _destroy(self) -> None:
        self._device.destroy()
