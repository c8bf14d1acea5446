"""The vocabulary in which a format states where its bits lie and what they mean.

Positions and meanings are formulas in plain arithmetic. They are evaluated on integers, on NumPy arrays
and on IR values alike, so one description yields the reference decoder and every target's unpacking.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Formula = Callable[[Any], Any]
FieldKind = Literal["f32", "f16", "bf16", "unsigned", "signed"]


@dataclass(frozen=True)
class Bits:
    """Entry `i` of a field keeps `width` bits at `byte(i)` of the block, starting at bit `shift(i)`."""

    width: int
    byte: Formula
    shift: Formula = lambda i: 0


@dataclass(frozen=True)
class Field:
    """`count` entries a block, each joined from `pieces`, lowest bits first."""

    kind: FieldKind
    count: int
    pieces: tuple[Bits, ...]

    @property
    def width(self) -> int:
        return sum(piece.width for piece in self.pieces)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("unsigned", "signed")

    @property
    def lowest(self) -> int:
        return -(1 << self.width - 1) if self.kind == "signed" else 0


def array(kind: FieldKind, width: int, at: int, count: int = 1) -> Field:
    """A field of whole, consecutive entries that starts at byte `at`."""
    return Field(kind, count, (Bits(width, lambda i: at + i * (width // 8)),))


@dataclass(frozen=True, eq=False)
class Format:
    """Blocks of `weights` values in `size` bytes, along the last axis of a tensor.

    A plain format has the single field `value`, which counts in `unit`s. In a quantised one, a value is
    `scale(fields) * (codes - zero) - offset(fields)`, where each field gives the entry that covers that value.
    """

    name: str
    weights: int
    size: int
    fields: Mapping[str, Field]
    scale: Formula = lambda fields: fields["scale"]
    zero: int = 0
    offset: Formula | None = None
    unit: float = 1

    @property
    def is_quantised(self) -> bool:
        return "codes" in self.fields

    @property
    def is_integer(self) -> bool:
        return not self.is_quantised and self.fields["value"].is_integer

    @property
    def group(self) -> int:
        """How many consecutive values share one scale and offset."""
        return self.weights // max(field.count for name, field in self.fields.items() if name != "codes")

    def span(self, field: str) -> int:
        """How many consecutive values one entry of `field` covers."""
        return self.weights // self.fields[field].count

    def row_bytes(self, width: Any) -> Any:
        return width // self.weights * self.size

    def value(self, fields: Mapping[str, Any]) -> Any:
        """The meaning of one value, from its fields as floats."""
        if not self.is_quantised:
            return fields["value"] if self.unit == 1 else fields["value"] * self.unit
        scaled = self.scale(fields) * (fields["codes"] - self.zero if self.zero else fields["codes"])
        return scaled - self.offset(fields) if self.offset else scaled

    def __repr__(self) -> str:
        return self.name


def plain(name: str, kind: FieldKind, width: int) -> Format:
    return Format(name, weights=1, size=width // 8, fields={"value": array(kind, width, at=0)})
