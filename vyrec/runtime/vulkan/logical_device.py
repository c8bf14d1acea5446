"""A logical device, which owns every object made on it."""

from collections.abc import Callable
from ctypes import c_char_p, c_float, pointer
from typing import Any

from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan import features
from vyrec.runtime.vulkan.adapter import VulkanAdapter
from vyrec.runtime.vulkan.api import array_of, chained, made_by, open_api
from vyrec.targets import Gpu

Command = Callable[..., Any]


class LogicalDevice:
    def __init__(self, adapter: VulkanAdapter, gpu: Gpu, is_usable: Callable[[], bool]) -> None:
        self.api, self.adapter, self.gpu, self.is_usable = open_api(), adapter, gpu, is_usable
        self._owned: list[tuple[int, Command]] = []
        used = {features.MATRIX_EXTENSION: any(gpu.matrix), features.IMPORT_EXTENSION: adapter.import_alignment}
        extensions = [name.encode() for name, is_used in used.items() if is_used]
        queue = vk.DeviceQueueCreateInfo(
            queueFamilyIndex=adapter.queue_family, queueCount=1, pQueuePriorities=array_of(c_float, 1.0)
        )
        device = vk.DeviceCreateInfo(
            queueCreateInfoCount=1,
            pQueueCreateInfos=pointer(queue),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=array_of(c_char_p, *extensions),
        )
        wanted = features.FeatureChain(features.needed_by(gpu))
        self.handle = made_by(self.api.vkCreateDevice, adapter.handle, chained(device, wanted.head), None)

    def create(self, make: Command, destroy: Command, *arguments: Any) -> int:
        """An object that lives until `release` or `destroy`."""
        handle = made_by(make, self.handle, *arguments, None)
        self._owned.append((handle, destroy))
        return handle

    def release(self, handle: int, destroy: Command) -> None:
        if self.is_usable():
            self._owned.remove((handle, destroy))
            destroy(self.handle, handle, None)

    def destroy(self) -> None:
        while self._owned:
            handle, destroy = self._owned.pop()
            destroy(self.handle, handle, None)
        self.api.vkDestroyDevice(self.handle, None)
