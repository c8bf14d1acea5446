"""Buffers in the host's memory."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from vyrec.dialects.buffer import ALIGNMENT, Layout
from vyrec.reference.numbers import Array, decode
from vyrec.tools.check.samples import concrete


def zeros(size: int) -> Array:
    """Bytes that are aligned as kernels assume."""
    memory = np.zeros(size + 2 * ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][: size + ALIGNMENT]


def blocks_in(memory: Array, layout: Layout, sizes: dict[str, int]) -> Array:
    """A view `[..., blocks, bytes]` of a buffer without panels."""
    *outer, width = concrete(layout.shape, sizes)
    if layout.size(sizes) > len(memory):
        raise ValueError("the buffer reaches past its memory")
    shape = (*outer, width // layout.format.weights, layout.format.size)
    return as_strided(memory, shape, (*layout.byte_strides(sizes), 1))


def values_in(memory: Array, layout: Layout, sizes: dict[str, int]) -> Array:
    data = np.array(blocks_in(memory, layout, sizes), order="C").ravel()
    values = data.view(np.uint32) if layout.format.is_integer else decode(layout.format, data)
    return values.reshape(concrete(layout.shape, sizes))
