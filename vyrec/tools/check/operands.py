"""Seeded contents for a kernel's buffers, in any format and layout."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from vyrec.dialects import nn
from vyrec.dialects.buffer import FACTOR_AT, Layout
from vyrec.formats.catalogue import E4M3
from vyrec.formats.scaled import Scales
from vyrec.reference.numbers import Array, decode, float_bits, read_field
from vyrec.tools.check.memory import blocks_in, values_in, zeros
from vyrec.tools.check.samples import concrete, distribution, indices
from vyrec.tools.random_values import made_up_scales, random_blocks

DISTINCT_PANELS, DISTINCT_BLOCKS = 7, 200_003
"""Larger buffers repeat these."""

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
    """The table comes first, then the quants of all matrices, and then their scales."""
    assert layout.mapped
    (count, rows, width), block = (1, *concrete(layout.shape, {}))[-3:], layout.mapped.block
    (quants, *apart), table_bytes = layout.mapped_parts, layout.held({})
    blocks = random_blocks(random, quants.format, DISTINCT_BLOCKS, width**-0.5)
    parts = [np.resize(blocks, (count, quants.size({})))]
    for scales in apart:
        made, height = Scales("", scales.format.name, (block[0], block[1])), count * concrete(scales.shape, {})[0]
        parts.append(made_up_scales(0, made, quants.format, (rows, width), range(height)).reshape(count, -1))
    memory, start = zeros(table_bytes + sum(part.size for part in parts)), table_bytes
    for addresses, part in zip(memory[:table_bytes].view(np.uint64).reshape(count, -1).T, parts, strict=False):
        addresses[:] = memory.ctypes.data + start + part.shape[1] * np.arange(count)
        memory[start : (start := start + part.size)] = part.ravel()

    factors = memory[:table_bytes].view(np.float32).reshape(count, -1)[:, FACTOR_AT // 4]
    factors[:] = random.uniform(0.5, 1.5, count) if layout.mapped.scales is E4M3 else 1

    def values() -> Array:
        stack = decode(quants.format, parts[0].ravel()).reshape(count, rows, width)
        for scales in apart:
            each = decode(scales.format, parts[1].ravel()).reshape(count, *concrete(scales.shape, {}))
            stack = stack * each.repeat(block[0], 1).repeat(block[1], 2)[:, :rows, :width]
        return (stack * factors[:, None, None]).reshape(layout.shape)

    return memory, values


def repeat(pattern: Array, memory: Array) -> None:
    for start in range(0, len(memory), len(pattern)):
        memory[start : start + len(pattern)] = pattern[: len(memory) - start]


def one_sequence(
    domains: Mapping[str, nn.Domain], shapes: Mapping[str, nn.Shape], sizes: dict[str, int], random: np.random.Generator
) -> dict[str, Array]:
    """The operands that place a kernel's tokens. These end a block near the end of the longest sequence that fits."""
    of_tokens = [name for name, domain in domains.items() if isinstance(domain, nn.Positions | nn.SlotIndex)]
    if not of_tokens:
        return {}
    stated = next((domain for domain in domains.values() if isinstance(domain, nn.Positions)), nn.Positions())
    tokens, ratio = shapes[of_tokens[0]][0], stated.ratio
    lengths = [shapes[name][0] * nn.PAGE for name, domain in domains.items() if isinstance(domain, nn.BlockTable)]
    lengths += [shapes[name][0] for name, domain in domains.items() if isinstance(domain, nn.SlotMapping)]
    length = min(filter(None, [*lengths, stated.below]), default=(tokens // nn.PAGE + 2) * nn.PAGE)
    start = max((length - 5) // ratio * ratio - tokens, 0)
    positions = (start + np.arange(tokens)) % length
    placed = dict.fromkeys(of_tokens, positions)
    for name, domain in domains.items():
        if isinstance(domain, nn.BlockTable):
            (pages,), entries = concrete((domain.pages,), sizes), shapes[name][0]
            placed[name] = random.permutation(entries) % (pages or entries)
        elif isinstance(domain, nn.SlotMapping) and domain.pages and domain.rows:
            slots = math.prod(concrete((domain.pages, domain.rows), sizes))
            page, row = np.divmod(random.permutation(slots), domain.rows)
            placed[name] = page * nn.PAGE + row
        elif isinstance(domain, nn.TopKRows):
            placed[name] = np.zeros(shapes[name], np.uint32)
            for own, seen in zip(placed[name], (positions + 1) // ratio, strict=True):
                own[:seen] = np.sort(random.choice(seen, min(seen, len(own)), replace=False))
    return placed | with_states(domains, shapes, tokens)


def with_states(domains: Mapping[str, nn.Domain], shapes: Mapping[str, nn.Shape], tokens: int) -> dict[str, Array]:
    """Segments of about one length, each with a source and a target of its own."""
    names = {type(domain): name for name, domain in domains.items()}
    if not isinstance(pages := domains.get(names.get(nn.StatePages, "")), nn.StatePages):
        return {}
    count = shapes[names[nn.SegmentStarts]][0]
    segment = np.arange(tokens) * count // tokens
    is_last = np.diff(segment, append=count) > 0
    return {
        names[nn.SegmentStarts]: np.searchsorted(segment, np.arange(count)),
        names[nn.StateSources]: 2 * segment * pages.count,
        names[nn.StateTargets]: is_last * (2 * segment + 1) * pages.count,
        names[nn.StatePages]: np.arange(2 * count * pages.count)[::-1],
    }


def fill(
    inputs: dict[str, Layout], domains: Mapping[str, nn.Domain], sizes: dict[str, int], seed: int
) -> dict[str, Filled]:
    """Indices for which no op states a domain are 0."""
    random = np.random.default_rng(seed)
    shapes = {name: concrete(layout.shape, sizes) for name, layout in inputs.items()}
    placed = one_sequence({name: domains[name] for name in inputs}, shapes, sizes, random)

    def filled(name: str, layout: Layout) -> Filled:
        if layout.panels:
            return fill_panels(layout, sizes, random)
        if layout.mapped:
            return fill_mapped(layout, random)
        memory, format, shape, domain = zeros(layout.size(sizes)), layout.format, shapes[name], domains[name]
        view = blocks_in(memory, layout, sizes)
        if format.is_integer:
            chosen = np.resize(placed[name], shape) if name in placed else indices(domain, shape, sizes, random)
            view[...] = chosen.astype(np.uint32)[..., None].view(np.uint8)
        else:
            count = min(math.prod(shape) // format.weights, DISTINCT_BLOCKS)
            view[...] = np.resize(random_blocks(random, format, count, *distribution(domain)), view.shape)
        return memory, lambda: values_in(memory, layout, sizes)

    return {name: filled(name, layout) for name, layout in inputs.items()}
