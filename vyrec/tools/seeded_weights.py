"""Random weights in any format, for checks and benchmarks.

A tensor's bytes depend only on its name, its type and the seed.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vyrec.dialects import nn
from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import A8_PAIRS, E4M3, FORMATS, GROUPED, I32, LARGEST_FACTOR
from vyrec.formats.checkpoint import OtherFile
from vyrec.formats.dtypes import dtype_of
from vyrec.formats.encoding import Format
from vyrec.formats.indices import made_up_indices
from vyrec.formats.packings import Window, column_order
from vyrec.formats.scaled import QUANT_DEVIATIONS, QUANT_FORMATS, Scales, made_up_quants, made_up_scales
from vyrec.reference.numbers import Array, decode, float_bits, write_floats
from vyrec.runtime.manifest import Weight
from vyrec.runtime.manifest.weights import stored_among
from vyrec.runtime.weights import Piece

PERIOD, QUANTISED_PERIOD = 200_003, 8191
"""Blocks repeat after this many. Primes keep the rows distinct."""


def random_blocks(random: np.random.Generator, format: Format, count: int, deviation: float, mean: float = 0) -> Array:
    """`[count, format.size]` bytes. The codes of a quantised format are uniform, and its mean is what they give."""
    if format.name in QUANT_FORMATS:  # Their scales set the deviation.
        return made_up_quants(random, format, count)[:, None]
    if not format.is_quantised:
        values = random.normal(mean, deviation, (count, 1)) / format.unit
        return float_bits(format.fields["value"], values).view(np.uint8)
    blocks = random.integers(0, 256, (count, format.size), np.uint8)
    scales = {name: random.uniform(0.5, 1.5, (count, field.count)) for name, field in format.fields.items()}

    def store(name: str, values: Array) -> None:
        write_floats(blocks, format.fields[name], values)

    def scale_by(factor: float) -> None:
        for name in (name for name in format.scale_fields if not format.fields[name].is_integer):
            store(name, scales[name] * (factor if name == "factor" or "factor" not in format.fields else 1))

    if format in GROUPED and "zeros" in format.fields:  # A zero point is one of the quants.
        blocks[:, format.fields["zeros"].pieces[0].byte(0)] &= len(format.quant_range) - 1
    if format is A8_PAIRS:  # Halved quants make safe pairs.
        blocks[:, : format.weights].view(np.int8)[:] >>= 1
        factors = format.fields["both_factors"].pieces[0].byte(0)
        blocks[:, factors:].view("<u2")[:] = random.integers(1, LARGEST_FACTOR + 1, (count, 2))
    if format.has_float_quants:
        store("codes", decode(E4M3, made_up_quants(random, E4M3, count * format.weights)).reshape(count, -1))
    scale_by(1)
    scale_by(deviation / decode(format, blocks).std())
    if "total" in format.fields:
        store("total", decode(format, blocks).reshape(count, -1).sum(1, keepdims=True))
    return blocks


@lru_cache(32)
def pool(seed: int, format: Format, width: int | None) -> Array:
    """Blocks for matrices of that width, which keep a vector's size, or else for norm weights near 1."""
    random, count = np.random.default_rng(seed), QUANTISED_PERIOD if format.is_quantised else PERIOD
    return random_blocks(random, format, count, *((width**-0.5, 0) if width else (0.1, 1)))


def made_up_entries(seed: int, window: Window) -> Array:
    """The bytes of uniform quants, of zero points near their middle, or of scales that keep a vector's size."""
    grouping, (rows, columns) = window.grouping, (np.array(axis, np.uint32) for axis in (window.rows, window.columns))
    words = rows[:, None] * np.uint32(window.shape[1]) + columns + np.uint32(seed % 2**32)
    for shift in (16, 13):
        words *= np.uint32(2654435761)
        words ^= words >> shift
    usual = window.width**-0.5 / QUANT_DEVIATIONS[grouping.quants]
    if window.role == "zeros":
        ones = (2**32 - 1) // (2**grouping.bits - 1)
        words = (words & ones) + (grouping.quants.zero - 1 - grouping.tool.zero_offset) * ones
    elif window.role == "factor":
        words = np.array([1 / usual if grouping.tool.divides else usual], np.float32)
    elif window.role == "scales":
        choices = np.geomspace(0.5, 1.5, 16) * (1 if "factor" in grouping.parts else usual)
        words = choices.astype(np.float32).astype(dtype_of(window.format.name))[words >> 28]
    return words.ravel().view(np.uint8)


@dataclass(frozen=True)
class SeededWeights:
    """Serves both the reference and the runtime."""

    seed: int = 0

    def rows(self, name: str, stored: nn.Tensor, start: int, count: int, below: int = 0) -> Array:
        *outer, width = stored.shape
        if stored.format.is_integer:
            seed = zlib.crc32(name.encode()) + self.seed
            return made_up_indices(seed, stored.format, below, range(start, start + count), width)
        blocks, a_row = pool(self.seed, stored.format, width if outer else None), width // stored.format.weights
        first = (zlib.crc32(name.encode()) + start * a_row) % len(blocks)
        rows, done = np.empty((count * a_row, stored.format.size), np.uint8), 0
        while done < len(rows):
            more = blocks[(first + done) % len(blocks) :][: len(rows) - done]
            rows[done : done + len(more)] = more
            done += len(more)
        return rows.ravel()

    def scales(self, scales: Scales, stored: nn.Tensor, matrix: int, rows: range) -> Array:
        seed = zlib.crc32(scales.tensor_name(matrix).encode()) + self.seed
        return made_up_scales(seed, scales, stored.format, stored.shape, rows)

    def window(self, window: Window) -> Array:
        seed, grouping = zlib.crc32(window.name.encode()) + self.seed, window.grouping
        if window.role != "groups":
            return window.prepared(made_up_entries(seed, window), window.name)
        groups = np.arange(window.width, dtype="<i4") // grouping.group
        if grouping.g_idx != "ascending":
            groups = made_up_indices(seed, I32, int(groups[-1]) + 1, range(1), window.width).view("<i4")
        return (column_order(groups) if grouping.g_idx == "sorted" else groups).view(np.uint8)

    def read_window(self, piece: Piece, window: Window) -> Array:
        return self.window(window)

    def within(self, file: OtherFile | None) -> "SeededWeights":
        return self

    def check(self, weights: Iterable[Weight]) -> None:
        for weight in stored_among(weights):
            if weight.stored_format not in FORMATS:  # A plugin's, which only a compile registers.
                raise CheckpointError(
                    f"{weight.source} is stored as {weight.stored_format.upper()}, which vyrec cannot make up. "
                    "Use a source that has weights."
                )

    def read(self, piece: Piece) -> Array:
        weight = piece.weight
        stored = nn.Tensor.of(weight.stored_shape, FORMATS[weight.stored_format])
        data = self.rows(weight.tensor_name(piece.matrix), stored, piece.stored_row, piece.stored_rows, weight.below)
        return column_order(data.view("<i4")).view(np.uint8) if weight.argsort else data

    def read_scales(self, piece: Piece, scales: Scales) -> Array:
        stored = nn.Tensor.of(piece.weight.stored_shape, FORMATS[piece.weight.stored_format])
        return self.scales(scales, stored, piece.matrix, piece.scale_rows)
