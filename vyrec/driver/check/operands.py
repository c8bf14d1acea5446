"""Seeded contents for a kernel's buffers, in any format and layout."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vyrec.dialects import nn
from vyrec.dialects.buffer import Layout
from vyrec.driver.check.calls import concrete, indices
from vyrec.driver.check.memory import blocks_in, values_in, zeros
from vyrec.driver.check.seeded_weights import random_blocks
from vyrec.reference.numbers import Array, decode, float_bits, read_field

DISTINCT_PANELS, DISTINCT_BLOCKS = 7, 200_003
"""Larger buffers repeat these."""
POSITIVE = ("gain", "divisors", "scales", "softmax")

Filled = tuple[Array, Callable[[], Array]]
"""A buffer's memory, and a way to get its values, which may be many."""


def in_panels(blocks: Array, layout: Layout) -> Array:
    """The memory of a matrix whose rows are `blocks`, one after another."""
    memory, format = np.zeros(layout.size({}), np.uint8), layout.format
    for name, field in format.fields.items():
        entries = read_field(blocks, field).reshape(layout.shape[0], -1)
        if field.is_integer:
            words = entries.astype(np.int64) - (field.lowest if name == "codes" else 0)
        else:
            words = float_bits(field, entries).astype(np.int64)
        row, entry = np.indices(words.shape)
        for place in layout.locate(name, (row, entry * format.span(name)), {}):
            bits, words = (words & (1 << place.width) - 1) << place.shift, words >> place.width
            for byte in range(place.unit or math.ceil(place.width / 8)):
                np.bitwise_or.at(memory, place.address + byte, (bits >> 8 * byte).astype(np.uint8))
    return memory


def fill_panels(layout: Layout, sizes: dict[str, int], random: np.random.Generator) -> Filled:
    assert layout.panels
    shape, format, height = concrete(layout.shape, sizes), layout.format, layout.panels.rows
    *stack, rows, width = shape
    blocks = random_blocks(random, format, DISTINCT_PANELS * height * width // format.weights, width**-0.5)
    memory = zeros(layout.size(sizes))
    repeat(in_panels(blocks, replace(layout, shape=(DISTINCT_PANELS * height, width))), memory)
    padded = np.arange(math.prod(stack) * math.ceil(rows / height) * height).reshape(*stack, -1)
    return memory, lambda: decode(format, blocks).reshape(-1, width)[padded[..., :rows] % (DISTINCT_PANELS * height)]


def repeat(pattern: Array, memory: Array) -> None:
    for start in range(0, len(memory), len(pattern)):
        memory[start : start + len(pattern)] = pattern[: len(memory) - start]


def paging(shapes: dict[str, nn.Shape], random: np.random.Generator) -> dict[str, Array]:
    """One sequence, whose tokens end near the end of its pages."""
    if "positions" not in shapes:
        return {}
    tokens = shapes["positions"][0]
    entries = shapes["pages"][0] if "pages" in shapes else tokens // nn.PAGE + 2
    pages = min(
        (shapes[name][0] for name in ("cache", "keys", "values", "rope_keys") if name in shapes), default=entries
    )
    start = max(entries * nn.PAGE - tokens - 5, 0)
    return {
        "positions": (start + np.arange(tokens)) % (entries * nn.PAGE),
        "pages": random.permutation(entries) % pages,
    }


def fill(inputs: dict[str, Layout], shapes: dict[str, nn.Shape], sizes: dict[str, int], seed: int) -> dict[str, Filled]:
    """Buffers go by their names in the kernel's op. Indices of an unknown purpose are 0."""
    random = np.random.default_rng(seed)
    paged = paging(shapes, random)

    def filled(name: str, layout: Layout) -> Filled:
        if layout.panels:
            return fill_panels(layout, sizes, random)
        memory, format, shape = zeros(layout.size(sizes)), layout.format, shapes[name]
        view = blocks_in(memory, layout, sizes)
        if format.is_integer:
            chosen = np.resize(paged[name], shape) if name in paged else indices(name, shape, shapes, random)
            view[...] = chosen.astype(np.uint32)[..., None].view(np.uint8)
        else:
            spread = (0.1, 1) if name in POSITIVE else (shape[-1] ** -0.5 if name in ("weight", "gate") else 1, 0)
            count = min(math.prod(shape) // format.weights, DISTINCT_BLOCKS)
            view[...] = np.resize(random_blocks(random, format, count, *spread), view.shape)
        return memory, lambda: values_in(memory, layout, sizes)

    return {name: filled(name, layout) for name, layout in inputs.items()}
