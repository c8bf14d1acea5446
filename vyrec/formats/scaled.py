"""Checkpoints that keep quants in one tensor, and in another a scale for each rectangle of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vyrec.formats.catalogue import BF16, E2M1, E4M3, E8M0, F16, F32, FP8_RUNS, MXFP4, NVFP4, NVFP4_BLOCKS
from vyrec.formats.encoding import Format
from vyrec.formats.grouped import INT4, INT8

SCALE_FORMATS = {format.name: format for format in (F32, BF16, F16, E8M0, E4M3)}
QUANT_FORMATS = {format.name: format for format in (E4M3, E2M1, INT4, INT8)}
SCALED_FORMATS = QUANT_FORMATS | {NVFP4.name: NVFP4}
"""Those that may have scales in another tensor."""
FP4_BLOCK = (1, MXFP4.weights)
E8M0_NAN = 255


@dataclass(frozen=True)
class Scales:
    """`value[i, j] = quant[i, j] * scale[i // block[0], j // block[1]]`, in each matrix of the stored tensor."""

    source: str
    """The tensor's name, in which `{}` stands for an expert's index. If it is empty, each scale is 1 in F32."""
    format: str
    block: tuple[int, int]

    @property
    def settings(self) -> dict[str, Any]:
        """As attributes of `nn.weight`."""
        return {"scale_source": self.source, "scale_format": self.format, "block": self.block}

    @property
    def can_be_mapped(self) -> bool:
        """Whether kernels can read the matrix as it is stored."""
        return True

    def shape(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        """Blocks at the edges may be partial."""
        return *stored[:-2], *(-(-size // step) for size, step in zip(stored[-2:], self.block, strict=True))

    def tensor_name(self, matrix: int) -> str:
        return self.source.replace("{}", str(matrix))

    def lead(self, stored: tuple[int, ...], row: int) -> int:
        """How many rows of its block come before a row of the stored tensor. None matter in a matrix's only block."""
        return row % stored[-2] % self.block[0] if self.block[0] < stored[-2] else 0

    def rows(self, stored: tuple[int, ...], start: int, count: int) -> range:
        """The rows of scales that cover some rows of one stored matrix."""
        matrix, row = divmod(start, stored[-2])
        first = matrix * self.shape(stored)[-2] + row // self.block[0]
        return range(first, first + -(-(self.lead(stored, start) + count) // self.block[0]))

    def lossless_formats(
        self, quants: Format, stored: tuple[int, ...], starts: Iterable[int], width: int, transposed: bool
    ) -> list[Format]:
        """Those that keep every value, the smallest first, of matrices of `width` that are cut from `starts` on."""
        if transposed:
            run = math.gcd(width, self.block[0], *(self.lead(stored, start) for start in starts))
        else:
            run = width if self.block[1] >= width else math.gcd(width, self.block[1])
        if quants is NVFP4:
            return [*(format for format in NVFP4_BLOCKS if run % format.weights == 0 and not transposed), F32]
        as_fp4 = quants is E2M1 and self.format == E8M0.name and not transposed
        return [format for format in (*[MXFP4] * as_fp4, *FP8_RUNS, F32) if run % format.weights == 0]


ONE = np.ones(4, np.float32).view(np.uint8)[:4]
"""The bytes of the scale that no tensor holds. A kernel may read 16 bytes there."""
