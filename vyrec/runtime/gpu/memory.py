"""Buffers on a GPU, and those of the host that it can copy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from vyrec.errors import DeviceError

ALIGNMENT = 64
OVERREAD = 16
"""Kernels may read this far past the end of a buffer."""
SHORT_OF_MEMORY = "Close other programs that use it, or use smaller weights (--weights q4_0) or a shorter context."


class OutOfMemory(DeviceError):
    """The device still works, and a smaller request may succeed."""


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


class Place(NamedTuple):
    """A byte of a buffer, by the driver's handle and an offset, and by its address."""

    buffer: int
    offset: int
    address: int

    def plus(self, distance: int) -> "Place":
        return Place(self.buffer, self.offset + distance, self.address + distance)


class Freeable(Protocol):
    def free(self) -> None: ...


Made = TypeVar("Made", bound=Freeable)


@contextmanager
def freed_on_failure(made: Made) -> Iterator[Made]:
    try:
        yield made
    except BaseException:
        made.free()
        raise


class DeviceBuffer(ABC):
    start: Place
    size: int

    @abstractmethod
    def free(self) -> None: ...


class HostBuffer(DeviceBuffer):
    """Pinned memory, for transfers only."""

    bytes: np.ndarray
