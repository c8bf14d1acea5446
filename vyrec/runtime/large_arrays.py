"""The logits of a batch take tens of megabytes. Mapping, copying and checking them must not outlast a GPU's step."""

import math
import os
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from vyrec.helper_threads import HelperThreads
from vyrec.runtime.machine import usable_cores

LEAST_PART, MOST_THREADS = 1 << 20, 8
LEAST_RECYCLED, MOST_RECYCLED, MOST_KEPT = 1 << 18, 1 << 27, 2


@cache
def threads() -> HelperThreads:
    return HelperThreads(MOST_THREADS, "vyrec-arrays")


os.register_at_fork(after_in_child=threads.cache_clear)


def in_parts(work: Callable[..., Any], *arrays: np.ndarray) -> list[Any]:
    """`work` on corresponding parts of the arrays, which are cut along their first axis."""
    if arrays[0].nbytes < 2 * LEAST_PART:
        return [work(*arrays)]
    count = min(arrays[0].nbytes // LEAST_PART, len(arrays[0]), MOST_THREADS, usable_cores())
    return list(threads().map(work, *(np.array_split(array, count) for array in arrays)))


def is_finite(array: np.ndarray) -> bool:
    return all(in_parts(lambda part: math.isfinite(part.max()) and math.isfinite(part.min()), array))


def copy_bytes(destination: np.ndarray, source: np.ndarray) -> None:
    """All of `source`, a row of bytes, to the start of any contiguous array."""
    room = np.frombuffer(destination, np.uint8)[: len(source)]
    if len(source) < 2 * LEAST_PART:
        room[:] = source
    else:
        in_parts(np.copyto, room, source)


class Recycler:
    """Gives new arrays the memory of those that have been dropped, whose pages are mapped already."""

    def __init__(self) -> None:
        self._spare = deque[np.ndarray](maxlen=MOST_KEPT)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if not LEAST_RECYCLED <= size <= MOST_RECYCLED:
            return np.empty(shape, dtype)
        if not self._spare or len(memory := self._spare.pop()) != size:
            memory = np.empty(size, np.uint8)
        # Through a memoryview, so that its views keep this array alive, and not just the memory.
        array = np.frombuffer(memory.data, dtype)
        weakref.finalize(array, self._spare.append, memory)
        return array.reshape(shape)
