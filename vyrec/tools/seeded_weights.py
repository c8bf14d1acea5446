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
from vyrec.formats.catalogue import FORMATS, I32
from vyrec.formats.checkpoint import OtherFile
from vyrec.formats.encoding import Format
from vyrec.formats.packings import Window, column_order
from vyrec.formats.scaled import Scales
from vyrec.reference.numbers import Array
from vyrec.runtime.manifest import Weight
from vyrec.runtime.manifest.weights import stored_among
from vyrec.runtime.pieces import Piece
from vyrec.tools.random_values import made_up_entries, made_up_indices, made_up_scales, random_blocks

PERIOD, QUANTISED_PERIOD = 200_003, 8191
"""Blocks repeat after this many. Primes keep the rows distinct."""


@lru_cache(32)
def pool(seed: int, format: Format, width: int | None) -> Array:
    """Blocks for matrices of that width, which keep a vector's size, or else for norm weights near 1."""
    random, count = np.random.default_rng(seed), QUANTISED_PERIOD if format.is_quantised else PERIOD
    return random_blocks(random, format, count, *((width**-0.5, 0) if width else (0.1, 1)))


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
