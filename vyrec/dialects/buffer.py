"""The buffer type: a tensor in memory, and the formulas that say where each of its bits lies."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects.nn.tensor import CACHE_PAGES, Shape, Tensor, parse_shape_and_format, show_shape
from vyrec.dialects.shortcuts import MOST_REMEMBERED
from vyrec.formats.encoding import Bits, Format, Trit
from vyrec.formats.scaled import SCALE_FORMATS, SCALED_FORMATS

ALIGNMENT = 64
"""Planned buffers start at multiples of this: a cache line, and the widest vector."""
TABLE_ROW, IS_CACHED_AT, FACTOR_AT = 24, 16, 20
"""Bytes for each mapped matrix: its address, that of its scales, whether it seems cached, and NVFP4's global scale."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Panels:
    """`rows` rows of a matrix are interleaved, `unit` bytes at a time, so that one vector load serves many outputs.

    Each block of a quantised format keeps its scales first. Each piece of its codes follows, made unsigned: four
    consecutive codes lie in the four bytes of a word at the same shift, ready for a byte dot product. So do four signs.
    Float codes lie in the order 0, 2, 1, 3, so that one mask takes two neighbours to the halves of a word.

    With a `grain` of 8, each scale is widened to whole bytes. With 1, a block takes as much room as in a file,
    unless it has digits in base 3: each takes two bits.
    """

    rows: int
    unit: int
    grain: int = 8

    @property
    def shown(self) -> tuple[int, ...]:
        return (*self,) if self.grain == 8 else (*self, self.grain)

    def __iter__(self) -> Iterator[int]:
        return iter((self.rows, self.unit))


class PanelRow(NamedTuple):
    """One of the rows that a panel interleaves."""

    panels: Panels
    number: Any

    def offset(self, byte: Any, unit: int) -> Any:
        """Of one of its bytes, where the rows alternate every `unit` bytes."""
        return byte // unit * (self.panels.rows * unit) + self.number * unit + byte % unit


@dataclass(frozen=True)
class Mapped:
    """A matrix, or a stack of them, that stays in the mapped checkpoint. The buffer itself is a table of addresses.

    FP8, FP4 and integers are stored as `codes`, and in a second tensor `scales` for each `block` of those.
    """

    codes: Format | None = None
    scales: Format | None = None
    block: tuple[int, ...] = (1, 1)

    def __str__(self) -> str:
        return f"mapped {self.codes} by {self.scales} {show_shape(self.block)}" if self.codes else "mapped"


class Place(NamedTuple):
    """`width` bits at byte `address`, starting at bit `shift`. If `unit` is not 0, that many bytes move together."""

    address: Any
    shift: Any
    width: int
    unit: int = 0
    is_trit: bool = False
    """If so, `shift` counts digits in base 3."""


