"""Buffers on a CUDA device, and pinned ones of the host. Both have addresses in one space."""

from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_uint8
from typing import NamedTuple

import numpy as np

from vyrec.errors import DeviceError
from vyrec.runtime.cuda.api import Api
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.gpu.memory import OVERREAD, DeviceBuffer, HostBuffer, Place, freed_on_failure
from vyrec.runtime.gpu.pinned import Download
from vyrec.runtime.machine import show_bytes


class Allocation(DeviceBuffer):
    def __init__(self, objects: Objects, name: str, size: int, make: str, destroy: str, *flags: int) -> None:
        try:
            address = objects.create(make, destroy, size + OVERREAD, *flags)
        except DeviceError as error:
            raise type(error)(f"{name} needs {show_bytes(size)}. {error}") from None
        self._objects, self.size, self.start = objects, size, Place(address, 0, address)

    def free(self) -> None:
        self._objects.release(self.start.buffer)


class GlobalBuffer(Allocation):
    """The stream clears it before any later work."""

    def __init__(self, objects: Objects, name: str, size: int) -> None:
        super().__init__(objects, name, size, "cuMemAlloc_v2", "cuMemFree_v2")
        with freed_on_failure(self), objects.adapter.current() as api:
            api.call("cuMemsetD8Async", self.start.address, 0, size + OVERREAD, objects.stream)


class PinnedBuffer(Allocation, HostBuffer):
    def __init__(self, objects: Objects, name: str, size: int) -> None:
        super().__init__(objects, name, size, "cuMemHostAlloc", "cuMemFreeHost", 0)
        self.bytes = np.ctypeslib.as_array((c_uint8 * size).from_address(self.start.address))


class Downloads(NamedTuple):
    """Registered memory may have another address on the device, so these copies name their direction."""

    downloads: Sequence[Download]
    stream: int

    def submit(self, api: Api) -> None:
        for source, address, size in self.downloads:
            api.call("cuMemcpyDtoHAsync_v2", address, source.address, size, self.stream)


class CudaPinner:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def pin(self, address: int, size: int) -> bool:
        with suppress(DeviceError), self._objects.adapter.current() as api:
            return api.call("cuMemHostRegister_v2", address, size, 0)
        return False

    def unpin(self, address: int) -> None:
        with suppress(DeviceError), self._objects.adapter.current() as api:  # A lost device has let go already.
            api.call("cuMemHostUnregister", address)

    def place_of(self, address: int) -> Place:
        return Place(address, 0, address)

    def download(self, downloads: Sequence[Download]) -> Downloads:
        return Downloads(downloads, self._objects.stream)
