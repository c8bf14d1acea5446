"""The quantised formats of a KV cache. A kernel rounds each row as it writes it.

A block has the quants of a few groups, and then their scales. So with whole blocks of `LONGEST_BLOCK`, quants start
at whole words. There is a format for each length of block, since a row must consist of whole ones.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from vyrec.formats.encoding import Bits, Codebook, Field, FieldKind, Format, array

DEFAULT_KV_CACHE = "auto"
KV_CACHES = (DEFAULT_KV_CACHE, "q8_0", "fp4")
"""The values of the option `kv_cache`."""
BLOCKS = (128, 64, 32, 16, 8, 4)
LONGEST_BLOCK = BLOCKS[0]


class Numbers(NamedTuple):
    """Small floats with so many bits of `mantissa`. Below `least_normal`, they are evenly spaced."""

    mantissa: int
    least_normal: float
    largest: float


INT8_NUMBERS, E4M3_NUMBERS, E2M1_NUMBERS = Numbers(7, 128, 127), Numbers(3, 2**-6, 448), Numbers(1, 1, 6)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CacheFormat(Format):
    """A group's step is its largest magnitude, or `least_peak` if that is more, over the largest of the `quants`.

    An "e8m0" scale rounds the step up, and a "ue4m3" one to the nearest. Values are divided by that, and rounded to the
    nearest of the `quants`, with ties to even. An "f16" scale is rounded only after the division, as in GGUF.
    """

    family: str
    quants: Numbers
    least_peak: float = 0
    steps_a_scale: float = 1
    """The field `scale` holds the step times this."""


def block_of(family: str, length: int, codes: Field, kind: FieldKind, group: int, **settings: object) -> CacheFormat:
    start, width, groups = length * codes.width // 8, 16 if kind == "f16" else 8, max(length // group, 1)
    fields = {"codes": codes, "scale": array(kind, width, at=start, count=groups)}
    return CacheFormat(f"kv_{family}_{length}", length, start + groups * width // 8, fields, family=family, **settings)  # type: ignore[arg-type]


def q8_0(length: int) -> CacheFormat:
    """GGUF's values. Scales are stored 128 times as large, so that those of small rows are not subnormal."""
    codes, scale = array("signed", 8, at=0, count=length), lambda fields: fields["scale"] * 2.0**-7
    return block_of("q8_0", length, codes, "f16", 32, quants=INT8_NUMBERS, scale=scale, steps_a_scale=2.0**7)


def mxfp8(length: int) -> CacheFormat:
    codes = array("e4m3", 8, at=0, count=length)
    return block_of("mxfp8", length, codes, "e8m0", 32, quants=E4M3_NUMBERS, least_peak=1e-4)


def fp4(family: str, length: int, kind: FieldKind, group: int, least_step: float, doubled: Codebook) -> CacheFormat:
    run = min(length // 2, 16)
    codes = Field("unsigned", length, (Bits(4, lambda i: i // (2 * run) * run + i % run, lambda i: i // run % 2 * 4),))
    meaning = {"codebook": doubled, "scale": lambda fields: fields["scale"] * 0.5}
    return block_of(family, length, codes, kind, group, quants=E2M1_NUMBERS, least_peak=6 * least_step, **meaning)


def cache_formats(doubled: Codebook) -> dict[tuple[str, int], CacheFormat]:
    """By family and length of block. The codebook has twice the E2M1 numbers."""
    formats = (
        format
        for n in BLOCKS
        for format in (
            q8_0(n),
            mxfp8(n),
            fp4("mxfp4", n, "e8m0", 32, 2.0**-126, doubled),
            fp4("nvfp4", n, "ue4m3", 16, 2.0**-9, doubled),
        )
    )
    return {(format.family, format.weights): format for format in formats}


def is_in_words(format: Format) -> bool:
    """Whether it is a cache's, with blocks of whole words, and at least four of those."""
    return isinstance(format, CacheFormat) and format.size >= 16 and format.size % 4 == 0


def block_for(width: int) -> int:
    return math.gcd(width, LONGEST_BLOCK)
