"""The vocabulary in which a format states where its bits lie and what they mean.

Positions and meanings are formulas in plain arithmetic. They are evaluated on integers, on NumPy arrays
and on IR values alike, so one description yields the reference decoder and every target's unpacking.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

Formula = Callable[[Any], Any]
FieldKind = Literal["f32", "f16", "bf16", "e4m3", "ue4m3", "e8m0", "fixed", "unsigned", "signed"]
"""As in GGUF, "ue4m3" is E4M3 whose sign bit is ignored, and in which the byte 0x7F means 0.

A "fixed" entry is a 16-bit integer that is read as a float, and to which a float is rounded.
"""
LONGEST_GROUP = 32
"""Of 8-bit activations."""
MODIFIERS: dict[str, Callable[[Any, Any], Any]] = {
    "signs": lambda level, bit: level * (1 - 2 * bit),
    "deltas": lambda level, bit: level + (1 - 2 * bit),
}


@dataclass(frozen=True)
class Bits:
    """Entry `i` of a field keeps `width` bits at `byte(i)` of the block, starting at bit `shift(i)`."""

    width: int
    byte: Formula
    shift: Formula = lambda i: 0


class Trit(Bits):
    """A digit in base 3, of the fraction `byte(i) / 256`. `shift(i)` digits come before it, at most four."""


def trits(word: Any, place: Any, ones: int = 1) -> Any:
    """The digit at `place` of each byte that is set in `ones`. No two of those may be neighbours."""
    halved_powers = sum(3**n // 2 << 6 * n for n in range(5))
    power = (place * 0 + halved_powers >> 6 * place & 63) * 2 + 1
    return ((word & 0xFF * ones) * power & 0xFF * ones) * 3 >> 8 & 3 * ones


@dataclass(frozen=True)
class Field:
    """`count` entries a block, each joined from `pieces`, lowest bits first."""

    kind: FieldKind
    count: int
    pieces: tuple[Bits, ...]
    excess: Literal[127, 128] = 127
    """An "e8m0" entry `n` means 2 ** (n - excess) in float32. No entry is zero or NaN."""

    @property
    def width(self) -> int:
        return sum(piece.width for piece in self.pieces)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("unsigned", "signed")

    @property
    def lowest(self) -> int:
        return -(1 << self.width - 1) if self.kind == "signed" else 0

    @property
    def ends(self) -> tuple[int, ...]:
        """The lowest integer and the highest."""
        return self.lowest, self.lowest + (1 << self.width) - 1


def array(kind: FieldKind, width: int, at: int, count: int = 1) -> Field:
    """A field of whole, consecutive entries that starts at byte `at`."""
    return Field(kind, count, (Bits(width, lambda i: at + i * (width // 8)),))


@dataclass(frozen=True, eq=False)
class Codebook:
    """For each quant, the consecutive values that it stands for: integers from -127 to 127.

    `read` is called when they are first needed, so a large table costs nothing at import.
    """

    read: Callable[[], Iterable[Iterable[int]]]

    @cached_property
    def runs(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(int, run)) for run in self.read())

    @cached_property
    def flat(self) -> tuple[int, ...]:
        return tuple(value for run in self.runs for value in run)

    @cached_property
    def levels(self) -> tuple[int, ...]:
        """The values that occur, in order."""
        return tuple(sorted(set(self.flat)))

    @cached_property
    def digits(self) -> tuple[tuple[int, ...], ...]:
        """The runs, with each value as its index in `levels`."""
        return tuple(tuple(map(self.levels.index, run)) for run in self.runs)


def table(*values: int) -> Codebook:
    """A codebook whose quants give one value each."""
    return Codebook(lambda: ([value] for value in values))


class Multiplier(NamedTuple):
    """A last factor of the scale, `field - zero`, so small that its product with `quant - zero` fits a byte.

    Dot products multiply it into the quants, so that a group can be longer than the span of the field.
    """

    field: str
    zero: int = 0


@dataclass(frozen=True, eq=False)
class Format:
    """Blocks of `weights` values in `size` bytes, along the last axis of a tensor.

    A plain format has the single field `value`, which counts in `unit`s. In a quantised one, a value is
    `scale(fields) * (codes - zero) - offset(fields)`, where each field gives the entry that covers that value.

    With a `codebook`, each quant is first looked up there. A field `signs` then has an entry for each eight values,
    with a piece of one bit for each value, which negates it. If there are only seven pieces, the eighth sign
    makes the count of negations even. Or a field `deltas` has entries of one bit: 0 adds 1, and 1 subtracts 1.
    """

    name: str
    weights: int
    size: int
    fields: Mapping[str, Field]
    scale: Formula = lambda fields: fields["scale"]
    zero: int = 0
    offset: Formula | None = None
    unit: float = 1
    codebook: Codebook | None = None
    multiplier: Multiplier | None = None

    @property
    def is_quantised(self) -> bool:
        return "codes" in self.fields

    @property
    def is_integer(self) -> bool:
        return not self.is_quantised and self.fields["value"].is_integer

    @property
    def has_float_quants(self) -> bool:
        return self.is_quantised and not self.fields["codes"].is_integer

    @property
    def modifier(self) -> str | None:
        """The field whose bits change the values from a codebook."""
        return next((name for name in MODIFIERS if self.codebook and name in self.fields), None)

    def modified(self, level: Any, bit: Any) -> Any:
        return MODIFIERS[self.modifier](level, bit) if self.modifier else level

    @property
    def scale_fields(self) -> list[str]:
        """The fields that `scale` and `offset` may read."""
        return [name for name in self.fields if name not in ("codes", self.modifier)]

    @property
    def quant_range(self) -> range:
        """The integers that a dot product meets: the quants, or what a codebook or a multiplier makes of them."""
        ends = self.fields["codes"].ends
        if self.codebook:
            ends = tuple(self.modified(level, bit) for level in self.codebook.levels for bit in (0, 1))
        elif self.multiplier:
            name, zero = self.multiplier
            ends = tuple((quant - self.zero) * (entry - zero) for quant in ends for entry in self.fields[name].ends)
        return range(min(ends), max(ends) + 1)

    @property
    def lift(self) -> int:
        """The bias that makes all of `quant_range` unsigned."""
        return -self.quant_range.start

    @property
    def lifted_zero(self) -> int:
        """The biased quant that means zero."""
        return self.lift if self.multiplier else self.lift + self.zero

    @property
    def group(self) -> int:
        """How many consecutive values share one scale and offset in a dot product."""
        folded = self.multiplier and self.multiplier.field
        return min(LONGEST_GROUP, *(self.span(name) for name in self.scale_fields if name != folded))

    def span(self, field: str) -> int:
        """How many consecutive values one entry of `field` covers."""
        return self.weights // self.fields[field].count

    def row_bytes(self, width: Any) -> Any:
        return width // self.weights * self.size

    def quant_at(self, read: Callable[[str], Any], column: Any, look_up: Callable[[Sequence[int], Any], Any]) -> Any:
        """A column's quant, after any codebook. `read` gives its entry of a field, and `look_up` indexes a table."""
        if self.codebook is None:
            return read("codes")
        span = self.span("codes")
        value = look_up(self.codebook.flat, read("codes") * span + column % span if span > 1 else read("codes"))
        if self.modifier == "signs":
            return self.modified(value, self.all_signs(read("signs")) >> column % 8 & 1)
        return self.modified(value, read(self.modifier)) if self.modifier else value

    def all_signs(self, entry: Any) -> Any:
        """An entry of `signs`, with the eighth if that is implied."""
        if self.fields["signs"].width == 8:
            return entry
        parity = entry
        for distance in (4, 2, 1):
            parity = parity ^ parity << distance
        return entry | parity & 0x80

    def value(self, fields: Mapping[str, Any]) -> Any:
        """The meaning of one value, from its fields as floats, with `quant_at` for `codes`."""
        if not self.is_quantised:
            return fields["value"] if self.unit == 1 else fields["value"] * self.unit
        scale = self.scale(fields)
        if self.multiplier:
            scale = scale * (fields[self.multiplier.field] - self.multiplier.zero)
        scaled = scale * (fields["codes"] - self.zero if self.zero else fields["codes"])
        return scaled - self.offset(fields) if self.offset else scaled

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Unpacked(Format):
    """Its quants are whole bytes, but only `count` of them occur."""

    count: int = 256

    @property
    def quant_range(self) -> range:
        return range(self.count)


def unpacked(format: Format) -> Format:
    """One group a block, with the same values: its biased quants as bytes, and its scale and offset as float32."""
    group, names = format.group, ("scale", "offset") if format.offset else ("scale",)
    fields = {name: array("f32", 32, at=group + 4 * number) for number, name in enumerate(names)}
    return Unpacked(
        f"unpacked {format}",
        weights=group,
        size=group + 4 * len(names),
        fields=fields | {"codes": array("unsigned", 8, at=0, count=group)},
        zero=format.lifted_zero,
        offset=format.offset and (lambda fields: fields["offset"]),
        count=len(format.quant_range),
    )


def plain(name: str, kind: FieldKind, width: int) -> Format:
    return Format(name, weights=1, size=width // 8, fields={"value": array(kind, width, at=0)})
