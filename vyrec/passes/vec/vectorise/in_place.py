"""Matrices that are read where they lie in a mapped checkpoint.

Integer products still give each lane a row. Sixteen bytes of every row are loaded at once and transposed, so the sums,
and their order, are those of panels.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from xdsl.dialects.builtin import f32, i32, i64
from xdsl.ir import Attribute

from vyrec.dialects import vec
from vyrec.dialects.buffer import FACTOR_AT, IS_CACHED_AT, TABLE_ROW, Layout
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.formats.catalogue import E4M3, MXFP4
from vyrec.formats.encoding import trits
from vyrec.passes.vec.vectorise.affine import Index
from vyrec.passes.vec.vectorise.codebooks import BYTES, HALVES, NIBBLES
from vyrec.passes.vec.vectorise.memory import SIZES, Cell, Memory, Position, Reader

RUN = 16
"""Bytes. A run may pass the end of its tensor, so the runtime maps a spare page after each file."""
ADVICE_BYTES = 128 << 10
"""Linux cuts one request down to the disk's read-ahead, which is usually this."""


@dataclass(frozen=True, eq=False)
class InPlace(Memory):
    """One matrix of a mapped stack. Its own index is ignored."""

    codes: Layout = field(kw_only=True)
    scales: Memory | None = field(kw_only=True)
    factor: Value | None = field(kw_only=True)

    @staticmethod
    def of(table: Memory, matrix: Index) -> "InPlace":
        e, layout = table.e, table.layout
        if not matrix.is_uniform:
            raise CompileError("the columns of a loop.dot must lie in one mapped matrix")
        if len(layout.shape) == 2 and matrix.known != 0:
            raise CompileError("a loop.dot reads a mapped stack, not a single matrix")
        codes, *scales = layout.mapped_parts
        start, *later = (
            e.pure(vec.AddressOp, vec.pointer, e.load(i64, table.base, (matrix * TABLE_ROW).value(), plus=8 * part))
            for part in range(1 + len(scales))
        )
        apart = replace(table, base=later[0], layout=scales[0]) if scales else None
        has_factor = bool(scales) and scales[0].format is E4M3
        factor = e.load(f32, table.base, (matrix * TABLE_ROW).value(), plus=FACTOR_AT) if has_factor else None
        return InPlace(e, start, layout, table.sizes, permutes=table.permutes, codes=codes, scales=apart, factor=factor)

    @property
    def parts(self) -> list[Memory]:
        codes = Memory(self.e, self.base, self.codes, self.sizes, permutes=self.permutes)
        return [codes, *filter(None, [self.scales])]

    def cells(self, field: str, position: Position) -> list[Cell]:
        fields = self.codes.format.fields  # Codes that lie apart from their scales have only one.
        return self.parts[0].cells(field if field in fields else next(iter(fields)), position[-2:])

    def reader(self) -> Reader:
        return InPlaceReader(self)

    def transposed(self, starts: Sequence[Position]) -> "Transposed":
        """A copy of the blocks that start there. It saves a loop over a block from transposing each run many times."""
        e, codes, format = self.e, self.parts[0], self.codes.format
        runs, words = range(0, format.size, RUN), list[Value]()
        for *_, rows, column in starts:
            first = rows * self.codes.byte_strides({})[0] + column // format.weights * format.size
            words += [word for run in runs for word in Reader(codes).load_run(first + run, RUN)]
        copy = e.emit(vec.LocalOp, vec.pointer, size=4 * e.lanes * len(words))
        for number, word in enumerate(words):
            e.store(e.splat(word), copy, plus=4 * e.lanes * number)
        return Transposed(e, copy, self.codes, {}, permutes=self.permutes, rows=[at[-2] for at in starts])

    def next_rows(self, first: Index, rows: int, k: Index, span: int) -> Iterator[tuple[Memory, Index, int]]:
        """The next `rows` lie together, so each `span` of these stands for a stretch of them: its start and size."""
        width = self.layout.shape[-1]
        for part in self.parts if self.layout.mapped and self.layout.mapped.block[0] == 1 else self.parts[:1]:
            row_bytes = part.layout.byte_strides({})[0]
            size = -(-rows * row_bytes * span // width)
            yield part, (first + rows) * row_bytes + k // span * size, size


@dataclass(frozen=True, eq=False)
class Transposed(Memory):
    """One block of each of some vectors of `rows`, as it is stored but with each word's lanes side by side."""

    rows: Sequence[Index] = field(kw_only=True)

    def cells(self, field: str, position: Position) -> list[Cell]:
        e, format = self.e, self.layout.format
        vector = [(position[-2] - rows).known for rows in self.rows].index(0)
        first = Index(e, {}, vector * -(-format.size // RUN) * RUN * e.lanes, stride=4)
        return [
            Cell(first + cell.address // 4 * (4 * e.lanes), 4, cell.shift + cell.address % 4 * 8, cell.width)
            for cell in super().cells(field, [e.affine(0), position[-1] % format.weights])
        ]

    def reader(self) -> Reader:
        return RunReader(self)


def reader_of(memory: Memory) -> Reader:
    """For loads of blocks, which may read a mapped matrix too."""
    return InPlace.of(memory, memory.e.affine(0)).reader() if memory.layout.mapped else Reader(memory)


def fetch(table: Memory, number: Index) -> None:
    """Of a matrix of a stack, or of a row of a matrix."""
    e, is_row, mapped = table.e, len(table.layout.shape) == 2, table.layout.mapped
    assert mapped
    matrix = e.affine(0) if is_row else number
    with e.when(e.load(i32, table.base, (matrix * TABLE_ROW).value(), plus=IS_CACHED_AT).equals(0)):
        for part, rows_per_block in zip(InPlace.of(table, matrix).parts, (1, mapped.block[0]), strict=False):
            if is_row:
                size = part.layout.byte_strides({})[0]
                e.emit(vec.FetchOp, None, part.base, (number // rows_per_block * size).wide(), size=size)
                continue
            address = Value(e, part.base.ssa.owner.operands[0])  # type: ignore[union-attr]
            start = address & -ADVICE_BYTES
            for iteration in e.loop(0, (address + part.layout.size({}) - 1 - start) // ADVICE_BYTES + 1):
                base = e.pure(vec.AddressOp, vec.pointer, start)
                e.emit(vec.FetchOp, None, base, iteration * ADVICE_BYTES, size=ADVICE_BYTES)


class RunReader(Reader):
    """Serves a gather from a run that it has loaded, or else loads the run that starts there."""

    def load(self, address: Index, element: Attribute, mask: Value | None = None) -> Value:
        size = SIZES[element]
        if mask is not None or address.is_uniform or (address.stride == size and not address.is_scattered):
            return super().load(address, element, mask)
        for (symbols, start), words in self.runs.items():
            word, byte = divmod(address.constant - start, 4)
            if symbols == address.symbols and 0 <= word < len(words) and byte + size <= 4:
                return words[word].bitcast(f32) if element == f32 else (words[word] >> 8 * byte).to(element)
        self.runs[address.symbols, address.constant] = self.load_run(address, RUN)
        return self.load(address, element)

    def codes(self, position: Position, first: int = 0, ones: int = BYTES) -> Value:
        """Unsigned, as in panels."""
        *outer, column = position
        quad, low = self.e.constant(0, i32), 0
        for cells in zip(*(self.memory.cells("codes", [*outer, column + n]) for n in range(4)), strict=True):
            quad, low = quad | self.in_bytes(cells) << low, low + cells[0].width
        return quad ^ -self.memory.layout.format.fields["codes"].lowest * BYTES

    def in_bytes(self, cells: tuple[Cell, ...]) -> Value:
        """One piece of four codes. In most formats they are the same bits of four neighbouring bytes."""
        head = cells[0]
        distances = [((cell.address - head.address).known, (cell.shift - head.shift).known) for cell in cells]
        if distances in ([(n, 0) for n in range(4)], [(0, 8 * n) for n in range(4)]):
            word, shift = self.load(head.address, i32), head.shift.narrow()
            if head.is_trit:
                return trits(word, shift, HALVES) | trits(word >> 8, shift, HALVES) << 8
            return word >> shift & ((1 << head.width) - 1) * BYTES
        if distances == [(0, n * head.width) for n in range(4)] and not head.is_trit:
            return spread(self.bits(replace(head, width=4 * head.width), None).to(i32, signed=False), head.width)
        if distances == [(n // 2, n % 2 * 4) for n in range(4)] and (head.width, head.shift.known) == (4, 0):
            return spread(self.bits(replace(head, size=2, width=16), None).to(i32, signed=False), 4)
        return reduce(operator.or_, (self.bits(c, None).to(i32, signed=False) << 8 * n for n, c in enumerate(cells)))

    def nibbles(self, position: Position) -> tuple[Value, Index]:
        return self.codes(position), self.e.affine(0)

    def two_codes(self, position: Position) -> Value:
        later = [*position[:-1], position[-1] + 2 * self.memory.layout.format.span("codes")]
        return self.field("codes", position) | self.field("codes", later) << 16

    def signs(self, position: Position) -> Value:
        eight = self.memory.layout.format.all_signs(self.field("signs", position))
        eight |= eight << 14
        return (eight | eight << 7) & NIBBLES


def spread(bits: Value, width: int) -> Value:
    """Four entries of one, two or four bits that lie side by side, each in a byte of its own."""
    if width == 1:
        return bits * 0x00204081 & BYTES
    if width == 4:
        pairs = (bits | bits << 8) & 0xFF * HALVES
        return (pairs | pairs << 4) & 15 * BYTES
    bits |= bits << 12
    return (bits | bits << 6) & 3 * BYTES


class InPlaceReader(Reader):
    """Gives the fields of the buffer's format, which safetensors files keep in two tensors."""

    def __init__(self, memory: InPlace) -> None:
        super().__init__(memory)
        assert memory.layout.mapped
        self._block, self._factor = memory.layout.mapped.block, memory.factor
        self._codes, *self._scales = map(RunReader, memory.parts)

    def _scale(self, position: Position, mask: Value | None) -> Any:
        places = zip(position[-2:], self._block, strict=True)
        return self._scales[0].value([place // step for place, step in places], mask)

    def field(self, name: str, position: Position, mask: Value | None = None) -> Value:
        if name == "value":
            return self.value(position, mask)
        if name == "factor" and self._factor is not None:
            return self.e.splat(self._factor)
        if (
            name != "codes" and self._scales and name not in self._codes.memory.layout.format.fields
        ):  # MXFP4 counts FP4's levels in halves.
            return self._scale(position, mask) * (0.5 if self.memory.layout.format is MXFP4 else 1.0)
        return self._codes.field(name, position[-2:], mask)

    def value(self, position: Position, mask: Value | None = None) -> Value:
        value = self._codes.value(position[-2:], mask)
        value = value * self._scale(position, mask) if self._scales else value
        return value if self._factor is None else value * self._factor

    def word(self, field: str, position: Position) -> Value:
        return self._codes.word(field, position[-2:])

    def quad(self, position: Position, first: int = 0, ones: int = BYTES) -> Value:
        return self._codes.quad(position[-2:], first, ones)
