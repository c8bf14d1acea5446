"""Where the stored bytes of weights come from, and the pieces in which they are loaded."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import E8M0
from vyrec.formats.checkpoint import Checkpoint, OtherFile, StoredTensor
from vyrec.formats.indices import INDEX_FORMATS, checked_indices
from vyrec.formats.open_files import HeldFile, OpenFile, Version
from vyrec.formats.other_files import tensors_in
from vyrec.formats.packings import PackedScales, Window, column_order
from vyrec.formats.scaled import E8M0_NAN, ONE, QUANT_FORMATS, SCALE_FORMATS, Scales
from vyrec.runtime.manifest import Weight
from vyrec.runtime.manifest.weights import stored_among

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


class WeightSource(Protocol):
    def check(self, weights: Iterable[Weight]) -> None:
        """Raise unless every piece of these can be read."""

    def read(self, piece: Piece) -> np.ndarray:
        """The piece's stored bytes. Dropping the array frees their memory."""

    def read_scales(self, piece: Piece, scales: Scales) -> np.ndarray:
        """The stored bytes of the piece's rows of scales."""

    def read_window(self, piece: Piece, window: Window) -> np.ndarray:
        """The prepared bytes of one of the piece's windows."""


def inputs_of(piece: Piece, source: WeightSource) -> list[np.ndarray]:
    """What its loader reads."""
    if piece.weight.inputs is not None:
        arrays = [array.view(np.uint8) for array in piece.indices]
        for part in piece.parts:
            arrays += [np.concatenate([*map(source.read, part)])] if part[1:] else inputs_of(part[0], source)
        return arrays
    if piece.windows:
        return [source.read_window(piece, window) for window in piece.windows]
    scales = piece.weight.scales
    return [source.read(piece), source.read_scales(piece, scales)] if scales else [source.read(piece)]


def copy_stored(piece: Piece, source: WeightSource, place: np.ndarray) -> None:
    if isinstance(source, StoredWeights):
        source.read_into(piece, place)
    else:
        place[:] = source.read(piece)


def copy_inputs(piece: Piece, source: WeightSource, places: list[np.ndarray]) -> None:
    if piece.weight.inputs is not None or piece.windows:
        for place, array in zip(places, inputs_of(piece, source), strict=True):
            place[:] = array
        return
    copy_stored(piece, source, places[0])
    if scales := piece.weight.scales:
        places[1][:] = source.read_scales(piece, scales)


@dataclass(frozen=True)
class StoredWeights:
    checkpoint: Checkpoint
    held: Mapping[Path, HeldFile] = field(default_factory=dict)
    """Other files are opened for each read, so that a loaded model keeps none of them."""

    def holding(self, weights: Iterable[Weight]) -> "StoredWeights":
        """For weights that steps read again."""
        versions = dict[Path, Version | None]()
        for weight in stored_among(weights):
            tensors = tensors_in(self.checkpoint, weight.file)
            parts = [part for part in (weight, weight.scales) if part and part.source]
            names = (part.tensor_name(n) for part in parts for n in weight.held_matrices)
            packed = [window.name for window in all_windows(weight)]
            versions |= {tensors[name].file: tensors[name].version for name in packed or names}
        return replace(self, held={path: HeldFile(path, version) for path, version in versions.items()})

    def check(self, weights: Iterable[Weight]) -> None:
        for weight in stored_among(weights):
            if isinstance(weight.scales, PackedScales):
                tensors = tensors_in(self.checkpoint, weight.file)
                for window in all_windows(weight):
                    if not window.is_held_by(tensors.get(window.name)):
                        self._check(weight.file, [window.name], *window.stored_type)
                continue
            matrices = weight.held_matrices
            self._check(weight.file, map(weight.tensor_name, matrices), weight.stored_format, weight.stored_shape)
            if (scales := weight.scales) and scales.source:
                shape = scales.shape(weight.stored_shape)
                self._check(weight.file, map(scales.tensor_name, matrices), scales.format, shape)

    def _check(self, file: OtherFile | None, names: Iterable[str], format: str, shape: tuple[int, ...]) -> None:
        cure = "Use the weights that the program was compiled for, or compile it again from these."
        path, tensors = file.path if file else self.checkpoint.path, tensors_in(self.checkpoint, file)
        for name in dict.fromkeys(names):
            if (tensor := tensors.get(name)) is None:
                raise CheckpointError(f"{path}: {name} is not among the weights. {cure}")
            if not tensor.holds(format, shape):
                raise CheckpointError(
                    f"{tensor.file}: {name} is {tensor.encoding.upper()} {list(tensor.shape)}, but the program "
                    f"needs {format.upper()} {list(shape)}. {cure}"
                )

    def locate(self, piece: Piece) -> tuple[StoredTensor, int]:
        """Its tensor, and its first byte in that."""
        name = piece.windows[0].name if piece.windows else piece.weight.tensor_name(piece.matrix)
        return tensors_in(self.checkpoint, piece.weight.file)[name], piece.stored_row * piece.weight.stored_row_bytes

    def read(self, piece: Piece) -> np.ndarray:
        self.read_into(piece, data := np.empty(piece.stored_bytes, np.uint8))
        return data

    def read_into(self, piece: Piece, place: np.ndarray) -> None:
        tensor, first = self.locate(piece)
        self._read(tensor, first, place)
        if format := INDEX_FORMATS.get(tensor.encoding):
            checked_indices(place, format, piece.weight.below, f"{tensor.file}: {tensor.name}")
        if piece.weight.argsort:
            place[:] = column_order(place.view("<i4")).view(np.uint8)

    def read_window(self, piece: Piece, window: Window) -> np.ndarray:
        tensor = tensors_in(self.checkpoint, piece.weight.file)[window.name]
        with self.held.get(tensor.file) or OpenFile(tensor.file, tensor.version) as file:
            return window.read(tensor, file)

    def read_scales(self, piece: Piece, scales: Scales) -> np.ndarray:
        if not scales.source:
            return ONE
        tensor = tensors_in(self.checkpoint, piece.weight.file)[scales.tensor_name(piece.matrix)]
        self._read(tensor, piece.scales_start, data := np.empty(piece.input_bytes[1], np.uint8))
        if scales.format == E8M0.name and data.max() == E8M0_NAN:  # MXFP4 would take it for a number.
            raise CheckpointError(f"{tensor.file}: {tensor.name} holds a scale that is NaN. Fetch the model again.")
        return data

    def _read(self, tensor: StoredTensor, first: int, place: np.ndarray) -> None:
        with self.held.get(tensor.file) or OpenFile(tensor.file, tensor.version) as file:
            file.read_into(place.data, tensor.start_in(file, first, len(place)))
