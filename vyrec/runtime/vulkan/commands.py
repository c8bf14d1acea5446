"""A command buffer, with the barriers and transfers that are recorded in it."""

from ctypes import pointer
from typing import NamedTuple

from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.api import Api


def dependency(stages: int, accesses: int, later_stages: int, later_accesses: int) -> vk.DependencyInfo:
    barrier = vk.MemoryBarrier2(
        srcStageMask=stages, srcAccessMask=accesses, dstStageMask=later_stages, dstAccessMask=later_accesses
    )
    return vk.DependencyInfo(memoryBarrierCount=1, pMemoryBarriers=pointer(barrier))


COMPUTE, TRANSFER = vk.PIPELINE_STAGE_2_COMPUTE_SHADER_BIT, vk.PIPELINE_STAGE_2_ALL_TRANSFER_BIT
KERNEL_WRITES = vk.ACCESS_2_SHADER_STORAGE_WRITE_BIT
BETWEEN_PHASES = dependency(COMPUTE, KERNEL_WRITES, COMPUTE, vk.ACCESS_2_SHADER_STORAGE_READ_BIT | KERNEL_WRITES)
AFTER_EVERYTHING = dependency(
    COMPUTE | TRANSFER,
    vk.ACCESS_2_MEMORY_WRITE_BIT,
    COMPUTE | TRANSFER | vk.PIPELINE_STAGE_2_HOST_BIT,
    vk.ACCESS_2_MEMORY_READ_BIT | vk.ACCESS_2_MEMORY_WRITE_BIT,
)


class Place(NamedTuple):
    """A byte of a buffer, as transfers name it and as kernels do."""

    buffer: int
    offset: int
    address: int

    def plus(self, distance: int) -> "Place":
        return Place(self.buffer, self.offset + distance, self.address + distance)


class Commands:
    def __init__(self, api: Api, handle: int) -> None:
        self.api, self.handle = api, handle

    def barrier(self) -> None:
        """Later kernels, transfers and the host see all that came before, in any submission."""
        self.api.vkCmdPipelineBarrier2(self.handle, AFTER_EVERYTHING)

    def copy(self, source: Place, destination: Place, size: int) -> None:
        if size:
            span = vk.BufferCopy(srcOffset=source.offset, dstOffset=destination.offset, size=size)
            self.api.vkCmdCopyBuffer(self.handle, source.buffer, destination.buffer, 1, span)

    def clear(self, buffer: int) -> None:
        self.api.vkCmdFillBuffer(self.handle, buffer, 0, vk.WHOLE_SIZE, 0)
