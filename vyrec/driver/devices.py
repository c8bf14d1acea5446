"""The device that a model must fit: one that is here, or a stand-in for another machine's, which runs nothing."""

import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NoReturn, cast

from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import Source
from vyrec.driver.targets import adapter_for, backend_to_ask
from vyrec.errors import ArtifactError, DeviceError
from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.cpu.topology import physical_cores
from vyrec.runtime.device import Device
from vyrec.runtime.devices import open_device
from vyrec.runtime.manifest import Manifest
from vyrec.targets import from_text

if TYPE_CHECKING:
    from vyrec.runtime.gpu.device import GpuDevice


@dataclass(frozen=True)
class OtherCpu(CpuDevice):
    memory: int = 0

    def free_memory(self) -> int:
        return self.memory


@dataclass(frozen=True)
class OtherAdapter:
    memory: int
    name = "another GPU"
    kind = "discrete"
    largest_buffer = sys.maxsize
    driver_version = 0

    def free_memory(self) -> int:
        return self.memory

    def open(self) -> NoReturn:
        raise DeviceError("A GPU that was only described cannot run anything.")


def other_gpu(memory: int, host: CpuDevice) -> Device:
    from vyrec.runtime.gpu.device import GpuDevice  # A CPU starts sooner without it.

    adapter = OtherAdapter(memory)
    return GpuDevice(adapter, adapter.open, host, memory)


def device_of(source: Source, manifest: Manifest, options: Options, quota: int | None = None) -> Device:
    """The one here that runs the manifest's code."""
    try:
        target = from_text(manifest.target)
        device = open_device(target, options.threads, options.device, options.memory, options.gpu_memory, quota)
    except (ArtifactError, DeviceError) as error:
        raise type(error)(f"{source.name}: {error}") from None
    if options.expert_cache == "adaptive" and not target.is_host:
        return replace(cast("GpuDevice", device), adapts=True)
    return device


def device_to_compile_for(source: Source, manifest: Manifest, options: Options) -> Device:
    """Code that cannot run here is for another machine, which has the memory that the budgets state."""
    is_host = from_text(manifest.target).is_host
    try:
        device = device_of(source, manifest, options)
        if not describes_larger_gpu(options):
            return device
    except (ArtifactError, DeviceError) as error:
        if options.device:
            raise
        if not (is_host or options.gpu_memory):
            raise DeviceError(f"{error} To compile for another machine's GPU, give its --gpu-memory.") from None
    threads = options.threads or physical_cores()
    host = OtherCpu(threads, budget=options.memory, memory=options.memory) if options.memory else CpuDevice(threads)
    return other_gpu(options.gpu_memory, host) if options.gpu_memory and not is_host else host


def describes_larger_gpu(options: Options) -> bool:
    """Whether a profile is written out, with more memory than the GPU here has in all."""
    if options.device or backend_to_ask(options) or not options.gpu_memory:
        return False
    adapter = adapter_for(options)
    return adapter is not None and adapter.memory < options.gpu_memory
