"""Imports the process's own memory as buffers, so that the device copies straight to and from its arrays."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.gpu.pinned import Download
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.api import chained
from vyrec.runtime.vulkan.commands import VulkanCommands
from vyrec.runtime.vulkan.heaps import memory_properties
from vyrec.runtime.vulkan.logical_device import LogicalDevice
from vyrec.runtime.vulkan.memory import TRANSFERS
from vyrec.runtime.vulkan.queue import VulkanQueue

HOST_ALLOCATION = vk.EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT


class VulkanPinner:
    def __init__(self, device: LogicalDevice, queue: VulkanQueue) -> None:
        self._device, self._queue = device, queue
        self._imports: dict[int, tuple[int, ExitStack]] = {}
        """By address, the buffer and what frees it."""
        self._last: VulkanCommands | None = None

    def pin(self, address: int, size: int) -> bool:
        device, api = self._device, self._device.api
        if (address | size) % device.adapter.import_alignment:
            return False
        with suppress(DeviceError), ExitStack() as owned:
            request = chained(
                vk.BufferCreateInfo(size=size, usage=TRANSFERS),
                vk.ExternalMemoryBufferCreateInfo(handleTypes=HOST_ALLOCATION),
            )
            buffer = device.create(api.vkCreateBuffer, api.vkDestroyBuffer, request)
            owned.callback(device.release, buffer, api.vkDestroyBuffer)
            if (type := self._memory_type(buffer, address, size)) is None:
                return False
            allocation = chained(
                vk.MemoryAllocateInfo(allocationSize=size, memoryTypeIndex=type),
                vk.ImportMemoryHostPointerInfoEXT(handleType=HOST_ALLOCATION, pHostPointer=address),
            )
            memory = device.create(api.vkAllocateMemory, api.vkFreeMemory, allocation)
            owned.callback(device.release, memory, api.vkFreeMemory)
            api.vkBindBufferMemory(device.handle, buffer, memory, 0)
            self._imports[address] = buffer, owned.pop_all()
        return address in self._imports

    def unpin(self, address: int) -> None:
        self._imports.pop(address)[1].close()

    def place_of(self, address: int) -> Place:
        start = max(start for start in self._imports if start <= address)
        return Place(self._imports[start][0], address - start, 0)

    def download(self, downloads: Sequence[Download]) -> VulkanCommands:
        if self._last:
            self._last.free()
            self._last = None
        with self._queue.recording() as commands:
            for source, address, size in downloads:
                commands.copy(source, self.place_of(address), size)
            commands.barrier()
        self._last = commands
        return commands

    def _memory_type(self, buffer: int, address: int, size: int) -> int | None:
        """It must be coherent, since the host reads it without mapping it."""
        device, api = self._device, self._device.api
        needs, offered = vk.MemoryRequirements(), vk.MemoryHostPointerPropertiesEXT()
        api.vkGetBufferMemoryRequirements(device.handle, buffer, needs)
        api.vkGetMemoryHostPointerPropertiesEXT(device.handle, HOST_ALLOCATION, address, offered)
        allowed = needs.memoryTypeBits & offered.memoryTypeBits if needs.size <= size else 0
        types = enumerate(memory_properties(api, device.adapter.handle).memoryTypes)
        coherent = (number for number, type in types if type.propertyFlags & vk.MEMORY_PROPERTY_HOST_COHERENT_BIT)
        return next((number for number in coherent if allowed >> number & 1), None)
