"""Finds the device that runs a target's code."""

from vyrec.errors import ConfigError
from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.device import Device
from vyrec.runtime.machine import usable_cores
from vyrec.targets import Cpu, Target


def require_cpu(target: Target) -> Cpu:
    if not isinstance(target, Cpu):
        raise ConfigError(
            "The target vulkan has no runtime yet, so it can only be printed: `vyrec compile --emit spirv`. "
            "To run the model, use --target cpu."
        )
    return target


def open_device(target: Target, threads: int | None) -> Device:
    CpuDevice.check_runs(require_cpu(target))
    return CpuDevice(threads or usable_cores())
