"""Buffers, each with an allocation of its own, on the device or mapped into this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_uint8, c_void_p

import numpy as np

from vyrec.errors import DeviceError
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.adapter import Adapter
from vyrec.runtime.vulkan.api import chained
from vyrec.runtime.vulkan.commands import Place
from vyrec.runtime.vulkan.context import Context
from vyrec.runtime.vulkan.probe import memory_properties
from vyrec.runtime.vulkan.queue import Queue

ALIGNMENT = 64
OVERREAD = 16
"""Kernels may read this far past the end of a buffer."""
SLACK = 2 * ALIGNMENT + OVERREAD
"""The most that an allocation holds beyond what was asked for."""
TRANSFERS = vk.BUFFER_USAGE_TRANSFER_SRC_BIT | vk.BUFFER_USAGE_TRANSFER_DST_BIT
KERNELS = vk.BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
MAPPABLE = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def largest_buffer(adapter: Adapter) -> int:
    return (adapter.allocation_limit - SLACK) // ALIGNMENT * ALIGNMENT


def check_fits(adapter: Adapter, name: str, size: int) -> None:
    if size > largest_buffer(adapter):
        raise DeviceError(
            f"{name} needs {show_bytes(size)} in one piece, but {adapter.name} caps an allocation at "
            f"{show_bytes(adapter.allocation_limit)} ({adapter.allocation_limit:,} bytes). "
            "Use smaller weights (--weights q4_0), another --device, or --target cpu."
        )


class Allocation:
    """A buffer in the first type of memory that has all the properties of one of `preferences`."""

    def __init__(self, context: Context, name: str, size: int, usage: int, preferences: tuple[int, ...]) -> None:
        check_fits(context.adapter, name, size)
        self._context, self.size, api = context, size, context.api
        buffer = vk.BufferCreateInfo(size=aligned(size) + ALIGNMENT + OVERREAD, usage=usage)
        self.buffer = context.create(api.vkCreateBuffer, api.vkDestroyBuffer, buffer)
        api.vkGetBufferMemoryRequirements(context.device, self.buffer, needs := vk.MemoryRequirements())
        request = chained(
            vk.MemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=self._type_for(needs, preferences)),
            vk.MemoryAllocateFlagsInfo(flags=vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT if usage & KERNELS else 0),
        )
        try:
            self.memory = context.create(api.vkAllocateMemory, api.vkFreeMemory, request)
        except DeviceError as error:
            context.release(self.buffer, api.vkDestroyBuffer)
            raise type(error)(f"{name} needs {show_bytes(size)}. {error}") from None
        api.vkBindBufferMemory(context.device, self.buffer, self.memory, 0)

    def free(self) -> None:
        self._context.release(self.buffer, self._context.api.vkDestroyBuffer)
        self._context.release(self.memory, self._context.api.vkFreeMemory)

    @contextmanager
    def freed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.free()
            raise

    def _type_for(self, needs: vk.MemoryRequirements, preferences: tuple[int, ...]) -> int:
        """The specification promises every buffer a device-local type, and a mappable one."""
        types = memory_properties(self._context.api, self._context.adapter.handle).memoryTypes
        return next(
            number
            for wanted in preferences
            for number, type in enumerate(types)
            if needs.memoryTypeBits >> number & 1 and type.propertyFlags & wanted == wanted
        )


class DeviceBuffer(Allocation):
    """Zeros for kernels to use, from an aligned `start`."""

    def __init__(self, context: Context, queue: Queue, name: str, size: int) -> None:
        super().__init__(context, name, size, TRANSFERS | KERNELS, (vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT,))
        address = context.api.vkGetBufferDeviceAddress(context.device, vk.BufferDeviceAddressInfo(buffer=self.buffer))
        self.start = Place(self.buffer, 0, address).plus(-address % ALIGNMENT)
        with self.freed_on_failure(), queue.at_once() as commands:
            commands.clear(self.buffer)


class HostBuffer(Allocation):
    """For transfers only. It is cached where it can be: the host reads other memory a hundred times more slowly."""

    def __init__(self, context: Context, name: str, size: int) -> None:
        super().__init__(context, name, size, TRANSFERS, (MAPPABLE | vk.MEMORY_PROPERTY_HOST_CACHED_BIT, MAPPABLE))
        mapped = (c_void_p * 1)()
        context.api.vkMapMemory(context.device, self.memory, 0, vk.WHOLE_SIZE, 0, mapped)
        self.start = Place(self.buffer, 0, 0)
        self.bytes = np.ctypeslib.as_array((c_uint8 * size).from_address(mapped[0] or 0))
