"""Every format that a tensor can have. The quantised weight formats are GGUF's."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from vyrec.formats.encoding import Bits, Codebook, Field, Format, Multiplier, Trit, array, plain, table
from vyrec.formats.grouped import INT4, INT8, INTEGER_BLOCKS, RUNS, nvfp4_block
from vyrec.formats.kv_cache import cache_formats
from vyrec.registry import Registry

F32 = plain("f32", "f32", 32)
F16 = plain("f16", "f16", 16)
BF16 = plain("bf16", "bf16", 16)
U32 = plain("u32", "unsigned", 32)
I32 = plain("i32", "signed", 32)
I64 = replace(I32, name="i64", size=8)
"""Only the low word is read: the tables that are stored so are checked to hold small indices."""


def half(at: int) -> Field:
    return array("f16", 16, at)


def strips(width: int, at: int, run: int) -> Bits:
    """Each `run` bytes hold `run` entries in their lowest `width` bits, then `run` entries in the next, and so on."""
    count = 8 // width
    return Bits(width, byte=lambda i: at + i // (count * run) * run + i % run, shift=lambda i: i // run % count * width)


def nibbles(at: int, run: int) -> Bits:
    return strips(4, at, run)


def split(bits: Bits, *widths: int) -> tuple[Bits, ...]:
    """The same bits in pieces of these widths. Panels take those of 1, 2, 4 or 8 bits that lie in one byte."""

    def piece(width: int, low: int) -> Bits:
        return Bits(width, lambda i: bits.byte(i) + (bits.shift(i) + low) // 8, lambda i: (bits.shift(i) + low) % 8)

    return tuple(map(piece, widths, accumulate(widths, initial=0)))


Q8_0 = Format("q8_0", weights=32, size=34, fields={"scale": half(0), "codes": array("signed", 8, at=2, count=32)})

Q4_0 = Format(
    "q4_0",
    weights=32,
    size=18,
    fields={"scale": half(0), "codes": Field("unsigned", 32, (nibbles(at=2, run=16),))},
    zero=8,
)

Q5_0 = Format(
    "q5_0",
    weights=32,
    size=22,
    fields={
        "scale": half(0),
        "codes": Field("unsigned", 32, (nibbles(at=6, run=16), strips(1, at=2, run=1))),
    },
    zero=16,
)


Q4_1 = Format(
    "q4_1",
    weights=32,
    size=20,
    fields={"scale": half(0), "min": half(2), "codes": Field("unsigned", 32, (nibbles(at=4, run=16),))},
    offset=lambda fields: -fields["min"],
)

Q5_1 = replace(
    Q4_1,
    name="q5_1",
    size=24,
    fields={**Q4_1.fields, "codes": Field("unsigned", 32, (nibbles(at=8, run=16), strips(1, at=4, run=1)))},
)


def six_bit_top(at: int) -> Bits:
    """Entries 0 to 3 keep their top two bits in bits 4 and 5 of four bytes, entries 4 to 7 in bits 6 and 7."""
    return Bits(2, byte=lambda i: at + i % 4, shift=lambda i: 4 + i // 4 * 2)


Q4_K = Format(
    "q4_k",
    weights=256,
    size=144,
    fields={
        "scale": half(0),
        "min": half(2),
        "scales": Field("unsigned", 8, (Bits(4, lambda i: 4 + i % 4 + i // 4 * 8), six_bit_top(at=4))),
        "mins": Field("unsigned", 8, (Bits(4, lambda i: 8 + i, lambda i: i // 4 * 4), six_bit_top(at=8))),
        "codes": Field("unsigned", 256, (nibbles(at=16, run=32),)),
    },
    scale=lambda fields: fields["scale"] * fields["scales"],
    offset=lambda fields: fields["min"] * fields["mins"],
)

Q5_K = replace(
    Q4_K,
    name="q5_k",
    size=176,
    fields={**Q4_K.fields, "codes": Field("unsigned", 256, (nibbles(at=48, run=32), strips(1, at=16, run=32)))},
)

Q2_K = replace(
    Q4_K,
    name="q2_k",
    size=84,
    fields={
        "scale": half(80),
        "min": half(82),
        "scales": Field("unsigned", 16, (Bits(4, lambda i: i),)),
        "mins": Field("unsigned", 16, (Bits(4, lambda i: i, lambda i: 4),)),
        "codes": Field("unsigned", 256, (strips(2, at=16, run=32),)),
    },
)

Q3_K = Format(
    "q3_k",
    weights=256,
    size=110,
    fields={
        "scale": half(108),
        "scales": Field("unsigned", 16, (nibbles(at=96, run=8), strips(2, at=104, run=4))),
        "codes": Field("unsigned", 256, (strips(2, at=32, run=32), strips(1, at=0, run=32))),
    },
    zero=4,
    multiplier=Multiplier("scales", zero=32),
)

Q6_K = Format(
    "q6_k",
    weights=256,
    size=210,
    fields={
        "scale": half(208),
        "scales": array("signed", 8, at=192, count=16),
        "codes": Field("unsigned", 256, (nibbles(at=0, run=64), strips(2, at=128, run=32))),
    },
    scale=lambda fields: fields["scale"] * fields["scales"],
    zero=32,
)

Q2_0 = Format(
    "q2_0",
    weights=64,
    size=18,
    fields={"scale": half(0), "codes": Field("unsigned", 64, (strips(2, at=2, run=1),))},
    zero=1,
)

Q1_0 = Format(
    "q1_0",
    weights=128,
    size=18,
    fields={"scale": half(0), "codes": Field("unsigned", 128, (strips(1, at=2, run=1),))},
    codebook=table(-1, 1),
)

TQ2_0 = Format(
    "tq2_0",
    weights=256,
    size=66,
    fields={"scale": half(64), "codes": Field("unsigned", 256, (strips(2, at=0, run=32),))},
    zero=1,
)


def by_strip(i: Any, first: Any, second: Any, third: Any) -> Any:
    """TQ1_0 has strips of 32, 16 and 4 bytes. They hold the entries from 0, from 160 and from 240 on."""
    strip = i // 160 + i // 240
    return (strip + 2) % 3 // 2 * first + strip % 2 * second + strip // 2 * third


TRITS = Trit(
    2,
    byte=lambda i: i % 4 + by_strip(i, i // 4 % 8, 8 + i // 4 % 4, 12) * 4,
    shift=lambda i: by_strip(i, i // 32, i // 16 % 5, i // 4 % 4),
)
TQ1_0 = replace(TQ2_0, name="tq1_0", size=54, fields={"scale": half(52), "codes": Field("unsigned", 256, (TRITS,))})

MXFP4 = Format(
    "mxfp4",
    weights=32,
    size=17,
    # The codebook has twice the E2M1 numbers, which makes them whole, so the scale counts half.
    fields={
        "scale": replace(array("e8m0", 8, at=0), excess=128),
        "codes": Field("unsigned", 32, (nibbles(at=1, run=16),)),
    },
    codebook=table(*(sign * magnitude for sign in (1, -1) for magnitude in (0, 1, 2, 3, 4, 6, 8, 12))),
)

NVFP4 = Format(
    "nvfp4",
    weights=64,
    size=36,
    fields={"scales": array("ue4m3", 8, at=0, count=4), "codes": Field("unsigned", 64, (nibbles(at=4, run=8),))},
    scale=lambda fields: fields["scales"] * 0.5,
    codebook=MXFP4.codebook,
)
"""Where another tensor has one more scale for each matrix, it is loaded as one of `NVFP4_BLOCKS`."""


def from_gguf(name: str, times: int = 1) -> Codebook:
    def read() -> Any:
        from gguf import quants

        kind = getattr(quants, name)
        kind.init_grid()
        return [[value] for value in kind.kvalues] if kind.grid is None else kind.grid.reshape(kind.grid_shape) * times

    return Codebook(read)


IQ4_NL = replace(Q4_0, name="iq4_nl", zero=0, codebook=from_gguf("IQ4_NL"))

IQ4_XS = Format(
    "iq4_xs",
    weights=256,
    size=136,
    fields={
        "scale": half(0),
        "scales": Field("unsigned", 8, (nibbles(at=4, run=1), strips(2, at=2, run=1))),
        "codes": Field("unsigned", 256, (nibbles(at=8, run=16),)),
    },
    scale=lambda fields: fields["scale"] * (fields["scales"] - 32),
    codebook=IQ4_NL.codebook,
)


def signs_and_scales(at: int, stride: int) -> dict[str, Field]:
    """A word for each 32 values, `stride` bytes apart: four times seven signs, then a scale of four bits."""
    signs = Bits(7, lambda i: at + i // 4 * stride, lambda i: i % 4 * 7)
    return {
        "scales": Field("unsigned", 8, (Bits(4, lambda i: at + i * stride + 3, lambda i: 4),)),
        "signs": Field("unsigned", 32, split(signs, *[1] * 7)),
    }


IQ3_XXS = Format(
    "iq3_xxs",
    weights=256,
    size=98,
    fields={"scale": half(0), **signs_and_scales(at=66, stride=4), "codes": array("unsigned", 8, at=2, count=64)},
    scale=lambda fields: fields["scale"] * (fields["scales"] + 0.5) * 0.5,
    codebook=from_gguf("IQ3_XXS"),
)

IQ2_XXS = Format(
    "iq2_xxs",
    weights=256,
    size=66,
    fields={
        "scale": half(0),
        **signs_and_scales(at=6, stride=8),
        "codes": Field("unsigned", 32, (Bits(8, lambda i: 2 + i // 4 * 8 + i % 4),)),
    },
    scale=lambda fields: fields["scale"] * (fields["scales"] + 0.5) * 0.25,
    codebook=from_gguf("IQ2_XXS"),
)

IQ2_XS = Format(
    "iq2_xs",
    weights=256,
    size=74,
    fields={
        "scale": half(0),
        # In two pieces, so that a panel can keep one in the places of the implied signs.
        "scales": Field("unsigned", 16, split(nibbles(at=66, run=1), 2, 2)),
        "signs": Field("unsigned", 32, split(Bits(7, lambda i: 3 + 2 * i, lambda i: 1), *[1] * 7)),
        "codes": Field("unsigned", 32, (Bits(8, lambda i: 2 + 2 * i), Bits(1, lambda i: 3 + 2 * i))),
    },
    scale=IQ2_XXS.scale,
    codebook=from_gguf("IQ2_XS"),
)


def sign_bytes(at: int) -> Field:
    return Field("unsigned", 32, split(Bits(8, lambda i: at + i), *[1] * 8))


IQ3_S = Format(
    "iq3_s",
    weights=256,
    size=110,
    fields={
        "scale": half(0),
        "scales": Field("unsigned", 8, (nibbles(at=106, run=1),)),
        "signs": sign_bytes(at=74),
        "codes": Field("unsigned", 64, (Bits(8, lambda i: 2 + i), strips(1, at=66, run=1))),
    },
    scale=lambda fields: fields["scale"] * (fields["scales"] * 2 + 1),
    codebook=from_gguf("IQ3_S"),
)

IQ2_S = Format(
    "iq2_s",
    weights=256,
    size=82,
    fields={
        "scale": half(0),
        "scales": Field("unsigned", 16, (nibbles(at=74, run=1),)),
        "signs": sign_bytes(at=34),
        "codes": Field("unsigned", 32, (Bits(8, lambda i: 2 + i), strips(2, at=66, run=1))),
    },
    scale=IQ2_XXS.scale,
    codebook=from_gguf("IQ2_S"),
)


def triples(at: int) -> tuple[Bits, ...]:
    """Each two bytes hold four entries of three bits."""
    return split(Bits(3, lambda i: at + i // 4 * 2, lambda i: i % 4 * 3), 2, 1)


IQ1_S = Format(
    "iq1_s",
    weights=256,
    size=50,
    fields={
        "scale": half(0),
        "scales": Field("unsigned", 8, split(Bits(3, lambda i: 35 + 2 * i, lambda i: 4), 2, 1)),
        "deltas": Field("unsigned", 8, (Bits(1, lambda i: 35 + 2 * i, lambda i: 7),)),
        "codes": Field("unsigned", 32, (Bits(8, lambda i: 2 + i), *triples(at=34))),
    },
    # A delta is an eighth of the grid's step, so the codebook counts in eighths.
    scale=lambda fields: fields["scale"] * (fields["scales"] * 0.25 + 0.125),
    codebook=from_gguf("IQ1_S", times=8),
)


def top_nibble(at: int) -> Bits:
    return Bits(4, lambda i: at + i, lambda i: 4)


IQ1_M = replace(
    IQ1_S,
    name="iq1_m",
    size=56,
    fields={
        "scale": Field("f16", 1, tuple(map(top_nibble, (49, 51, 53, 55)))),
        "scales": Field("unsigned", 16, triples(at=48)),
        "deltas": Field("unsigned", 32, split(nibbles(at=32, run=1), 3, 1)[1:]),
        "codes": Field("unsigned", 32, (Bits(8, lambda i: i), *split(nibbles(at=32, run=1), 2, 1))),
    },
)


E4M3 = plain("f8_e4m3", "e4m3", 8)
E8M0 = plain("f8_e8m0", "e8m0", 8)
E2M1 = replace(
    MXFP4, name="f4", weights=2, size=1, fields={"codes": Field("unsigned", 2, (nibbles(0, 1),))}, scale=lambda _: 0.5
)
"""These three are the quants and scales of safetensors files, under the names that they have there."""


def fp8(group: int) -> Format:
    """How FP8 matrices lie in memory: each group of a row has a copy of its block's scale.

    No quant is NaN, though the scale may be. Unless the scale is 0, the largest magnitude of a group is at least 128.
    """
    fields = {"scale": array("f32", 32, at=0), "codes": array("e4m3", 8, at=4, count=group)}
    return Format(f"fp8_{group}", weights=group, size=4 + group, fields=fields)


FP8_RUNS = tuple(map(fp8, (128, 64, 32)))
NVFP4_BLOCKS = tuple(nvfp4_block(run, MXFP4.codebook) for run in (256, *RUNS))
GROUPED = (*NVFP4_BLOCKS, *(format for formats in INTEGER_BLOCKS.values() for format in formats))
"""How the matrices of NVFP4, INT4 and INT8 checkpoints lie in memory."""


def activations(group: int) -> Format:
    """8-bit activations. `total`, the block sum, lets a dot product apply a weight's offset once."""
    fields = {
        "codes": array("signed", 8, at=0, count=group),
        "scale": array("f32", 32, at=group),
        "total": array("f32", 32, at=group + 4),
    }
    return Format(f"a8_{group}", weights=group, size=group + 8, fields=fields)


