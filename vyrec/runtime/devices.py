"""Finds the device that runs a target's code. Vulkan is imported only for a GPU, so that a CPU starts sooner."""

from typing import TYPE_CHECKING

from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.device import Device
from vyrec.runtime.machine import usable_cores
from vyrec.targets import Cpu, Gpu, Target

if TYPE_CHECKING:
    from vyrec.runtime.vulkan import Adapter


def adapter_for(wanted: str | None, turn: int = 0) -> "Adapter":
    from vyrec.runtime.vulkan import choose_adapter

    return choose_adapter(wanted, turn)


def open_device(
    target: Target,
    threads: int | None,
    wanted: str | None = None,
    memory: int | None = None,
    gpu_memory: int | None = None,
    share: int | None = None,
) -> Device:
    """`threads` and `memory` are for a CPU or a GPU's host. `wanted` picks a GPU by its number or part of its name."""
    cpu = CpuDevice(threads or usable_cores(), memory, share)
    if isinstance(target, Cpu):
        CpuDevice.check_runs(target)
        return cpu
    from vyrec.runtime.vulkan import VulkanDevice

    assert isinstance(target, Gpu)
    adapter = adapter_for(wanted)
    adapter.check_runs(target)
    return VulkanDevice(adapter, target, cpu, gpu_memory)
