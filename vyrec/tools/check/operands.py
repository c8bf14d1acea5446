"""Seeded contents for a kernel's buffers, in any format and layout."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from vyrec.dialects import nn
from vyrec.dialects.buffer import Layout
from vyrec.formats.scaled import Scales, made_up_scales
from vyrec.reference.numbers import Array, decode, float_bits, read_field
from vyrec.tools.check.calls import concrete, indices
from vyrec.tools.check.memory import blocks_in, values_in, zeros
from vyrec.tools.check.seeded_weights import random_blocks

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


def fill_mapped(layout: Layout, random: np.random.Generator) -> Filled:
    """The table comes first, then the codes of all matrices, and then their scales."""
    assert layout.mapped
    (count, rows, width), block = concrete(layout.shape, {}), layout.mapped.block
    (codes, *apart), table_bytes = layout.mapped_parts, layout.held({})
    blocks = random_blocks(random, codes.format, DISTINCT_BLOCKS, width**-0.5)
    parts = [np.resize(blocks, (count, codes.size({})))]
    for scales in apart:
        made, height = Scales("", scales.format.name, (block[0], block[1])), count * concrete(scales.shape, {})[0]
        parts.append(made_up_scales(0, made, codes.format, (rows, width), range(height)).reshape(count, -1))
    memory, start = zeros(table_bytes + sum(part.size for part in parts)), table_bytes
    for addresses, part in zip(memory[:table_bytes].view(np.uint64).reshape(count, -1).T, parts, strict=False):
        addresses[:] = memory.ctypes.data + start + part.shape[1] * np.arange(count)
        memory[start : (start := start + part.size)] = part.ravel()

    def values() -> Array:
        stack = decode(codes.format, parts[0].ravel()).reshape(count, rows, width)
        for scales in apart:
            each = decode(scales.format, parts[1].ravel()).reshape(count, *concrete(scales.shape, {}))
            stack = stack * each.repeat(block[0], 1).repeat(block[1], 2)[:, :rows, :width]
        return stack

    return memory, values


def repeat(pattern: Array, memory: Array) -> None:
    for start in range(0, len(memory), len(pattern)):
        memory[start : start + len(pattern)] = pattern[: len(memory) - start]


def trail_in(shapes: Mapping[str, nn.Shape]) -> nn.Shape | None:
    """The shape of a kernel's trail, if it has one."""
    return next((shapes[name] for name in ("recent", "gates", "cache") if name in shapes and "slots" in shapes), None)


def paging(shapes: dict[str, nn.Shape], random: np.random.Generator, ratio: int = 1) -> dict[str, Array]:
    """One sequence, whose tokens end a block of `ratio` near the end of its pages, its trail or its ranks."""
    if not (a_token := shapes.get("positions") or shapes.get("places")):
        return {}
    tokens, placed = a_token[0], dict[str, Array]()
    lengths = [shapes[name][0] * each for name, each in (("pages", nn.PAGE), ("slots", 1)) if name in shapes]
    if ranks := shapes["result"] if shapes.keys() >= {"weights", "keys"} else shapes.get("ranks"):
        lengths.append(ranks[1] * ratio)
    length = min(lengths, default=(tokens // nn.PAGE + 2) * nn.PAGE)
    start = max((length - 5) // ratio * ratio - tokens, 0)
    placed["positions"] = placed["places"] = positions = (start + np.arange(tokens)) % length
    if "pages" in shapes:
        caches = (shapes[name][0] for name in ("cache", "keys", "values", "rope_keys", "rows") if name in shapes)
        placed["pages"] = random.permutation(entries := shapes["pages"][0]) % min(caches, default=entries)
    if trail := trail_in(shapes):
        page, row = np.divmod(random.permutation(trail[0] * trail[2]), trail[2])
        placed["slots"] = page * nn.PAGE + row
    if "chosen" in shapes:
        placed["chosen"] = chosen = np.zeros(shapes["chosen"], np.uint32)
        for own, seen in zip(chosen, (positions + 1) // ratio, strict=True):
            own[:seen] = np.sort(random.choice(seen, min(seen, len(own)), replace=False))
    return placed


def fill(
    inputs: dict[str, Layout], shapes: dict[str, nn.Shape], sizes: dict[str, int], seed: int, ratio: int = 1
) -> dict[str, Filled]:
    """Buffers go by their names in the kernel's op. Indices of an unknown purpose are 0."""
    random = np.random.default_rng(seed)
    paged = paging(shapes, random, ratio)

    def filled(name: str, layout: Layout) -> Filled:
        if layout.panels:
            return fill_panels(layout, sizes, random)
        if layout.mapped:
            return fill_mapped(layout, random)
        memory, format, shape = zeros(layout.size(sizes)), layout.format, shapes[name]
        view = blocks_in(memory, layout, sizes)
        if format.is_integer:
            chosen = np.resize(paged[name], shape) if name in paged else indices(name, shape, shapes, random)
            view[...] = chosen.astype(np.uint32)[..., None].view(np.uint8)
        else:
            spread = (
                (0.1, 1)
                if name in POSITIVE
                else (shape[-1] ** -0.5 if name.startswith("weight") and name != "weights" else 1, 0)
            )
            count = min(math.prod(shape) // format.weights, DISTINCT_BLOCKS)
            view[...] = np.resize(random_blocks(random, format, count, *spread), view.shape)
        return memory, lambda: values_in(memory, layout, sizes)

    return {name: filled(name, layout) for name, layout in inputs.items()}