ACTIVATIONS = {group: activations(group) for group in (16, 32)}
"""The activation format that meets quantised weights, by the weights' `group`."""
WIDEST_GROUP = max(ACTIVATIONS)
"""A block of this many columns spans whole groups of every activation format."""

LARGEST_FACTOR, FACTOR_MARGIN = 16, 2.0**-10
"""A factor is rounded up from a little more than it must be, so that round ratios of values are no ties."""
A8_PAIRS = Format(
    "a8_pairs",
    weights=32,
    size=44,
    fields={
        **ACTIVATIONS[32].fields,
        "factors": Field("unsigned", 16, (Bits(16, lambda i: 40 + i % 2 * 2),)),
        "both_factors": array("unsigned", 32, at=40),
    },
    multiplier=Multiplier("factors"),
)
"""As `a8_32`, but no pair of quants adds up to over 128, so `maddubs` cannot saturate even with 8-bit weights.

That would cost precision. So even and odd pairs each have a factor of the scale, which `vpmaddwd` applies for free.
"""
A8_FORMATS = (*ACTIVATIONS.values(), A8_PAIRS)


def can_meet(activations: Format, weights: Format) -> bool:
    """Whether they are 8-bit activations with the groups of those weights."""
    return activations in A8_FORMATS and activations.group == weights.group


A16 = replace(F16, name="a16", unit=16.0)
"""Activations for a GPU's matrices: float16 that reaches a million."""

FIXED16 = replace(plain("fixed16", "fixed", 16), unit=2.0**-10)
"""Fixed point, for values that are known to stay below 32. A dot product of two such rows must stay below 2,048."""
LARGEST_FIXED = 2**15 - 1

assert MXFP4.codebook
CACHE_FORMATS = cache_formats(MXFP4.codebook)

WITH_CODEBOOKS = (MXFP4, NVFP4, IQ4_NL, IQ4_XS, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_M, IQ1_S, Q1_0)
QUANTISED = (Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, TQ2_0, TQ1_0, *WITH_CODEBOOKS)

WEIGHT_FORMATS = Registry({format.name: format for format in (F32, F16, BF16, *QUANTISED)})

OTHERS = (U32, I32, I64, E4M3, E8M0, E2M1, INT4, INT8, *FP8_RUNS, *GROUPED, A16, FIXED16, *A8_FORMATS)

FORMATS = Registry(WEIGHT_FORMATS.own | {format.name: format for format in (*OTHERS, *CACHE_FORMATS.values())})
