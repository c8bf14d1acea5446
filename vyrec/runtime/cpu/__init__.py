"""The device that is this process: its memory, linked object code and worker threads."""

from vyrec.runtime.cpu.device import CpuDevice
