"""The devices that a plan is for: this machine's, or stand-ins for those that the user describes."""

from contextlib import suppress
from dataclasses import astuple, dataclass, replace

from vyrec.driver.devices import OtherCpu, other_gpu
from vyrec.driver.options import Implied, Options
from vyrec.driver.targets import backend_to_ask, device_for
from vyrec.errors import ArtifactError, ConfigError, DeviceError
from vyrec.runtime import machine
from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.device import Device
from vyrec.runtime.devices import open_device
from vyrec.runtime.gpu.device import GpuDevice
from vyrec.targets import Target, from_text
from vyrec.targets.table import DEFAULT_GPU

USUAL_GPU_MEMORY = 16 * 10**9
USUAL_MATRIX = 16
"""M, N and K of the cooperative matrices that current GPUs have."""


@dataclass(frozen=True)
class Given:
    """What the user states of a machine, besides its memory. Rates are in bytes or operations a second."""

    cores: int | None = None
    bandwidth: float | None = None
    arithmetic: float | None = None
    gpu_bandwidth: float | None = None
    gpu_arithmetic: float | None = None
    pcie_bandwidth: float | None = None
    disk_bandwidth: float | None = None

    @property
    def has_cpu(self) -> bool:
        return any((self.cores, self.bandwidth, self.arithmetic))

    @property
    def has_gpu(self) -> bool:
        return any((self.gpu_bandwidth, self.gpu_arithmetic))

    def says_anything(self, options: Options) -> bool:
        return any((*astuple(self), options.memory, options.gpu_memory))

    def implying_target(self, options: Options) -> Options:
        wants_gpu = (self.has_gpu or self.pcie_bandwidth) and options.target is None
        return replace(options, target=Implied(DEFAULT_GPU.name)) if wants_gpu else options


def is_other_host(options: Options, given: Given) -> bool:
    return given.has_cpu or (options.memory or 0) > machine.available_memory()


def is_meant(gpu: Device, options: Options, given: Given) -> bool:
    """Whether a GPU that is here is the one to plan for. One that is only software is no part of another machine."""
    assert isinstance(gpu, GpuDevice)
    is_too_small = (options.gpu_memory or 0) > gpu.adapter.free_memory()
    return not (given.has_gpu or is_too_small) and (gpu.is_accelerator or not is_other_host(options, given))


def with_profile(options: Options, given: Given) -> Options:
    """The profile that runs anywhere has no tensor cores, but a GPU that one would buy has."""
    if not (backend := backend_to_ask(options)) or options.device or not given.says_anything(options):
        return options
    with suppress(DeviceError):
        if not given.has_gpu and is_meant(device_for(options), options, given):
            return options
    return replace(options, target=str(from_text(backend.name).with_matrices(USUAL_MATRIX)))


def host_for(options: Options, given: Given, is_other: bool) -> CpuDevice:
    """On this machine `--memory` is a budget, as in a run. Of another it is all that there is."""
    cores = given.cores or machine.usable_cores()
    threads = min(options.threads or cores, cores)
    if is_other or is_other_host(options, given):
        return OtherCpu(threads, memory=options.memory or machine.available_memory())
    return CpuDevice(threads, options.memory)


def device_here(target: Target, options: Options, given: Given) -> Device | None:
    """The one whose rates stand for those that are not given. It raises if none is here, and none is described."""
    if target.is_host and (given.has_gpu or given.pcie_bandwidth):
        raise ConfigError("A GPU's rates are given, but the target is a CPU. Give a GPU's --target, or none.")
    if given.cores if target.is_host else given.has_gpu:
        return None
    try:
        device = open_device(target, options.threads, options.device)
    except (ArtifactError, DeviceError):
        if options.device or not given.says_anything(options):
            raise
        return None
    return device if target.is_host or is_meant(device, options, given) else None


def planned_device(target: Target, options: Options, given: Given) -> Device:
    here = device_here(target, options, given)
    host = host_for(options, given, is_other=target.is_host and here is None)
    if target.is_host:
        return host
    if isinstance(here, GpuDevice):
        return replace(here, host=host, budget=options.gpu_memory)
    return other_gpu(options.gpu_memory or USUAL_GPU_MEMORY, host)
