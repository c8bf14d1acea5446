"""The CPU's entry in the table of back ends."""

from vyrec.runtime.cpu.device import CpuDevice
from vyrec.targets import Cpu


def open_device(cpu: Cpu, host: CpuDevice, wanted: str | None, memory: int | None) -> CpuDevice:
    host.check_runs(cpu)
    return host
