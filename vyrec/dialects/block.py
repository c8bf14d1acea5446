"""The types of the `loop` level."""

from collections.abc import Iterable
from functools import cache

from xdsl.dialects.builtin import IndexType, f32, i1
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

index = IndexType()
MOST_ROWS, MOST_COLUMNS = 2**12, 2**20
"""Of a block. Each of its vectors becomes code, so a far larger one would never finish compiling."""


@irdl_attr_definition
class BlockType(Data[tuple[int, int, Attribute]], TypeAttribute):
    """`!loop.block<6x32xf32>`: rows by columns of f32, index or i1.

    Columns lie across the lanes of vectors and rows across registers, so a block is one column wide, and then the same
    in every lane, or a whole number of vectors. An index that varies along a row must fit 32 bits.
    """

    name = "loop.block"

    @property
    def shape(self) -> tuple[int, int]:
        return self.data[:2]

    @property
    def element(self) -> Attribute:
        return self.data[2]

    def verify(self) -> None:
        if self.element not in (f32, index, i1) or min(self.shape) < 1:
            raise VerifyException("a block holds f32, index or i1, in at least one row and column")
        if self.shape[0] > MOST_ROWS or self.shape[1] > MOST_COLUMNS:
            raise VerifyException(f"a block has at most {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, int, Attribute]:
        with parser.in_angle_brackets():
            shape, element = parser.parse_ranked_shape()
            if len(shape) != 2:
                parser.raise_error("a block has rows and columns")
            return shape[0], shape[1], element

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<{}x{}x{}>".format(*self.data))


@irdl_attr_definition
class TilesType(Data[tuple[int, int]], TypeAttribute):
    """`!loop.tiles<32, 512>`: rows by columns of f32 sums in a GPU's cooperative matrices."""

    name = "loop.tiles"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, int]:
        with parser.in_angle_brackets():
            rows = parser.parse_integer(allow_boolean=False, allow_negative=False)
            parser.parse_punctuation(",")
            return rows, parser.parse_integer(allow_boolean=False, allow_negative=False)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<{}, {}>".format(*self.data))


@cache
def block(rows: int, columns: int, element: Attribute) -> Attribute:
    """The type of a block, or the scalar type for one of a single element."""
    return element if rows == columns == 1 else BlockType((rows, columns, element))


def broadcast(types: Iterable[Attribute]) -> tuple[int, int]:
    rows = columns = 1
    for type in types:
        if isinstance(type, BlockType):
            height, width = type.shape
            if (1 != height != rows != 1) or (1 != width != columns != 1):
                raise VerifyException(f"a block of {height}x{width} does not broadcast with one of {rows}x{columns}")
            rows, columns = max(rows, height), max(columns, width)
    return rows, columns
