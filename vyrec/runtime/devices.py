"""Finds the device that runs a target's code. Vulkan is imported only for a GPU, so that a CPU starts sooner."""

from typing import TYPE_CHECKING

from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.device import Device
from vyrec.runtime.machine import usable_cores
from vyrec.targets import Cpu, Target

if TYPE_CHECKING:
    from vyrec.runtime.vulkan import Adapter


def adapter_for(wanted: str | None) -> "Adapter":
    from vyrec.runtime.vulkan import choose_adapter

    return choose_adapter(wanted)


def open_device(target: Target, threads: int | None, wanted: str | None = None) -> Device:
    """`threads` is for a CPU, and `wanted` picks a GPU by its number or a part of its name."""
    if isinstance(target, Cpu):
        CpuDevice.check_runs(target)
        return CpuDevice(threads or usable_cores())
    from vyrec.runtime.vulkan import VulkanDevice

    adapter = adapter_for(wanted)
    adapter.check_runs(target)
    return VulkanDevice(adapter, target)
