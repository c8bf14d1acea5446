"""Every format that a tensor can have. The quantised weight formats are GGUF's."""

from dataclasses import replace

from vyrec.formats.encoding import Bits, Field, Format, array, plain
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


def nibbles(at: int, run: int) -> Bits:
    """Each `run` bytes hold `run` codes in their low halves, then `run` codes in their high halves."""
    return Bits(4, byte=lambda i: at + i // (2 * run) * run + i % run, shift=lambda i: i // run % 2 * 4)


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
        "codes": Field("unsigned", 32, (nibbles(at=6, run=16), Bits(1, lambda i: 2 + i // 8, lambda i: i % 8))),
    },
    zero=16,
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

Q6_K = Format(
    "q6_k",
    weights=256,
    size=210,
    fields={
        "scale": half(208),
        "scales": array("signed", 8, at=192, count=16),
        "codes": Field(
            "unsigned",
            256,
            (nibbles(at=0, run=64), Bits(2, lambda i: 128 + i // 128 * 32 + i % 32, lambda i: i // 32 % 4 * 2)),
        ),
    },
    scale=lambda fields: fields["scale"] * fields["scales"],
    zero=32,
)


def activations(group: int) -> Format:
    """8-bit activations. `total`, the sum of a block's values, lets a dot product apply a weight's offset once."""
    fields = {
        "codes": array("signed", 8, at=0, count=group),
        "scale": array("f32", 32, at=group),
        "total": array("f32", 32, at=group + 4),
    }
    return Format(f"a8_{group}", weights=group, size=group + 8, fields=fields)


ACTIVATIONS = {group: activations(group) for group in (16, 32)}
"""The activation format that meets quantised weights, by the weights' `group`."""

A16 = replace(F16, name="a16", unit=16.0)
"""Activations for a GPU's matrices: float16 that reaches a million."""

WEIGHT_FORMATS = Registry({format.name: format for format in (F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q6_K)})

FORMATS = Registry(WEIGHT_FORMATS.own | {format.name: format for format in (U32, I32, I64, A16, *ACTIVATIONS.values())})
