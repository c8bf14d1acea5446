"""Loads and stores of any field of any format in any layout, derived from their descriptions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import f16, f32, i8, i16, i32
from xdsl.ir import Attribute

from vyrec.dialects import vec
from vyrec.dialects.alu import lanes_of
from vyrec.dialects.buffer import Layout
from vyrec.dialects.emitter import Value
from vyrec.errors import CompileError
from vyrec.passes.vectorise.affine import Index, IndexEmitter

INTEGERS = {1: i8, 2: i16, 4: i32}
SIZES: dict[Attribute, int] = {i8: 1, i16: 2, i32: 4, f32: 4}
LARGEST_HALF = 65504.0
Position = Sequence[Index]


@dataclass(frozen=True)
class Cell:
    """`width` bits from bit `shift` of the `size` bytes that one access moves."""

    address: Index
    size: int
    shift: Index
    width: int


@dataclass(frozen=True)
class Memory:
    e: IndexEmitter
    base: Value
    layout: Layout
    sizes: Mapping[str, Index]
    alignment: int = 0
    """If not 0, the base is a multiple of this, and a lane may load as many aligned bytes at once."""

    @property
    def is_shared(self) -> bool:
        """Whether this is a GPU's scratch memory, which is accessed only in words and in units of `alignment`."""
        return bool(self.alignment) and isinstance(self.base.ssa.owner, vec.LocalOp)

    def is_aligned(self, address: Index, size: int) -> bool:
        return size <= self.alignment and address.is_multiple_of(size)

    def cells(self, field: str, position: Position) -> list[Cell]:
        panels, format = self.layout.panels, self.layout.format
        in_words = panels is not None and panels.unit >= 4 and (field == "codes" or not format.is_quantised)
        cells = []
        for place in self.layout.locate(field, position, self.sizes):
            address, shift = self.e.affine(place.address), self.e.affine(place.shift)
            if in_words:
                cells.append(Cell(address // 4 * 4, 4, shift + address % 4 * 8, place.width))
            else:
                cells.append(Cell(address, max(place.width // 8, 1), shift, place.width))
        return cells

    def bias(self, field: str) -> int:
        """What is added to a stored entry to give its value. Panels keep codes unsigned."""
        return self.layout.format.fields[field].lowest if self.layout.panels and field == "codes" else 0

    def operands(self, address: Index, size: int, is_vector: bool) -> dict[str, Any]:
        is_contiguous = address.stride == size and not address.is_scattered
        spread = self.e.splat(address.varying.narrow()) if is_vector and not is_contiguous else None
        shared = address.uniform - address.constant
        offset = shared.value() if isinstance(self.base.ssa.owner, vec.LocalOp) else shared.wide()
        return {"base": self.base, "offset": offset, "plus": address.constant, "spread": spread}

    def prefetch(self, address: Index) -> None:
        offset = (address.uniform - address.constant).value()
        self.e.emit(vec.PrefetchOp, None, self.base, offset, plus=address.constant)

    def write(self, field: str, entries: Iterable[tuple[Position, Value, Value | None]]) -> None:
        """Store each value at its position, under its mask. Entries that share a cell's bytes are joined first."""
        joined: dict[Any, list[tuple[Cell, Value, Value | None]]] = defaultdict(list)
        for position, value, mask in entries:
            bits, cells, low = self.encode(field, value), self.cells(field, position), 0
            for cell in cells:
                piece = bits
                if len(cells) > 1 or cell.width < 8 * cell.size:
                    piece = ((bits.to(i32, signed=False) >> low) & ((1 << cell.width) - 1)) << cell.shift.narrow()
                joined[cell.address.symbols, cell.address.constant].append((cell, piece, mask))
                low += cell.width
        for parts in joined.values():
            cell, bits, mask = parts[-1]
            if cell.width < 8 * cell.size:
                if sum(part.width for part, _, _ in parts) != 8 * cell.size:
                    raise CompileError(f"a store of {self.layout.format} {field} must fill whole bytes or words")
                for _, piece, _ in parts[:-1]:
                    bits = bits | piece
            if self.is_shared and cell.size < 4:
                cell, bits = self.fill_word(cell, bits)
            bits = bits if bits.element == f32 else bits.to(INTEGERS[cell.size])
            is_vector = bool(lanes_of(bits.type)) or not cell.address.is_uniform or mask is not None
            where = self.operands(cell.address, cell.size, is_vector)
            self.e.store(
                self.e.splat(bits) if is_vector else bits, **where, mask=None if mask is None else self.e.splat(mask)
            )

    def fill_word(self, cell: Cell, bits: Value) -> tuple[Cell, Value]:
        """Neighbouring lanes hold the parts of a word. Each of them gets it whole."""
        byte = cell.address % 4
        word = self.e.splat((bits.to(i32, signed=False) & (1 << 8 * cell.size) - 1) << (byte * 8).narrow())
        for distance in (1, 2) if cell.size == 1 else (1,):
            word |= self.e.swap_lanes(word, distance)
        return Cell(cell.address - byte, 4, self.e.affine(0), 32), word

    def encode(self, field: str, value: Value) -> Value:
        match self.layout.format.fields[field].kind:
            case "f16":
                # Saturate, so that one large value does not become infinite. A NaN stays.
                above, below = value > LARGEST_HALF, value < -LARGEST_HALF
                return above.select(LARGEST_HALF, below.select(-LARGEST_HALF, value)).to(f16).bitcast(i16)
            case "bf16":
                bits = value.bitcast(i32)
                return value.equals(value).select((bits + (bits >> 16 & 1) + 0x7FFF) >> 16, 0x7FC0)
            case "f32":
                return value
            case _:
                return value.to(i32) - self.bias(field)


class Reader:
    """Reads of one buffer between which nothing is stored, so that bytes are loaded once."""

    def __init__(self, memory: Memory, in_words: bool = False) -> None:
        """`in_words` avoids narrower loads, whose widening makes a GPU wait for them at once."""
        self.memory, self.e = memory, memory.e
        self.in_words = memory.is_shared or (in_words and memory.alignment >= 4)
        self.loaded: dict[Any, Value] = {}
        self.runs: dict[Any, list[Value]] = {}
        self.word_of: dict[Any, int] = {}

    def load(self, address: Index, element: Attribute, mask: Value | None = None) -> Value:
        key = address.symbols, address.constant, id(element), None if mask is None else mask.ssa
        if key not in self.loaded and mask is None and (value := self.load_widely(address, element)) is not None:
            return value
        if key not in self.loaded:
            is_vector = not address.is_uniform or mask is not None
            where = self.memory.operands(address, SIZES[element], is_vector)
            type = self.e.vector(element) if is_vector else element
            self.loaded[key] = self.e.load(type, **where, mask=None if mask is None else self.e.splat(mask))
        return self.loaded[key]

    def load_widely(self, address: Index, element: Attribute) -> Value | None:
        """Take a value from the widest aligned run of words around it, whose rest its neighbours will want."""
        e, memory = self.e, self.memory
        widths = (memory.alignment,) if memory.is_shared else (16, 8)
        width = next((n for n in widths if memory.is_aligned(address - address.constant, n)), 0)
        if not width:
            return None
        word, byte = divmod(address.constant % width, 4)
        start = address - address.constant % width
        if (key := (start.symbols, start.constant)) not in self.runs:
            where = memory.operands(start, width, not start.is_uniform)
            types = [i32 if start.is_uniform else e.vector(i32)] * (width // 4)
            operands = {name: item.ssa if isinstance(item, Value) else item for name, item in where.items()}
            self.runs[key] = e.insert(vec.LoadWordsOp.of(types, **operands))
        bits = self.runs[key][word]
        return bits.bitcast(f32) if element == f32 else (bits >> 8 * byte).to(element)

    def expect(self, field: str, positions: Iterable[Position]) -> None:
        """Find scattered bytes that stand in runs of four: one gather of words will serve each run."""
        cells = (cell for position in positions for cell in self.memory.cells(field, position))
        wanted = {(cell.address.symbols, cell.address.constant) for cell in cells if cell.size == 1}
        for symbols, start in sorted(wanted, key=lambda byte: byte[1]):
            run = [(symbols, start + step) for step in range(4)]
            if symbols[1] != 1 and wanted.issuperset(run) and (symbols, start) not in self.word_of:
                self.word_of |= dict.fromkeys(run, start)

    def bits(self, cell: Cell, mask: Value | None) -> Value:
        address, size, shift = cell.address, cell.size, cell.shift
        if (start := self.word_of.get((address.symbols, address.constant))) is not None:
            address, size, shift = address + (start - address.constant), 4, shift + 8 * (address.constant - start)
        if self.in_words and size < 4:
            address, size, shift = address // 4 * 4, 4, shift + address % 4 * 8
        loaded = self.load(address, INTEGERS[size], mask)
        if cell.width == 8 * size:
            return loaded
        return (loaded.to(i32, signed=False) >> shift.narrow()) & ((1 << cell.width) - 1)

    def field(self, name: str, position: Position, mask: Value | None = None) -> Value:
        """The entry that covers a position, as f32 or i32."""
        field, cells = self.memory.layout.format.fields[name], self.memory.cells(name, position)
        if field.kind == "f32":
            return self.load(cells[0].address, f32, mask)
        bits, low = self.bits(cells[0], mask), cells[0].width
        for cell in cells[1:]:
            bits = bits.to(i32, signed=False) | self.bits(cell, mask).to(i32, signed=False) << low
            low += cell.width
        if field.kind == "f16":
            return bits.to(i16).bitcast(f16).to(f32)
        if field.kind == "bf16":
            return (bits.to(i32, signed=False) << 16).bitcast(f32)
        if field.kind == "signed" and not self.memory.bias(name):
            return bits.to(INTEGERS[field.width // 8]).to(i32)
        return bits.to(i32, signed=False) + self.memory.bias(name)

    def value(self, position: Position, mask: Value | None = None) -> Value:
        format = self.memory.layout.format
        return format.value({name: self.field(name, position, mask).to(f32) for name in format.fields})

    def word(self, field: str, position: Position) -> Value:
        """The four bytes at which an entry starts."""
        return self.load(self.memory.cells(field, position)[0].address, i32)

    def quad(self, position: Position, first: int = 0, ones: int = 0x01010101) -> Value:
        """Four consecutive codes of a panel, one in each byte of a word.

        The `first` of them are dropped, and only the bytes that are set in `ones` are kept.
        """
        quad, low = None, 0
        for cell in self.memory.cells("codes", position):
            piece = self.load(cell.address, i32)
            if cell.width < 8 or ones != 0x01010101:
                piece = ((piece >> (cell.shift + 8 * first).narrow()) & ((1 << cell.width) - 1) * ones) << low
            quad, low = piece if quad is None else quad | piece, low + cell.width
        assert quad is not None
        return quad
