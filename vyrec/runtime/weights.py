"""Where the stored bytes of weights come from, and the pieces in which they are loaded."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from typing import Protocol

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import E8M0
from vyrec.formats.checkpoint import Checkpoint, StoredTensor
from vyrec.formats.files import check_within_file
from vyrec.formats.indices import INDEX_FORMATS, checked_indices
from vyrec.formats.scaled import E8M0_NAN, SCALE_FORMATS, Scales
from vyrec.runtime.manifest import Weight

PIECE_BYTES = 32 << 20
"""About this much of a checkpoint is in memory at once."""
SMALLEST_MAPPED = 2 << 20
"""Less is copied sooner than it is mapped and unmapped."""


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
        return weight.offset + self.matrix * weight.matrix_bytes + self.start // weight.panel_rows * weight.panel_bytes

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

    @property
    def input_bytes(self) -> list[int]:
        """Of each array that `inputs_of` gives."""
        if (scales := self.weight.scales) is None:
            return [self.stored_bytes]
        row_bytes = SCALE_FORMATS[scales.format].row_bytes(scales.shape(self.weight.stored_shape)[-1])
        return [self.stored_bytes, len(self.scale_rows) * row_bytes]

    @property
    def sizes(self) -> dict[str, int]:
        """Those that its loader takes."""
        sizes = {"rows": self.rows, "width": self.weight.width}
        if scales := self.weight.scales:
            across = scales.shape(self.weight.stored_shape)[-1]
            sizes |= {"stored_rows": self.stored_rows, "scale_rows": len(self.scale_rows), "scale_width": across}
        return sizes


def pieces(weight: Weight, most_bytes: int | None = None) -> Iterator[Piece]:
    panels = max(1, (most_bytes or PIECE_BYTES) // (weight.panel_rows * weight.stored_row_bytes))
    height = weight.rows if weight.transposed else panels * weight.panel_rows
    for matrix in range(weight.matrices):
        for start in range(0, weight.rows, height):
            yield Piece(weight, matrix, start, min(height, weight.rows - start))


class WeightSource(Protocol):
    def check(self, weights: Iterable[Weight]) -> None:
        """Raise unless every piece of these can be read."""

    def read(self, piece: Piece) -> np.ndarray:
        """The piece's stored bytes. Dropping the array frees their memory."""

    def read_scales(self, piece: Piece, scales: Scales) -> np.ndarray:
        """The stored bytes of the piece's rows of scales."""


def inputs_of(piece: Piece, source: WeightSource) -> list[np.ndarray]:
    """What its loader reads."""
    scales = piece.weight.scales
    return [source.read(piece), source.read_scales(piece, scales)] if scales else [source.read(piece)]


def copy_inputs(piece: Piece, source: WeightSource, places: list[np.ndarray]) -> None:
    if isinstance(source, StoredWeights):
        source.read_into(piece, places[0])
    else:
        places[0][:] = source.read(piece)
    if scales := piece.weight.scales:
        places[1][:] = source.read_scales(piece, scales)


@dataclass(frozen=True)
class StoredWeights:
    checkpoint: Checkpoint

    def check(self, weights: Iterable[Weight]) -> None:
        for weight in weights:
            self._check(map(weight.tensor_name, range(weight.matrices)), weight.stored_format, weight.stored_shape)
            if scales := weight.scales:
                shape = scales.shape(weight.stored_shape)
                self._check(map(scales.tensor_name, range(weight.matrices)), scales.format, shape)

    def _check(self, names: Iterable[str], format: str, shape: tuple[int, ...]) -> None:
        cure = "Use the weights that the program was compiled for, or compile it again from these."
        for name in dict.fromkeys(names):
            if (tensor := self.checkpoint.tensors.get(name)) is None:
                raise CheckpointError(f"{self.checkpoint.path}: {name} is not among the weights. {cure}")
            if not tensor.holds(format, shape):
                raise CheckpointError(
                    f"{tensor.file}: {name} is {tensor.encoding.upper()} {list(tensor.shape)}, but the program "
                    f"needs {format.upper()} {list(shape)}. {cure}"
                )

    def read(self, piece: Piece) -> np.ndarray:
        tensor = self.checkpoint.tensors[piece.weight.tensor_name(piece.matrix)]
        data = mapped_part(tensor, piece.stored_row * piece.weight.stored_row_bytes, piece.stored_bytes)
        return checked(data, tensor, piece.weight)

    def read_into(self, piece: Piece, place: np.ndarray) -> None:
        """A third faster than to copy what `read` has mapped."""
        tensor = self.checkpoint.tensors[piece.weight.tensor_name(piece.matrix)]
        start = tensor.offset + piece.stored_row * piece.weight.stored_row_bytes
        with opened(tensor, start + len(place)) as file:
            file.seek(start)
            file.readinto(place.data)
        checked(place, tensor, piece.weight)

    def read_scales(self, piece: Piece, scales: Scales) -> np.ndarray:
        tensor = self.checkpoint.tensors[scales.tensor_name(piece.matrix)]
        data = mapped_part(tensor, piece.scales_start, piece.input_bytes[1])
        if scales.format == E8M0.name and data.max() == E8M0_NAN:  # MXFP4 would take it for a number.
            raise CheckpointError(f"{tensor.file}: {tensor.name} holds a scale that is NaN. Fetch the model again.")
        return data


def checked(data: np.ndarray, tensor: StoredTensor, weight: Weight) -> np.ndarray:
    if format := INDEX_FORMATS.get(tensor.encoding):
        checked_indices(data, format, weight.below, f"{tensor.file}: {tensor.name}")
    return data


@contextmanager
def opened(tensor: StoredTensor, end: int) -> Iterator[BufferedReader]:
    try:
        with tensor.file.open("rb") as file:
            check_within_file(tensor.file, tensor.name, end, os.fstat(file.fileno()).st_size)
            yield file
    except OSError as error:
        raise CheckpointError(
            f"{tensor.file} cannot be read: {error.strerror}. Check the file and its rights."
        ) from error


def mapped_part(tensor: StoredTensor, first: int, size: int) -> np.ndarray:
    """Each part is a copy or has a mapping of its own, so none of the file stays in this process's memory."""
    start = tensor.offset + first
    lead = start % mmap.ALLOCATIONGRANULARITY
    with opened(tensor, start + size) as file:
        if size < SMALLEST_MAPPED:
            return np.fromfile(file, np.uint8, size, offset=start)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        mapping = mmap.mmap(file.fileno(), lead + size, flags, mmap.PROT_READ, offset=start - lead)
    return np.frombuffer(mapping, np.uint8, size, lead)
