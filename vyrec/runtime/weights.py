"""Where the stored bytes of weights come from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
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
from vyrec.formats.scaled import E8M0_NAN, ONE, Scales
from vyrec.runtime.manifest import Weight
from vyrec.runtime.manifest.weights import stored_among
from vyrec.runtime.pieces import Piece, all_windows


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
