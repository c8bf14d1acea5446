"""Finds the device that runs a target's code. Only that target's runtime is imported, so that a CPU starts sooner."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any, Protocol

from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.cpu.topology import physical_cores
from vyrec.runtime.device import Device
from vyrec.targets import Target, backend_of
from vyrec.targets.table import Backend

Opener = Callable[[Any, CpuDevice, str | None, int | None], Device]
"""From a target, the host, --device and --gpu-memory. It refuses a target whose code the device cannot run."""


class Adapter(Protocol):
    """A GPU that is not open yet."""

    @property
    def number(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def memory(self) -> int: ...

    @property
    def lacks(self) -> Sequence[str]:
        """Features without which it runs nothing."""

    @property
    def profile(self) -> Target:
        """The target that suits it."""


class Adapters(Protocol):
    def list_adapters(self) -> Sequence[Adapter]: ...

    def choose_adapter(self, wanted: str | None, turn: int = 0) -> Adapter:
        """By its number or a part of its name, or else the best. Ranks take a `turn` among equals."""


def adapters_of(backend: Backend) -> Adapters:
    assert backend.adapters is not None
    return resolve_name(backend.adapters)


def open_device(
    target: Target,
    threads: int | None,
    wanted: str | None = None,
    memory: int | None = None,
    gpu_memory: int | None = None,
    quota: int | None = None,
) -> Device:
    """`threads` and `memory` are for a CPU or a GPU's host. `wanted` picks a GPU by its number or part of its name."""
    opener: Opener = resolve_name(backend_of(target).open_device)
    return opener(target, CpuDevice(threads or physical_cores(), memory, quota), wanted, gpu_memory)
