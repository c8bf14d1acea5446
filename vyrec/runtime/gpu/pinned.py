"""Arrays that a GPU reaches by DMA. They are the process's own memory, so they outlive their pinning and the device."""

import math
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_size_t, c_void_p
from dataclasses import dataclass
from threading import RLock
from typing import Any, NamedTuple, Protocol

import numpy as np

from vyrec.formats.open_files import libc
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.large_arrays import LEAST_RECYCLED, MOST_RECYCLED

MOST_BYTES, MOST_SLABS = 256 << 20, 16
"""Pinned memory cannot be paged out, and pinning takes longer than copying, so a caller who keeps all gets copies."""
MADV_WIPEONFORK = 18


class Download(NamedTuple):
    source: Place
    address: int
    """In pinned memory."""
    size: int


class Pinner(Protocol):
    def pin(self, address: int, size: int) -> bool: ...

    def unpin(self, address: int) -> None: ...

    def place_of(self, address: int) -> Place:
        """Of a byte that is pinned, for copies."""

    def download(self, downloads: Sequence[Download]) -> Any:
        """A submission for the queue. The one before it must have ended."""


@dataclass(eq=False)
class Slab:
    memory: mmap.mmap
    address: int
    size: int
    lent: Callable[[], np.ndarray | None] = lambda: None
    """The array in it, while that or any view of it lives."""


class PinnedArrays:
    """Gives new arrays the pinned memory of those that have been dropped."""

    def __init__(self, pinner: Pinner | None, largest_weights: int = sys.maxsize) -> None:
        self.pinner, self._can_pin, self._largest_weights = pinner, pinner is not None, largest_weights
        self._slabs: list[Slab] = []
        """The smallest first."""
        self._weights: list[np.ndarray] = []
        self.lock = RLock()
        """Nothing is unpinned while another thread holds it."""
        POOLS.add(self)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        size = math.prod(shape) * dtype.itemsize
        if self.pinner is None or not LEAST_RECYCLED <= size <= MOST_RECYCLED:
            return None
        with self.lock:
            spare = (slab for slab in self._slabs if slab.size >= size and slab.lent() is None)
            if (slab := next(spare, None) or self._add(self.pinner, 1 << (size - 1).bit_length())) is None:
                return None
            slab.lent = weakref.ref(array := np.ndarray(shape, dtype, slab.memory))
        return array

    def address_of(self, array: np.ndarray) -> int:
        """0 unless it is pinned."""
        owner = array.base if isinstance(array.base, np.ndarray) else array
        for slab in self._slabs:
            if slab.lent() is owner:
                return slab.address if owner.nbytes == array.nbytes else array.ctypes.data
        return 0

    def pin_weights(self, memory: np.ndarray) -> Place | None:
        """Whole pages, which live and stay pinned until `close`. A fork would copy them, so a child gets zeros."""
        address = memory.ctypes.data
        if self.pinner is None or memory.nbytes > self._largest_weights or not self.pinner.pin(address, memory.nbytes):
            return None
        self._weights.append(memory)
        libc.madvise(c_void_p(address), c_size_t(memory.nbytes), MADV_WIPEONFORK)
        return self.pinner.place_of(address)

    def close(self) -> None:
        self.unpin_all()
        while self._weights and self.pinner:
            self.pinner.unpin(self._weights[-1].ctypes.data)
            self._weights.pop()

    def unpin_all(self) -> None:
        with self.lock:
            self._unpin(self._slabs.copy())

    def _add(self, pinner: Pinner, size: int) -> Slab | None:
        spare = [slab for slab in self._slabs if slab.lent() is None]
        lent = [slab.size for slab in self._slabs if slab not in spare]
        if not self._can_pin or len(lent) >= MOST_SLABS or sum(lent) + size > MOST_BYTES:
            return None
        if len(self._slabs) >= MOST_SLABS or sum(slab.size for slab in self._slabs) + size > MOST_BYTES:
            self._unpin(spare)
        try:
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            return None
        slab = Slab(memory, np.frombuffer(memory, np.uint8).ctypes.data, size)
        self._can_pin = pinner.pin(slab.address, size)
        if not self._can_pin:
            return None
        self._slabs = sorted([*self._slabs, slab], key=lambda slab: slab.size)
        return slab

    def _unpin(self, slabs: list[Slab]) -> None:
        for slab in slabs:
            assert self.pinner is not None
            self._slabs.remove(slab)
            self.pinner.unpin(slab.address)


POOLS = weakref.WeakSet[PinnedArrays]()
FORKING: list[PinnedArrays] = []


def before_fork() -> None:
    """A child may not inherit pinned pages, and copy-on-write may part the parent's from those that the GPU writes."""
    for pool in list(POOLS):
        pool.lock.acquire()
        FORKING.append(pool)
        pool.unpin_all()


def after_fork() -> None:
    while FORKING:
        FORKING.pop().lock.release()


def in_child() -> None:
    FORKING.clear()
    for pool in POOLS:
        pool.lock, pool.pinner = RLock(), None


os.register_at_fork(before=before_fork, after_in_parent=after_fork, after_in_child=in_child)
