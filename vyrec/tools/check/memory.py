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


def from_panels(memory: Array, layout: Layout) -> Array:
    """The same for matrices of floats in panels, whose rows fill whole runs."""
    assert layout.panels and not layout.format.is_quantised
    (*_, rows, width), (height, unit) = concrete(layout.shape, {}), layout.panels
    runs = width * layout.format.size // unit
    panels = memory[: layout.size({})].reshape(-1, -(-rows // height), runs, height, unit)
    return panels.swapaxes(2, 3).reshape(len(panels), -1, runs * unit)[:, :rows]


def values_in(memory: Array, layout: Layout, sizes: dict[str, int]) -> Array:
    blocks = from_panels(memory, layout) if layout.panels else blocks_in(memory, layout, sizes)
    data = np.array(blocks, order="C").ravel()
    with np.errstate(all="ignore"):  # A cache's pages may hold the bytes of another.
        values = data.view(np.uint32) if layout.format.is_integer else decode(layout.format, data)
    return values.reshape(concrete(layout.shape, sizes))
