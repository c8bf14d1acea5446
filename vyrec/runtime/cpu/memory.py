"""Anonymous memory. It starts as zeros, and costs nothing until it is touched."""

import mmap
from contextlib import suppress
from ctypes import addressof, c_char, c_size_t, c_void_p

import numpy as np

from vyrec.errors import ConfigError
from vyrec.formats.open_files import libc
from vyrec.runtime.machine import show_bytes

HUGE_PAGE = 2 << 20


def address_of(array: np.ndarray) -> int:
    try:
        return addressof(c_char.from_buffer(array.data))  # Far quicker, and a step asks for each argument.
    except (TypeError, ValueError):  # It is read-only, strided or empty.
        return array.ctypes.data


def refusal(size: int) -> ConfigError:
    return ConfigError(
        f"The system refused {show_bytes(size)} of memory. Free some, raise this process's limit (ulimit -v), "
        "or use a smaller model or context."
    )


def reserve(size: int) -> mmap.mmap:
    try:
        mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise refusal(size) from None
    with suppress(OSError):  # Some kernels are built without huge pages.
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def allocate(size: int) -> np.ndarray:
    """At least `size` bytes in whole huge pages, which spare the TLB when weights stream by."""
    size += HUGE_PAGE - size % HUGE_PAGE
    memory = np.frombuffer(reserve(size + HUGE_PAGE), np.uint8)
    start = -address_of(memory) % HUGE_PAGE
    return memory[start : start + size]


def use_small_pages(memory: np.ndarray) -> None:
    """For the pages that it lies in, if they are untouched. A kernel without huge pages refuses, to the same effect."""
    lead = address_of(memory) % mmap.PAGESIZE
    libc.madvise(c_void_p(address_of(memory) - lead), c_size_t(lead + memory.nbytes), mmap.MADV_NOHUGEPAGE)


class GrowingMemory:
    """It may move as it grows, but the kernel only remaps its pages: nothing is copied."""

    def __init__(self) -> None:
        self._mapping = reserve(HUGE_PAGE)

    @property
    def bytes(self) -> np.ndarray:
        """It cannot grow while this view lives."""
        return np.frombuffer(self._mapping, np.uint8)

    @property
    def address(self) -> int:
        return address_of(self.bytes)

    def copy(self, source: int, destination: int, size: int) -> None:
        self._mapping.move(destination, source, size)

    def grow(self, size: int) -> None:
        if size >= len(self._mapping):
            size += size // 4
            try:
                self._mapping.resize(size + HUGE_PAGE - size % HUGE_PAGE)
            except OSError:
                raise refusal(size) from None
