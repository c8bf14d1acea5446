"""Tables of integers among a checkpoint's tensors. Generated code trusts an index, so each is checked as it is read."""

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import I32, I64, U32
from vyrec.formats.encoding import Format

INDEX_DTYPES: dict[Format, str] = {I32: "<i4", I64: "<i8", U32: "<u4"}
INDEX_FORMATS = {format.name: format for format in INDEX_DTYPES}


def checked_indices(data: np.ndarray, format: Format, below: int, place: str) -> np.ndarray:
    """The integers in some bytes of the tensor that `place` names. A `below` of 0 admits all that U32 holds."""
    values, below = data.view(INDEX_DTYPES[format]), below or 2**32
    for extreme in (int(values.min()), int(values.max())):
        if not 0 <= extreme < below:
            raise CheckpointError(
                f"{place} holds {extreme}, but its values must be from 0 to {below - 1}. "
                "Use the config that came with these weights, or fetch them again."
            )
    return values
