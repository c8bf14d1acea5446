"""The figures of the machine that a plan is for. Each is given, or else measured here, or else assumed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from vyrec.driver.devices import OtherAdapter
from vyrec.driver.options import Options
from vyrec.driver.terminal import status
from vyrec.runtime import machine
from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.device import Device
from vyrec.runtime.gpu.device import GpuDevice
from vyrec.targets import Target, describe_cpu
from vyrec.tools import roofline
from vyrec.tools.plan.devices import Given, device_here
from vyrec.tools.roofline import Peaks

Origin = Literal["given", "measured", "assumed"]

CORE_BANDWIDTH, CORE_INSTRUCTIONS = 5e9, 5e9
"""A second: a core's part of a usual machine's bandwidth, and its vector instructions, at two in each cycle."""
AMX_GAIN = 6
"""Of its peak over VNNI's."""
GPU_BANDWIDTH, GPU_OPERATIONS_A_BYTE = 500e9, 120
"""Consumer cards differ far less in the second than in the first."""
PCIE_BANDWIDTH, DISK_BANDWIDTH = 25e9, 3e9
"""What 16 lanes of PCIe 4.0 give, and a usual NVMe disk."""


@dataclass(frozen=True)
class Figure:
    value: float
    origin: Origin


def usual_cpu(target: Target, cores: int) -> Peaks:
    floats = 2 * target.lanes * CORE_INSTRUCTIONS * cores
    products = (8 if target.has_mmla else 2 if target.byte_dot == "maddubs" else 4) * floats
    if target.has_amx:
        return Peaks(CORE_BANDWIDTH * cores, AMX_GAIN * products, floats, AMX_GAIN * products / 2, AMX_GAIN * products)
    narrow = 1.6 * products if target.byte_dot == "maddubs" else products
    return Peaks(CORE_BANDWIDTH * cores, products, floats, floats * (1 + target.has_bf16_dot), narrow)


def usual_gpu(bandwidth: float) -> Peaks:
    products = GPU_OPERATIONS_A_BYTE * bandwidth
    return Peaks(bandwidth, products, products / 2, products / 2, products)


def with_given(peaks: Peaks, bandwidth: float | None, arithmetic: float | None) -> Peaks:
    if bandwidth:
        peaks = replace(peaks, bytes_per_second=bandwidth, cached_bytes_per_second=bandwidth)
    return peaks.with_arithmetic(arithmetic) if arithmetic else peaks


class Machine:
    """It finds a figure only when a plan asks for it, so `figures` lists just those that the plan rests on."""

    def __init__(self, target: Target, device: Device, options: Options, given: Given, token_bytes: int) -> None:
        self.target, self.device, self._options, self._given = target, device, options, given
        self.cpu_target = target if target.is_host else describe_cpu("cpu")
        self._token_bytes = token_bytes if target.is_host else 0
        self.figures: dict[str, Figure] = {}
        if isinstance(device, GpuDevice):
            origin: Origin = "assumed" if isinstance(device.adapter, OtherAdapter) else "measured"
            self._figure("gpu_memory", options.gpu_memory, device.adapter.free_memory(), origin)

    @property
    def peaks(self) -> Peaks:
        """Of the device that runs the step."""
        return self.cpu if self.target.is_host else self.gpu

    @cached_property
    def cpu(self) -> Peaks:
        given, threads = self._given, self.device.host.threads
        here = device_here(self.target, self._options, given) if self.target.is_host else not given.cores
        self._figure("memory", self._options.memory, self.device.host.free_memory(), "measured")
        chosen = threads if given.cores or threads < machine.usable_cores() else None
        self._figure("cores", chosen, threads, "measured" if here else "assumed")
        origin: Origin = "measured" if here and not (given.bandwidth and given.arithmetic) else "assumed"
        if origin == "measured":  # A budget keeps the reads short when nobody needs them.
            peaks = self._measured(self.cpu_target, CpuDevice(threads, 1 if given.bandwidth else None))
        else:
            peaks = usual_cpu(self.cpu_target, threads)
        self._figure("bandwidth", given.bandwidth, peaks.bytes_per_second, origin)
        self._figure("arithmetic", given.arithmetic, peaks.operations_per_second, origin)
        scaled = with_given(peaks, given.bandwidth, given.arithmetic)
        if self.cpu_target.has_amx and given.arithmetic:  # It may be the tiles' rate, or that of a CPU without any.
            floats = min(peaks.peak("f32"), given.arithmetic / 4)
            return replace(scaled, float_operations_per_second=floats)
        return scaled

    @cached_property
    def gpu(self) -> Peaks:
        given, here = self._given, device_here(self.target, self._options, self._given)
        origin: Origin = "measured" if here else "assumed"
        if here:
            peaks = self._measured(self.target, here)
        else:
            in_proportion = given.gpu_arithmetic and given.gpu_arithmetic / GPU_OPERATIONS_A_BYTE
            peaks = usual_gpu(given.gpu_bandwidth or in_proportion or GPU_BANDWIDTH)
        self._figure("gpu_bandwidth", given.gpu_bandwidth, peaks.bytes_per_second, origin)
        self._figure("gpu_arithmetic", given.gpu_arithmetic, peaks.operations_per_second, origin)
        return with_given(peaks, given.gpu_bandwidth, given.gpu_arithmetic)

    @cached_property
    def pcie_bandwidth(self) -> float:
        given, here = self._given.pcie_bandwidth, device_here(self.target, self._options, self._given)
        if not given and isinstance(here, GpuDevice):
            return self._figure("pcie_bandwidth", None, roofline.measure_pcie(here), "measured")
        return self._figure("pcie_bandwidth", given, PCIE_BANDWIDTH, "assumed")

    @cached_property
    def disk_bandwidth(self) -> float:
        return self._figure("disk_bandwidth", self._given.disk_bandwidth, DISK_BANDWIDTH, "assumed")

    def _measured(self, target: Target, device: Device) -> Peaks:
        with status("measuring the machine"):
            return roofline.measure_peaks(target, device, self._token_bytes)

    def _figure(self, name: str, given: float | None, otherwise: float, origin: Origin) -> float:
        self.figures[name] = Figure(given, "given") if given else Figure(otherwise, origin)
        return self.figures[name].value
