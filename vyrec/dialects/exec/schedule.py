"""How a kernel's work is cut into tasks and blocks."""

from dataclasses import asdict, dataclass, fields

from xdsl.ir import Data
from xdsl.irdl import (
    irdl_attr_definition,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects.block import MOST_COLUMNS, MOST_ROWS
from vyrec.dialects.syntax import parse_literal, print_literal


@dataclass(frozen=True)
class Tiling:
    """How a kernel's work is cut. Bits depend only on `ways`, `staged`, `keys`, and `columns` in a row's sum."""

    columns: int
    """Width of a block."""
    rows: tuple[int, ...] = (1,)
    """Heights of blocks. Each but the last is used while the rows that remain fill half of it and exceed the next."""
    task_rows: int = 1
    """Rows that one task covers."""
    run_tasks: int = 1
    """Tasks that divide one token's row. Over 1, an expert gets one for each block, so that none finishes late."""
    dot_columns: int = 0
    """Columns whose sums a dot product keeps in registers at once; 0 means all of a block's."""
    keys: int = 0
    """Keys that attention scores at once."""
    key_dot_columns: int = 0
    """As `dot_columns`, for the dot products with keys."""
    unroll: int = 1
    """Steps of a dot product in one iteration of its loop."""
    prefetch: int = 0
    """How many bytes ahead a dot product asks for packed weights: K tiles if staged, and pages if resident."""
    ways: tuple[int, ...] = (1, 1, 1)
    """Warps per CTA: among how many subgroups a task divides M, N and, for split-K, the depth of dot products."""
    staged: int = 0
    """If not 0, dot products round to float16 and use tensor cores, with a shared-memory K tile this deep."""
    staged_values: int = 0
    """As `staged`, for attention's product with values."""
    terms: int = 1
    """With 2, split-f16: a staged product keeps each activation as a high and a low float16, and multiplies both."""
    resident: int = 0
    """If 1, attention copies its queries to shared memory once, and each page once. If 2, still quantised."""
    rows_inner: int = 0
    """If 1, tasks that read the same weights or KV split are neighbours, so a GPU's L2 cache serves all but one."""
    task_columns: int = 0
    """If not 0, a dense product's task has only so many columns of one row, and its blocks lie along the depth."""
    occupancy: int = 1
    """Workgroups that should fit on a GPU's processor at once. On CUDA this caps a lane's registers."""
    dot_rows: int = 0
    """If not 0, a matmul multiplies up to so many rows at once while more than `rows[0]` remain, as AMX needs."""
    row_columns: int = 0
    """If not 0, a matmul's single row takes so many at once, and leaves their panels to the hardware prefetcher."""


@irdl_attr_definition
class Schedule(Data[Tiling]):
    """`#exec.schedule<columns = 32, rows = [6, 2, 1]>`"""

    name = "exec.schedule"

    def verify(self) -> None:
        if not isinstance(tiling := self.data, Tiling):
            raise VerifyException("a schedule is written as #exec.schedule<columns = 32>")
        if not isinstance(tiling.rows, tuple) or not tiling.rows:
            raise VerifyException("a schedule's rows are a list of heights")
        if not isinstance(tiling.ways, tuple) or len(tiling.ways) != 3:
            raise VerifyException("a schedule's ways are three counts: of rows, columns and depth")
        for field in fields(Tiling):
            value, least = getattr(tiling, field.name), 0 if field.default == 0 else 1
            sizes = value if isinstance(field.default, tuple) else (value,)
            if any(type(size) is not int or size < least for size in sizes):
                raise VerifyException(f"a schedule's sizes are positive integers, but {field.name} is {value}")
        height, width = max(*tiling.rows, tiling.dot_rows, tiling.unroll), max(tiling.columns, tiling.keys)
        if height > MOST_ROWS or width > MOST_COLUMNS:
            raise VerifyException(
                f"a schedule has at most {MOST_ROWS:,} rows or steps, and {MOST_COLUMNS:,} columns or keys"
            )

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tiling:
        def parse_entry() -> tuple[str, object]:
            name = parser.parse_keyword_in([field.name for field in fields(Tiling)])
            parser.parse_punctuation("=")
            return name, parse_literal(parser)

        entries: dict = dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_entry))
        if "columns" not in entries:
            parser.raise_error("a schedule needs columns")
        return Tiling(**entries)

    def print_parameter(self, printer: Printer) -> None:
        def print_entry(name: str) -> None:
            printer.print_string(f"{name} = ")
            print_literal(printer, entries[name])

        entries = asdict(self.data)
        with printer.in_angle_brackets():
            printer.print_list(
                (field.name for field in fields(Tiling) if entries[field.name] != field.default), print_entry
            )
