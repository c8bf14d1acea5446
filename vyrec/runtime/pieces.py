"""The pieces in which weights are read and packed, so that little of a checkpoint is in memory at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vyrec.formats.packings import PackedScales, Window
from vyrec.formats.scaled import QUANT_FORMATS, SCALE_FORMATS
from vyrec.runtime.manifest import Weight

PIECE_BYTES = 32 << 20
"""About this much of a checkpoint is in memory at once."""


@dataclass(frozen=True)
class Piece:
    """Rows of one matrix of a weight, as it is after packing. They start at a panel."""

    weight: Weight
    matrix: int
    start: int
    rows: int

    @property
    def offset(self) -> int:
        weight = self.weight
        place = weight.held_matrices.index(self.matrix)
        return weight.offset + place * weight.matrix_bytes + self.start // weight.panel_rows * weight.panel_bytes

    @property
    def packed_bytes(self) -> int:
        return -(-self.rows // self.weight.panel_rows) * self.weight.panel_bytes

    @property
    def stored_row(self) -> int:
        return self._first_row - self._lead

    @property
    def stored_rows(self) -> int:
        return self._lead + (self.weight.width if self.weight.transposed else self.rows)

    @property
    def stored_bytes(self) -> int:
        return self.stored_rows * self.weight.stored_row_bytes

    @property
    def _first_row(self) -> int:
        return self.weight.first_row + self.matrix * self.weight.row_step + self.start

    @property
    def _lead(self) -> int:
        """Stored rows with scales are read from the start of their block."""
        scales = self.weight.scales
        return scales.lead(self.weight.stored_shape, self._first_row) if scales else 0

    @property
    def scale_rows(self) -> range:
        scales = self.weight.scales
        return scales.rows(self.weight.stored_shape, self.stored_row, self.stored_rows) if scales else range(0)

    @property
    def scales_start(self) -> int:
        """In bytes."""
        return self.input_bytes[1] // len(self.scale_rows) * self.scale_rows.start

    @cached_property
    def windows(self) -> list[Window]:
        """What it takes of each tensor, if its matrix lies in those of a packing."""
        weight, rows = self.weight, range(self.stored_row, self.stored_row + self.stored_rows)
        if not isinstance(weight.scales, PackedScales):
            return []
        return weight.scales.windows(QUANT_FORMATS[weight.stored_format], weight.stored_shape, self.matrix, rows)

    @property
    def parts(self) -> list[list["Piece"]]:
        """For each input of a computed weight, the pieces of it that this one needs."""

        def needed(input: Weight) -> list[Piece]:
            matrices = range(input.matrices) if input.part == "all" else [self.matrix % input.matrices]
            rows = (self.start, self.rows) if input.part == "rows" else (0, input.rows)
            return [Piece(input, matrix, *rows) for matrix in matrices]

        return list(map(needed, self.weight.inputs or ()))

    @property
    def indices(self) -> list[np.ndarray]:
        """The numbers of its matrix and of its rows, by which a loader picks from what it has computed whole."""
        return [np.array([self.matrix], np.uint32), np.arange(self.start, self.start + self.rows, dtype=np.uint32)]

    @property
    def input_bytes(self) -> list[int]:
        """Of each array that `inputs_of` gives."""
        if self.weight.inputs is not None:
            stored = (len(part) * size for part in self.parts for size in part[0].input_bytes)
            return [*(array.nbytes for array in self.indices), *stored]
        if (scales := self.weight.scales) is None:
            return [self.stored_bytes]
        if self.windows:
            return [window.size for window in self.windows]
        row_bytes = SCALE_FORMATS[scales.format].row_bytes(scales.shape(self.weight.stored_shape)[-1])
        return [self.stored_bytes, len(self.scale_rows) * row_bytes]

    @property
    def sizes(self) -> dict[str, int]:
        """Those that its loader takes."""
        sizes = {"rows": self.rows, "width": self.weight.width}
        for window in self.windows:
            sizes |= {f"{window.role}_rows": len(window.rows), f"{window.role}_columns": len(window.columns)}
        if not self.windows and (scales := self.weight.scales):
            across = scales.shape(self.weight.stored_shape)[-1]
            sizes |= {"stored_rows": self.stored_rows, "scale_rows": len(self.scale_rows), "scale_width": across}
        for number, part in enumerate(self.parts):
            sizes |= {f"{name}_{number}": size for name, size in part[0].sizes.items()}
        return sizes


def pieces(weight: Weight, most_bytes: int | None = None) -> Iterator[Piece]:
    panels = max(1, (most_bytes or PIECE_BYTES) // (weight.panel_rows * weight.stored_row_bytes))
    height = weight.rows if weight.transposed else panels * weight.panel_rows
    if weight.piece_rows:
        height = min(height, max(weight.piece_rows // weight.panel_rows, 1) * weight.panel_rows)
    for matrix in weight.held_matrices:
        for start in range(0, weight.rows, height):
            yield Piece(weight, matrix, start, min(height, weight.rows - start))


def all_windows(weight: Weight) -> list[Window]:
    """One of each tensor, if it lies in those of a packing."""
    matrices = weight.held_matrices if "{}" in weight.source else [0]
    return [window for matrix in matrices for window in Piece(weight, matrix, 0, 1).windows]
