"""A stored matrix that is decoded a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from vyrec.dialects import nn
from vyrec.formats.checkpoint import OtherFile
from vyrec.formats.packings import Fields, PackedScales, Window
from vyrec.formats.scaled import SCALE_FORMATS, Scales
from vyrec.reference.numbers import Array, decode, round_to

CHUNK_VALUES = 1 << 17
"""Values that are decoded at once."""
PACKED_CHUNK_ROWS = 256
"""Rows. AWQ and GPTQ store matrices transposed, so a chunk of any height takes a read for each column."""


class Tensors(Protocol):
    def rows(self, name: str, stored: nn.Tensor, start: int, count: int, below: int = 0) -> Array:
        """The stored bytes of some rows of a tensor. Only a table of integers is given its bound, `below`."""

    def scales(self, scales: Scales, stored: nn.Tensor, matrix: int, rows: range) -> Array:
        """The stored bytes of some rows of the scales of a tensor of type `stored`."""

    def window(self, window: Window) -> Array:
        """The prepared bytes of some entries of a tensor of a packing."""

    def within(self, file: OtherFile | None) -> "Tensors":
        """Those of another file, or of the checkpoint itself."""


@dataclass(frozen=True)
class Matrix:
    """One matrix of a weight, whose rows are read when they are asked for."""

    op: nn.WeightOp
    tensors: Tensors
    index: int = 0

    @property
    def shape(self) -> nn.Shape:
        return (1, *nn.shape_of(self.op.result))[-2:]

    def stored_rows(self, start: int, count: int) -> Array:
        op = self.op
        start += op.first_row.data + self.index * op.row_step.data
        if isinstance(op.scales, PackedScales):
            return self.unpacked(op.scales, start, count)
        data = self.tensors.rows(op.tensor_name(self.index), op.stored, start, count)
        values = decode(op.stored.format, data).reshape(count, -1)
        if scales := op.scales:
            (height, width), rows = scales.block, scales.rows(op.stored.shape, start, count)
            grid = decode(SCALE_FORMATS[scales.format], self.tensors.scales(scales, op.stored, self.index, rows))
            down = (scales.lead(op.stored.shape, start) + np.arange(count)) // height
            values = values * grid.reshape(len(rows), -1)[:, np.arange(values.shape[1]) // width][down]
        return values.astype(np.float64)

    def unpacked(self, scales: PackedScales, start: int, count: int) -> Array:
        stored, lead = self.op.stored, scales.lead(self.op.stored.shape, start)
        parts = {}
        for window in scales.windows(stored.format, stored.shape, self.index, range(start - lead, start + count)):
            data, format = self.tensors.window(window), window.format
            entries = data.view("<i4") if format.is_integer else decode(format, data)
            parts[window.role] = entries.reshape(len(window.rows), -1)
        outputs, inputs = lead + np.arange(count)[:, None], np.arange(stored.shape[-1])
        fields = Fields(scales.grouping(stored.format), lambda role, *index: parts[role][index], outputs, inputs)
        return fields.value(lambda integers: integers.astype(np.float64))

    def rows(self, start: int, count: int) -> Array:
        op, format = self.op, nn.format_of(self.op.result)
        if op.transposed.data:
            rows = self.stored_rows(0, self.shape[1]).T[start : start + count]
        else:
            rows = self.stored_rows(start, count)
        if op.scales:
            is_kept = format in op.lossless_formats(nn.shape_of(op.result))
        else:
            is_kept = format is op.stored.format and not op.transposed.data
        return rows if is_kept else round_to(format, rows)

    def chunks(self) -> Iterator[Array]:
        rows, width = self.shape
        height = rows if self.op.transposed.data else max(CHUNK_VALUES // width, 1)
        height = max(height, PACKED_CHUNK_ROWS) if self.op.packing else height
        return (self.rows(start, min(height, rows - start)) for start in range(0, rows, height))

    def __getitem__(self, rows: Array) -> Array:
        return np.concatenate([self.rows(int(row), 1) for row in rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.concatenate(list(self.chunks()))
