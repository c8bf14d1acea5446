"""Vulkan's entry in the table of back ends."""

from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.vulkan.choice import choose_adapter
from vyrec.runtime.vulkan.device import VulkanDevice
from vyrec.targets import Gpu


def open_device(gpu: Gpu, host: CpuDevice, wanted: str | None, memory: int | None) -> VulkanDevice:
    adapter = choose_adapter(wanted)
    adapter.check_runs(gpu)
    return VulkanDevice(adapter, gpu, host, memory)
