"""Finds the device that runs a target's code."""

from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.device import Device
from vyrec.runtime.machine import usable_cores
from vyrec.runtime.vulkan import VulkanDevice, choose_adapter
from vyrec.targets import Cpu, Target


def open_device(target: Target, threads: int | None, wanted: str | None = None) -> Device:
    """`threads` is for a CPU, and `wanted` picks a GPU by its number or a part of its name."""
    if isinstance(target, Cpu):
        CpuDevice.check_runs(target)
        return CpuDevice(threads or usable_cores())
    adapter = choose_adapter(wanted)
    adapter.check_runs(target)
    return VulkanDevice(adapter, target)