@dataclass(frozen=True)
class Layout:
    shape: Shape
    format: Format
    strides: tuple[int, ...] = ()
    """Bytes between neighbours on each axis (between blocks on the last); empty when the buffer is contiguous."""
    panels: Panels | None = None
    mapped: Mapped | None = None

    @property
    def is_paged(self) -> bool:
        """Whether it is a part of the KV cache."""
        return self.shape[:1] == (CACHE_PAGES,)

    @property
    def mapped_parts(self) -> list["Layout"]:
        """Of one mapped matrix, and of its scales if they lie apart."""
        mapped, shape = self.mapped or Mapped(), self.shape[-2:]
        blocks = tuple(-(-size // step) for size, step in zip(shape, mapped.block, strict=True))
        return [Layout(shape, mapped.codes or self.format), *([Layout(blocks, mapped.scales)] if mapped.scales else [])]

    def held(self, sizes: Mapping[str, int]) -> int:
        """The bytes that it takes of a program's memory."""
        return math.prod(self.shape[:-2]) * TABLE_ROW if self.mapped else self.size(sizes)

    def is_tight(self, name: str) -> bool:
        """Whether a field other than the codes shares bytes among its entries in a panel."""
        if self.panels is None or name == "codes":
            return False
        is_narrow = self.panels.grain == 1 and self.format.fields[name].width % 8 != 0
        return is_narrow or name not in self.format.scale_fields

    @cached_property
    def among_signs(self) -> tuple[str, Bits] | None:
        """The piece of a scale that a panel keeps in the places of the four implied signs of each word."""
        format = self.format
        if format.modifier != "signs" or self.panels is None or format.fields["signs"].width != 7:
            return None
        pieces = (
            (name, piece) for name in filter(self.is_tight, format.scale_fields) for piece in format.fields[name].pieces
        )
        return next(((name, piece) for name, piece in pieces if 8 * piece.width == format.span(name)), None)

    def has_signs_in(self, name: str) -> bool:
        return name == "signs" == self.format.modifier

    @cached_property
    def panel_fields(self) -> tuple[dict[str, int], int]:
        """Where each field starts in one row's part of a block, and the size of that part."""
        starts, size = {}, 0
        for name, field in sorted(self.format.fields.items(), key=lambda item: item[0] == "codes"):
            starts[name] = size
            if name == "codes" or (self.is_tight(name) and not self.has_signs_in(name)):
                apart = (piece for piece in field.pieces if (name, piece) != self.among_signs)
                size += sum(math.ceil(field.count * piece.width / 8) for piece in apart)
            else:
                size += field.count * math.ceil(field.width / 8)
        return starts, size

    def byte_strides(self, sizes: Mapping[str, Any]) -> list[Any]:
        """The stride of each axis. With panels, the last two are those of a panel and of a block in it."""
        if self.strides:
            return list(self.strides)
        shape = [sizes.get(size, size) if axis else 1 for axis, size in enumerate(self.shape)]
        shape[-1] //= self.format.weights
        strides = [self.format.size]
        if self.panels:
            shape[-2] = (shape[-2] + self.panels.rows - 1) // self.panels.rows
            strides = [self.panel_fields[1] * self.panels.rows]
        for size in reversed(shape[1:]):
            strides.insert(0, strides[0] * size)
        return strides

    def size(self, sizes: Mapping[str, int]) -> int:
        """Bytes from the first value to the end of the last."""
        counts = [sizes.get(size, size) for size in self.shape]
        counts[-1] //= self.format.weights
        strides = self.byte_strides(sizes)
        if self.panels:
            counts[-2] = math.ceil(counts[-2] / self.panels.rows)
        last = strides[-1] if self.panels else self.format.size
        return sum((count - 1) * stride for count, stride in zip(counts, strides, strict=True)) + last

    def locate(self, name: str, index: Sequence[Any], sizes: Mapping[str, Any]) -> Iterator[Place]:
        """The pieces, lowest bits first, of the entry of field `name` that covers the value at `index`."""
        format, field, strides = self.format, self.format.fields[name], self.byte_strides(sizes)
        *outer, column = index
        block, entry = column // format.weights, column % format.weights // format.span(name)
        if self.panels is None:
            start = sum(i * stride for i, stride in zip((*outer, block), strides, strict=True))
            for piece in field.pieces:
                yield Place(start + piece.byte(entry), piece.shift(entry), piece.width, is_trit=isinstance(piece, Trit))
            return
        panel, row = outer[-1] // self.panels.rows, PanelRow(self.panels, outer[-1] % self.panels.rows)
        start = sum(i * stride for i, stride in zip((*outer[:-1], panel), strides[:-1], strict=True))
        if not format.is_quantised:
            yield Place(start + row.offset(column * format.size, self.panels.unit), 0, field.width)
            return
        start += block * strides[-1]
        if self.has_signs_in(name):
            yield from self._signs(start, row, entry)
        elif self.is_tight(name):
            yield from self._tight_entry(name, start, row, entry)
        elif name == "codes":
            yield from self._code(start, row, entry)
        else:
            size = math.ceil(field.width / 8)
            yield Place(self._field_start(name, start, row) + row.offset(entry * size, size), 0, 8 * size)

    # Each of these takes the address of a block in a panel.

    def _field_start(self, name: str, block: Any, row: PanelRow) -> Any:
        return block + self.panel_fields[0][name] * row.panels.rows

    def _signs(self, block: Any, row: PanelRow, entry: Any) -> Iterator[Place]:
        word = self._field_start("signs", block, row) + row.offset(entry // 4 * 4, 4)
        for n in range(self.format.fields["signs"].width):
            yield Place(word, n % 4 * 8 + n // 4 * 4 + entry % 4, 1, 4)

    def _tight_entry(self, name: str, block: Any, row: PanelRow, entry: Any) -> Iterator[Place]:
        field, start = self.format.fields[name], self._field_start(name, block, row)
        for piece in field.pieces:
            size = math.ceil(field.count * piece.width / 8)
            unit, bit = math.gcd(size, 4), entry * piece.width
            if (name, piece) == self.among_signs:
                word = self._field_start("signs", block, row) + row.offset(bit // 4 * 4, 4)
                yield Place(word, 28 + bit % 4, piece.width, 4)
            else:
                yield Place(start + row.offset(bit // (8 * unit) * unit, unit), bit % (8 * unit), piece.width, unit)
                start += size * row.panels.rows

    def _code(self, block: Any, row: PanelRow, entry: Any) -> Iterator[Place]:
        field, start = self.format.fields["codes"], self._field_start("codes", block, row)
        if self.format.has_float_quants:
            entry = entry // 4 * 4 + entry % 2 * 2 + entry % 4 // 2
        for piece in field.pieces:
            size, per_byte = field.count * piece.width // 8, 8 // piece.width
            byte = entry // (4 * per_byte) * 4 + entry % 4
            address = start + row.offset(byte, min(row.panels.unit, size))
            yield Place(address, entry // 4 % per_byte * piece.width, piece.width)
            start += size * row.panels.rows


@irdl_attr_definition
class Buffer(Data[Layout], TypeAttribute):
    """`!exec.buffer<[tokens, 64], f32>`, perhaps followed by `strides [256, 4]`, `panels [32, 4]` or `mapped`."""

    name = "exec.buffer"

    @staticmethod
    def of(
        tensor: Tensor, strides: Sequence[int] = (), panels: Panels | Sequence[int] = (), mapped: Mapped | None = None
    ) -> "Buffer":
        panels = panels.shown if isinstance(panels, Panels) else panels
        contiguous = strides and list(strides) == Layout(tensor.shape, tensor.format).byte_strides({})
        layout = Layout(
            tensor.shape,
            tensor.format,
            () if contiguous else tuple(strides),
            Panels(*panels) if panels else None,
            mapped,
        )
        return shared_buffer(layout)

    @property
    def tensor(self) -> Tensor:
        return Tensor.of(self.data.shape, self.data.format)

    def verify(self) -> None:
        shape, format, strides, panels = self.data.shape, self.data.format, self.data.strides, self.data.panels
        if strides and (panels or len(strides) != len(shape)):
            raise VerifyException("a buffer has one stride for each axis, or panels")
        if mapped := self.data.mapped:
            if strides or panels or list(map(type, shape)) not in ([int] * 2, [int] * 3):
                raise VerifyException("a mapped buffer is a matrix or a stack of them, with neither strides nor panels")
            if len(mapped.block) != 2 or min(mapped.block) < 1:
                raise VerifyException("a block of mapped scales has two sizes")
        if panels:
            smallest = 4 if format.is_quantised else format.size
            if len(shape) < 2 or panels.rows < 1 or panels.unit < smallest or panels.unit.bit_count() != 1:
                raise VerifyException(f"panels need a matrix, and a unit of {smallest} bytes or a larger power of two")
            if panels.grain not in (1, 8):
                raise VerifyException("the grain of panels is 1 or 8 bits")
            if not format.is_quantised and isinstance(shape[-1], int) and shape[-1] * format.size % panels.unit:
                raise VerifyException(f"rows of {shape[-1]} do not fill whole units of {panels.unit} bytes")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Layout:
        def parse_numbers(keyword: str) -> tuple[int, ...]:
            if not parser.parse_optional_keyword(keyword):
                return ()
            return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer))

        def parse_mapped() -> Mapped:
            if (codes := parser.parse_optional_keyword_in(SCALED_FORMATS)) is None:
                return Mapped()
            parser.parse_keyword("by")
            scales = SCALE_FORMATS[parser.parse_keyword_in(SCALE_FORMATS)]
            block = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            return Mapped(SCALED_FORMATS[codes], scales, tuple(block))

        with parser.in_angle_brackets():
            shape, format = parse_shape_and_format(parser)
            parser.parse_optional_punctuation(",")
            strides, panels = parse_numbers("strides"), parse_numbers("panels")
            if len(panels) not in (0, 2, 3):
                parser.raise_error("expected panels [rows, unit] or [rows, unit, grain]")
            mapped = parse_mapped() if parser.parse_optional_keyword("mapped") else None
            return Layout(shape, format, strides, Panels(*panels) if panels else None, mapped)

    def print_parameter(self, printer: Printer) -> None:
        layout = self.data
        details = {"strides": layout.strides, "panels": layout.panels and layout.panels.shown}
        shown = "".join(f", {name} {show_shape(numbers)}" for name, numbers in details.items() if numbers)
        shown += f", {layout.mapped}" if layout.mapped else ""
        printer.print_string(f"<{show_shape(layout.shape)}, {layout.format}{shown}>")


shared_buffer = lru_cache(MOST_REMEMBERED)(Buffer)
"""Equal types are one object, which makes them quick to compare."""


def layout_of(value: SSAValue) -> Layout:
    if not isinstance(value.type, Buffer):
        raise VerifyException(f"expected a buffer, got {value.type}")
    return value.type.data
