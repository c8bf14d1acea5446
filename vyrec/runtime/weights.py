"""Where the stored bytes of weights come from, and the pieces in which they are loaded."""

import mmap
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import check_within_file
from vyrec.formats.indices import INDEX_FORMATS, checked_indices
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
        return weight.offset + self.matrix * weight.matrix_bytes + self.start // weight.panel_rows * weight.panel_bytes

    @property
    def packed_bytes(self) -> int:
        return -(-self.rows // self.weight.panel_rows) * self.weight.panel_bytes

    @property
    def stored_row(self) -> int:
        return self.weight.first_row + self.matrix * self.weight.row_step + self.start

    @property
    def stored_bytes(self) -> int:
        return (self.weight.width if self.weight.transposed else self.rows) * self.weight.stored_row_bytes

    @property
    def sizes(self) -> dict[str, int]:
        """Those that its loader takes."""
        return {"rows": self.rows, "width": self.weight.width}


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


@dataclass(frozen=True)
class StoredWeights:
    checkpoint: Checkpoint

    def check(self, weights: Iterable[Weight]) -> None:
        cure = "Use the weights that the program was compiled for, or compile it again from these."
        for weight in weights:
            for name in dict.fromkeys(map(weight.tensor_name, range(weight.matrices))):
                if (tensor := self.checkpoint.tensors.get(name)) is None:
                    raise CheckpointError(f"{self.checkpoint.path}: {name} is not among the weights. {cure}")
                if (tensor.encoding, tensor.shape) != (weight.stored_format, weight.stored_shape):
                    raise CheckpointError(
                        f"{tensor.file}: {name} is {tensor.encoding.upper()} {list(tensor.shape)}, but the program "
                        f"needs {weight.stored_format.upper()} {list(weight.stored_shape)}. {cure}"
                    )

    def read(self, piece: Piece) -> np.ndarray:
        """Each piece has a mapping of its own, so no part of the file stays in this process's memory."""
        tensor = self.checkpoint.tensors[piece.weight.tensor_name(piece.matrix)]
        start = tensor.offset + piece.stored_row * piece.weight.stored_row_bytes
        lead, size = start % mmap.ALLOCATIONGRANULARITY, piece.stored_bytes
        try:
            with tensor.file.open("rb") as file:
                check_within_file(tensor.file, tensor.name, start + size, os.fstat(file.fileno()).st_size)
                flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
                mapping = mmap.mmap(file.fileno(), lead + size, flags, mmap.PROT_READ, offset=start - lead)
        except OSError as error:
            raise CheckpointError(
                f"{tensor.file} cannot be read: {error.strerror}. Check the file and its rights."
            ) from error
        data = np.frombuffer(mapping, np.uint8, size, lead)
        if format := INDEX_FORMATS.get(tensor.encoding):
            checked_indices(data, format, piece.weight.below, f"{tensor.file}: {tensor.name}")
        return data
