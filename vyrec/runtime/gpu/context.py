"""What the shared runtime needs of a GPU's driver."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from vyrec.errors import DeviceError
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.gpu.kernels import Kernels
from vyrec.runtime.gpu.memory import DeviceBuffer, HostBuffer
from vyrec.runtime.gpu.pinned import PinnedArrays
from vyrec.runtime.gpu.plan import Binding, Call
from vyrec.runtime.gpu.queue import Queue
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry
from vyrec.runtime.relinking import Linked, swapping


def check_process(api_name: str, process: int) -> None:
    if os.getpid() != process:
        raise DeviceError(
            f"{api_name} was started before this process was forked, and its drivers do not survive that. "
            "Start processes with multiprocessing's 'spawn', or fork before loading a model."
        )


class Timer(Protocol):
    """Times dispatches by the device's own clock. Its methods record into the `Commands` of its back end."""

    def start(self, commands: Any) -> None: ...

    def launch(self, commands: Any, binding: Binding, calls: Sequence[Call]) -> None:
        """As `Commands.launch`, with a mark after each call."""

    def mark(self, commands: Any) -> None: ...

    def read(self) -> np.ndarray:
        """The nanoseconds up to each mark of a finished run, from the one before."""

    def free(self) -> None: ...


class GpuAdapter(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def largest_buffer(self) -> int: ...

    @property
    def driver_version(self) -> int: ...

    def free_memory(self) -> int: ...


class Context(ABC):
    """An open GPU, which owns all that is made on it."""

    queue: Queue
    kernels: Kernels

    def __init__(self, adapter: GpuAdapter, api_name: str, process: int) -> None:
        """`process` is the one that started the driver."""
        self.adapter, self._api_name, self._process = adapter, api_name, process
        self.pinned = PinnedArrays(None)
        """A back end that can pin the caller's arrays replaces it."""
        self._is_closed = False
        check_process(api_name, process)

    @abstractmethod
    def device_buffer(self, name: str, size: int) -> DeviceBuffer:
        """Zeros for kernels to use, from an aligned start."""

    @abstractmethod
    def host_buffer(self, name: str, size: int) -> HostBuffer: ...

    @abstractmethod
    def timer(self, marks: int) -> Timer: ...

    @abstractmethod
    def _destroy(self) -> None: ...

    def link_kernels(self, artifact: Artifact, program: Entry) -> Linked:
        """Others of the same names, for what is recorded while they run. The driver compiles only those that differ."""
        others = self.kernels.relinked(artifact, program)
        return Linked(lambda: swapping(self.queue, "kernels", others), others.free)

    def fit_one_launch(self, kernels: Iterable[str]) -> bool:
        """Whether a persistent kernel can run them all."""
        return False

    @property
    def is_usable(self) -> bool:
        """Whether this process may still wait for the device and destroy its objects."""
        return not (self.queue.is_stuck or self._is_closed) and os.getpid() == self._process

    def check_alive(self) -> None:
        check_process(self._api_name, self._process)
        if self.queue.failure:
            raise DeviceError(str(self.queue.failure))

    def check_fits(self, name: str, size: int) -> None:
        if size > (largest := self.adapter.largest_buffer):
            raise DeviceError(
                f"{name} needs {show_bytes(size)} in one piece, but {self.adapter.name} caps an allocation at "
                f"{show_bytes(largest)} ({largest:,} bytes). "
                "Use smaller weights (--weights q4_0), another --device, or --target cpu."
            )

    def close(self) -> None:
        if self.is_usable:
            self.queue.wait_until_idle()
            self.pinned.close()
            self._is_closed = True
            self._destroy()
