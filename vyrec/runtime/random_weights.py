"""Seeded weights for timing a model that has none."""

from collections.abc import Iterable

import numpy as np

from vyrec.errors import CheckpointError
from vyrec.formats.dtypes import dtype_of
from vyrec.formats.encoding import Format
from vyrec.formats.indices import INDEX_FORMATS, made_up_indices
from vyrec.formats.scaled import CODE_FORMATS, Scales, made_up_codes, made_up_scales
from vyrec.runtime.manifest import ARRAY_FORMATS, Weight
from vyrec.runtime.manifest.weights import stored_among
from vyrec.runtime.weights import Piece

PERIOD = 1_000_003
"""Drawing billions of values would take minutes, so they repeat. A prime period keeps the rows distinct."""


class RandomWeights:
    """Norm weights near 1 and matrices that keep a vector's size, so activations stay finite and all experts work."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._normal = self._random.standard_normal(PERIOD, np.float32)
        self._codes = dict[Format, np.ndarray]()

    def check(self, weights: Iterable[Weight]) -> None:
        for weight in stored_among(weights):
            if weight.stored_format not in {*ARRAY_FORMATS, *INDEX_FORMATS, *CODE_FORMATS}:
                raise CheckpointError(
                    f"{weight.source} is stored as {weight.stored_format.upper()}, which vyrec cannot make up. "
                    "Use a source that has weights."
                )

    def read(self, piece: Piece) -> np.ndarray:
        weight = piece.weight
        if format := INDEX_FORMATS.get(weight.stored_format):
            seed, rows = int(self._random.integers(PERIOD)), range(piece.stored_bytes // weight.stored_row_bytes)
            return made_up_indices(seed, format, weight.below, rows, weight.stored_shape[-1])
        if format := CODE_FORMATS.get(weight.stored_format):
            if format not in self._codes:
                self._codes[format] = made_up_codes(self._random, format, PERIOD)
            return np.resize(np.roll(self._codes[format], self._random.integers(PERIOD)), piece.stored_bytes)
        dtype = dtype_of(weight.stored_format)
        count = piece.stored_bytes // dtype.itemsize
        normal = np.roll(self._normal, self._random.integers(PERIOD))[:count]
        values = 1 + normal / 100 if len(weight.stored_shape) == 1 else normal * weight.stored_shape[-1] ** -0.5
        return np.resize(values.astype(dtype), count).view(np.uint8)

    def read_scales(self, piece: Piece, scales: Scales) -> np.ndarray:
        codes, seed = CODE_FORMATS[piece.weight.stored_format], int(self._random.integers(PERIOD))
        return made_up_scales(seed, scales, codes, piece.weight.stored_shape, piece.scale_rows)
