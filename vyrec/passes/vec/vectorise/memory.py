"""Loads and stores of any field of any format in any layout, derived from their descriptions."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from xdsl.dialects.builtin import f16, f32, i8, i16, i32
from xdsl.ir import Attribute

from vyrec.dialects import alu, vec
from vyrec.dialects.alu import lanes_of
from vyrec.dialects.buffer import Layout
from vyrec.dialects.emitter import Value
from vyrec.dialects.matrix import SWIZZLED_BYTES
from vyrec.dialects.shortcuts import identity
from vyrec.errors import CompileError
from vyrec.formats.catalogue import LARGEST_FIXED
from vyrec.formats.encoding import trits
from vyrec.passes.vec.vectorise import codebooks, fp8
from vyrec.passes.vec.vectorise.affine import Index, IndexEmitter
from vyrec.passes.vec.vectorise.codebooks import BYTES, HALVES, NIBBLES

INTEGERS = {1: i8, 2: i16, 4: i32}
SIZES: dict[Attribute, int] = {i8: 1, i16: 2, i32: 4, f32: 4}
LARGEST_HALF = 65504.0
Position = Sequence[Index]


def power_of_two(exponent: Value, excess: int) -> Value:
    """`2 ** (exponent - excess)`. The lowest one or two are subnormal, and there the second pattern is the larger."""
    if excess == 127:
        return (exponent << 23).max(1 << 22).bitcast(f32)
    return ((exponent - 1) << 23).max((exponent + 1) << 21).bitcast(f32)


@dataclass(frozen=True)
class Cell:
    """`width` bits from bit `shift` of the `size` bytes that one access moves."""

    address: Index
    size: int
    shift: Index
    width: int
    is_trit: bool = False


@dataclass(frozen=True)
class Memory:
    e: IndexEmitter
    base: Value
    layout: Layout
    sizes: Mapping[str, Index]
    alignment: int = 0
    """If not 0, the base is a multiple of this, and a lane may load as many aligned bytes at once."""
    permutes: bool = False
    """Whether the target can look up the bytes and the halves of a word."""
    is_swizzled: bool = False
    """As `loop.local` describes."""
    picks_bytes: bool = False
    """Whether the target has `simt.permute`."""
    stores_bytes: bool = False
    """Whether a store to shared memory may be narrower than a word."""

    @staticmethod
    def local(e: IndexEmitter, layout: Layout) -> "Memory":
        """New scratch memory of the task's own."""
        return Memory(e, e.emit(vec.LocalOp, vec.pointer, size=layout.size({})), layout, {})

    @property
    def is_shared(self) -> bool:
        """Whether this is a GPU's scratch memory, which is accessed only in words and in units of `alignment`."""
        return bool(self.alignment) and isinstance(self.base.ssa.owner, vec.LocalOp)

    def reader(self) -> "Reader":
        return Reader(self)

    def is_aligned(self, address: Index, size: int) -> bool:
        return size <= self.alignment and address.is_multiple_of(size)

    def cells(self, field: str, position: Position) -> list[Cell]:
        if self.is_swizzled:
            return [Cell(self.swizzled(*position), 2, self.e.affine(0), 16)]
        panels, format = self.layout.panels, self.layout.format
        in_words = panels is not None and panels.unit >= 4 and (field == "codes" or not format.is_quantised)
        cells = []
        for place in self.layout.locate(field, position, self.sizes):
            address, shift = self.e.affine(place.address), self.e.affine(place.shift)
            if place.unit:
                cells.append(Cell(address, place.unit, shift, place.width))
            elif in_words:
                cells.append(Cell(address // 4 * 4, 4, shift + address % 4 * 8, place.width))
            else:
                cells.append(Cell(address, max(place.width // 8, 1), shift, place.width, place.is_trit))
        return cells

    def swizzled(self, row: Index, column: Index) -> Index:
        line, byte = SWIZZLED_BYTES, column * 2
        run = (byte % line // 16).xor(row % (line // 16))
        return (byte // line * int(self.layout.shape[0]) + row) * line + run * 16 + byte % 16

    def bias(self, field: str) -> int:
        """What is added to a stored entry to give its value. Panels keep codes unsigned."""
        return self.layout.format.fields[field].lowest if self.layout.panels and field == "codes" else 0

    def spans_pages(self, address: Index) -> bool:
        """Whether lanes may be in different pages of the KV cache, which lie gigabytes apart."""
        return self.layout.is_paged and address.varying.largest >= 2**31

    def spread(self, address: Index) -> Value:
        """Each lane's distance from the uniform part."""
        return address.wide_spread() if self.spans_pages(address) else self.e.splat(address.varying.narrow())

    def operands(self, address: Index, size: int, is_vector: bool) -> dict[str, Any]:
        is_contiguous = address.stride == size and not address.is_scattered
        spread = self.spread(address) if is_vector and not is_contiguous else None
        shared = address.uniform - address.constant
        offset = shared.value() if isinstance(self.base.ssa.owner, vec.LocalOp) else shared.wide()
        return {"base": self.base, "offset": offset, "plus": address.constant, "spread": spread}

    def prefetch(self, address: Index, pinned: bool = False) -> None:
        offset = (address.uniform - address.constant).value()
        self.e.emit(vec.PrefetchOp, None, self.base, offset, plus=address.constant, pinned=pinned)

    def write(self, field: str, entries: Iterable[tuple[Position, Value, Value | None]]) -> None:
        """Store each value at its position, under its mask. Entries that share a cell's bytes are joined first."""
        joined: dict[Any, list[tuple[Cell, Value, Value | None]]] = defaultdict(list)
        for position, value, mask in entries:
            bits, cells, low = self.encode(field, value), self.cells(field, position), 0
            for cell in cells:
                piece = bits
                if len(cells) > 1 or cell.width < 8 * cell.size:
                    piece = ((bits.to(i32, signed=False) >> low) & ((1 << cell.width) - 1)) << cell.shift.narrow()
                if cell.width < 8 * cell.size and not cell.shift.is_uniform and not self.layout.panels:
                    cell, piece = self.fill_byte(field, cell, piece)
                joined[cell.address.symbols, cell.address.constant].append((cell, piece, mask))
                low += cell.width
        for parts in joined.values():
            cell, bits, mask = parts[-1]
            if cell.width < 8 * cell.size:
                for _, piece, _ in parts[:-1]:
                    bits = bits | piece
                if sum(part.width for part, _, _ in parts) != 8 * cell.size:
                    bits = bits | self.other_bits(field, [part for part, _, _ in parts], mask)
            if self.is_shared and cell.size < 4 and not self.stores_bytes:
                cell, bits = self.fill_word(cell, bits)
            bits = bits if bits.element == f32 else bits.to(INTEGERS[cell.size])
            is_vector = bool(lanes_of(bits.type)) or not cell.address.is_uniform or mask is not None
            where = self.operands(cell.address, cell.size, is_vector)
            self.e.store(
                self.e.splat(bits) if is_vector else bits, **where, mask=None if mask is None else self.e.splat(mask)
            )

    def other_bits(self, field: str, cells: list[Cell], mask: Value | None) -> Value:
        """What the bytes of these cells hold beside them. Only a panel's row has such bytes to itself."""
        if not self.layout.is_tight(field) or any(not cell.shift.is_uniform for cell in cells):
            raise CompileError(f"a store of {self.layout.format} {field} must fill whole bytes or words")
        own = sum(self.e.constant((1 << cell.width) - 1, i32) << cell.shift.narrow() for cell in cells)
        return Reader(self).load(cells[0].address, INTEGERS[cells[0].size], mask).to(i32, signed=False) & (own ^ -1)

    def fill_byte(self, field: str, cell: Cell, bits: Value) -> tuple[Cell, Value]:
        """Two lanes hold the nibbles of a byte. Each of them gets it whole."""
        piece, *others = self.layout.format.fields[field].pieces
        distance = next((n for n in range(1, self.e.lanes) if piece.byte(n) == piece.byte(0)), 0)
        if others or piece.width != 4 or distance.bit_count() != 1:
            raise CompileError(f"a store of {self.layout.format} {field} must fill whole bytes or words")
        return Cell(cell.address, 1, self.e.affine(0), 8), bits | self.e.swap_lanes(bits, distance)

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
            case "fixed":
                return value.max(-LARGEST_FIXED).min(LARGEST_FIXED).apply(alu.RoundOp).to(i32)
            case "e4m3":
                return fp8.encode(value)
            case "ue4m3":
                return fp8.encode_unsigned(value)
            case "e8m0":
                bits = value.bitcast(i32)
                return (
                    bits >> 23 if self.layout.format.fields[field].excess == 127 else (bits >> 23) + (bits >> 22).min(1)
                )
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
        key = address.symbols, address.constant, identity(element), None if mask is None else mask.ssa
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
        memory = self.memory
        widths = (memory.alignment,) if memory.is_shared else (16, 8)
        width = next((n for n in widths if memory.is_aligned(address - address.constant, n)), 0)
        if not width:
            return None
        word, byte = divmod(address.constant % width, 4)
        start = address - address.constant % width
        if (key := (start.symbols, start.constant)) not in self.runs:
            self.runs[key] = self.load_run(start, width)
        bits = self.runs[key][word]
        return bits.bitcast(f32) if element == f32 else (bits >> 8 * byte).to(element)

    def load_run(self, start: Index, size: int) -> list[Value]:
        """The words of `size` bytes in each lane."""
        where = self.memory.operands(start, size, not start.is_uniform)
        types = [i32 if start.is_uniform else self.e.vector(i32)] * (size // 4)
        operands = {name: item.ssa if isinstance(item, Value) else item for name, item in where.items()}
        return self.e.insert(vec.LoadWordsOp.of(types, **operands))

    def expect(self, field: str, positions: Iterable[Position]) -> None:
        """Find scattered bytes that stand in runs of four: one gather of words will serve each run."""
        fields = self.memory.layout.format.fields
        names = [field] if field in fields else fields
        cells = (cell for position in positions for name in names for cell in self.memory.cells(name, position))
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
        if cell.is_trit:
            return trits(loaded.to(i32, signed=False) >> (shift - cell.shift).narrow(), cell.shift.narrow())
        if cell.width == 8 * size:
            return loaded
        return (loaded.to(i32, signed=False) >> shift.narrow()) & ((1 << cell.width) - 1)

    def field(self, name: str, position: Position, mask: Value | None = None) -> Value:
        """The entry that covers a position, as f32 or i32. The "value" of a quantised format is decoded."""
        if name not in self.memory.layout.format.fields:
            return self.value(position, mask)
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
        if field.kind == "fixed":
            return bits.to(i16).to(i32).to(f32)
        if field.kind == "e4m3":
            return fp8.decode(bits.to(i32, signed=False))
        if field.kind == "ue4m3":
            return fp8.decode_unsigned(bits.to(i32, signed=False))
        if field.kind == "e8m0":
            return power_of_two(bits.to(i32, signed=False), field.excess)
        if field.kind == "signed" and field.width % 8 and name != "codes":
            return (bits.to(i32, signed=False) & (1 << field.width) - 1 ^ -field.lowest) + field.lowest
        if field.kind == "signed" and not self.memory.bias(name):
            return bits.to(INTEGERS[field.width // 8]).to(i32)
        return bits.to(i32, signed=False) + self.memory.bias(name)

    def value(self, position: Position, mask: Value | None = None) -> Value:
        format = self.memory.layout.format
        fields = {name: self.field(name, position, mask).to(f32) for name in format.scale_fields}
        return format.value(fields | {"codes": self.level(position, mask).to(f32)} if format.is_quantised else fields)

    def level(self, position: Position, mask: Value | None = None) -> Value:
        layout, (*outer, column) = self.memory.layout, position
        format = layout.format
        if format.codebook is None:
            return self.field("codes", position, mask)
        if layout.panels and mask is None and codebooks.unpacks_words(format):
            return (self.quad([*outer, column // 4 * 4]) >> (column % 4 * 8).narrow() & 0xFF) - format.lift
        place = (column % format.weights).narrow()
        return format.quant_at(
            lambda name: self.field(name, position, mask), place, partial(codebooks.level_at, self.e)
        )

    def word(self, field: str, position: Position) -> Value:
        """The four bytes at which an entry starts."""
        return self.load(self.memory.cells(field, position)[0].address, i32)

    def quad(self, position: Position, first: int = 0, ones: int = BYTES) -> Value:
        """Four consecutive levels of a panel, raised by the format's `lift`, one in each byte of a word.

        The `first` of them are dropped, and only the bytes that are set in `ones` are kept.
        """
        format = self.memory.layout.format
        if format.codebook:
            levels = self.looked_up(position)
        elif format.multiplier:
            # Bytes borrow from each other on the way, but each ends in its range.
            factor = self.field(format.multiplier.field, position) - format.multiplier.zero
            zero = format.zero - format.fields["codes"].lowest
            levels = self.codes(position) * factor + (format.lift - factor * zero) * BYTES
        else:
            return self.codes(position, first, ones)
        return levels >> 8 * first if ones == BYTES else levels >> 8 * first & 0xFF * ones

    def codes(self, position: Position, first: int = 0, ones: int = BYTES) -> Value:
        quad, low = None, 0
        for cell in self.memory.cells("codes", position):
            piece = self.load(cell.address, i32)
            if cell.width < 8 or ones != BYTES:
                piece = ((piece >> (cell.shift + 8 * first).narrow()) & ((1 << cell.width) - 1) * ones) << low
            quad, low = piece if quad is None else quad | piece, low + cell.width
        assert quad is not None
        return quad

    def nibbles(self, position: Position) -> tuple[Value, Index]:
        """A word that has four consecutive codes at one shift in its bytes, and that shift."""
        cell = self.memory.cells("codes", position)[0]
        return self.load(cell.address, i32), cell.shift

    def two_codes(self, position: Position) -> Value:
        """The code at a position and the next but one, in the halves of a word."""
        return self.codes(position, ones=HALVES)

    def signs(self, position: Position) -> Value:
        """Those of eight values: four in the low nibbles of a word's bytes, and then four in the high ones."""
        signs = self.word("signs", position)
        signs = codebooks.with_implied_signs(signs) if self.memory.layout.format.fields["signs"].width == 7 else signs
        return signs >> self.memory.cells("signs", position)[0].shift.narrow() & NIBBLES

    def modifiers(self, position: Position) -> Value:
        """The same for any of the fields that change a codebook's values."""
        if (name := self.memory.layout.format.modifier) == "signs":
            return self.signs(position)
        none = self.e.constant(0, i32)
        return self.field(name, position).equals(0).select(none, NIBBLES) if name else none

    def looked_up(self, position: Position) -> Value:
        e, memory, (*outer, column) = self.e, self.memory, position
        format = memory.layout.format
        if not codebooks.unpacks_words(format):
            levels = ((self.level([*outer, column + n]) + format.lift) << 8 * n for n in range(4))
            return reduce(operator.or_, levels)
        if step := codebooks.even_step(format):
            return self.codes(position) * step
        if (span := format.span("codes")) == 1 and memory.picks_bytes:
            return codebooks.picked_nibbles(e, format, *self.nibbles(position))
        if span == 1:
            return codebooks.of_nibbles(e, format, *self.nibbles(position), memory.permutes)
        entry, modifiers = column // span, self.modifiers(position)
        if not memory.permutes:
            return codebooks.of_run(e, format, self.field("codes", position), column, modifiers)
        both = self.two_codes([*outer, (entry // 4 * 4 + entry % 2) * span])
        return codebooks.of_either_run(e, format, both, entry // 2 % 2, column, modifiers)
