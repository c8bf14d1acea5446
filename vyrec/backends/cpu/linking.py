"""Joins ELF objects of one function each into one object, as `ld -r` would. llvmlite has no linker of objects."""

from collections.abc import Collection, Mapping
from struct import Struct
from typing import NamedTuple

from vyrec.errors import CompileError

HEADER, SECTION, SYMBOL, RELOCATION = map(Struct, ("<40sQ10sHHH", "<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA = 1, 2, 3, 4
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_INFO_LINK = 1, 2, 4, 64
STT_FUNC, STT_SECTION, GLOBAL = 2, 3, 1 << 4
UNDEFINED, TEXT, RODATA, RELRO, SYMTAB, STRTAB = range(6)
"""Numbers of the result's sections. Those of `CONTENTS` also number their symbols."""
CONTENTS = {
    TEXT: (".text", SHF_ALLOC | SHF_EXECINSTR),
    RODATA: (".rodata", SHF_ALLOC),
    RELRO: (".data.rel.ro", SHF_ALLOC | SHF_WRITE),  # Tables of addresses. Generated code has no variables.
}


class Section(NamedTuple):
    type: int
    flags: int
    data: bytes
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_bytes: int = 0


class Symbol(NamedTuple):
    name: bytes
    info: int
    section: int = UNDEFINED
    value: int = 0
    size: int = 0


class Relocation(NamedTuple):
    offset: int
    type: int
    target: int | bytes
    """A section of the result, or the name of a function."""
    addend: int


def sections_of(code: bytes) -> list[Section]:
    _, start, _, size, count, _ = HEADER.unpack_from(code)
    headers = SECTION.iter_unpack(code[start : start + size * count])
    return [Section(type, flags, code[at : at + size], *rest) for _, type, flags, _, at, size, *rest in headers]


def symbols_of(sections: list[Section]) -> list[Symbol]:
    (table,) = (section for section in sections if section.type == SHT_SYMTAB)
    names, entries = sections[table.link].data, SYMBOL.iter_unpack(table.data)
    return [Symbol(names[name : names.index(0, name)], info, *place) for name, info, _, *place in entries]


def append(data: bytearray, piece: bytes, alignment: int = 1) -> int:
    """Gives where the piece starts."""
    data += bytes(-len(data) % max(alignment, 1)) + piece
    return len(data) - len(piece)


class Linker:
    def __init__(self) -> None:
        self.data = {number: bytearray() for number in CONTENTS}
        self.relocations = {number: list[Relocation]() for number in CONTENTS}
        self.alignments = dict.fromkeys(CONTENTS, 1)
        self.local_symbols = list[Symbol]()
        self.constants = dict[Section, tuple[int, int]]()

    def place(self, section: Section, is_relocated: bool) -> tuple[int, int]:
        """Its section and offset in the result. Functions share equal constants, such as a format's codebook."""
        number = TEXT if section.flags & SHF_EXECINSTR else RELRO if section.flags & SHF_WRITE else RODATA
        if not is_relocated and section in self.constants:
            return self.constants[section]
        self.alignments[number] = max(self.alignments[number], section.alignment)
        place = number, append(self.data[number], section.data, section.alignment)
        return place if is_relocated else self.constants.setdefault(section, place)

    def add(self, code: bytes) -> Symbol:
        """Gives the object's one global function, at its place in the result."""
        sections = sections_of(code)
        tables = {section.info: section.data for section in sections if section.type == SHT_RELA}
        places = {
            n: self.place(section, n in tables) for n, section in enumerate(sections) if section.flags & SHF_ALLOC
        }
        symbols, defined = symbols_of(sections), []
        for index, symbol in enumerate(symbols):
            if symbol.section in places:
                number, start = places[symbol.section]
                symbols[index] = symbol = symbol._replace(section=number, value=start + symbol.value)
                defined.append(symbol)
        for index, table in tables.items():
            number, start = places[index]
            for offset, type, target, addend in RELOCATION.iter_unpack(table):
                name, _, section, value, _ = symbols[target]
                self.relocations[number].append(Relocation(start + offset, type, section or name, value + addend))
        self.local_symbols += [s for s in defined if s.info < GLOBAL and s.info != STT_SECTION and s.name[:2] != b".L"]
        (function,) = (symbol for symbol in defined if symbol.info & GLOBAL)
        return function

    def sections(self, functions: list[Symbol]) -> dict[str, Section]:
        """In the order of their numbers, without the null section."""
        targets = dict.fromkeys(each.target for table in self.relocations.values() for each in table)
        known = {function.name for function in functions}
        imported = [Symbol(name, GLOBAL) for name in targets if isinstance(name, bytes) and name not in known]
        first = [Symbol(b"", 0), *(Symbol(b"", STT_SECTION, number) for number in CONTENTS), *self.local_symbols]
        symbols = first + sorted(functions + imported, key=lambda symbol: symbol.info & GLOBAL)
        numbers: dict[int | bytes, int] = {symbol.name: number for number, symbol in enumerate(symbols)}
        numbers |= {number: number for number in CONTENTS}
        names = bytearray(1)
        table = b"".join(
            SYMBOL.pack(append(names, name + b"\0") if name else 0, info, 0, *place) for name, info, *place in symbols
        )

        def contents(number: int, flags: int) -> Section:
            return Section(SHT_PROGBITS, flags, bytes(self.data[number]), alignment=self.alignments[number])

        def relocations(number: int) -> Section:
            entries = (RELOCATION.pack(at, type, numbers[to], plus) for at, type, to, plus in self.relocations[number])
            return Section(SHT_RELA, SHF_INFO_LINK, b"".join(entries), SYMTAB, number, 8, RELOCATION.size)

        local_count = sum(not symbol.info & GLOBAL for symbol in symbols)
        return {
            **{name: contents(number, flags) for number, (name, flags) in CONTENTS.items()},
            ".symtab": Section(SHT_SYMTAB, 0, table, STRTAB, local_count, 8, SYMBOL.size),
            ".strtab": Section(SHT_STRTAB, 0, bytes(names)),
            **{f".rela{name}": relocations(number) for number, (name, _) in CONTENTS.items()},
            ".note.GNU-stack": Section(SHT_PROGBITS, 0, b""),  # Without it, a program gets an executable stack.
        }


def object_file(sections: Mapping[str, Section], like: bytes) -> bytes:
    """For the architecture of the object `like`."""
    names, file, headers = bytearray(1), bytearray(HEADER.size), [bytes(SECTION.size)]
    starts = [append(names, f"{name}\0".encode()) for name in (*sections, ".shstrtab")]
    for name, section in zip(starts, (*sections.values(), Section(SHT_STRTAB, 0, bytes(names))), strict=True):
        type, flags, data, *rest = section
        headers.append(SECTION.pack(name, type, flags, 0, append(file, data, section.alignment), len(data), *rest))
    identity, _, sizes, *_ = HEADER.unpack_from(like)
    start = append(file, b"".join(headers), 8)
    HEADER.pack_into(file, 0, identity, start, sizes, SECTION.size, len(headers), len(headers) - 1)
    return bytes(file)


def link(objects: Mapping[str, bytes], exported: Collection[str]) -> bytes:
    """Each object's function takes the name of its key, by which the others call it. Equal objects are stored once."""
    if not objects:
        raise CompileError("the module has no function to compile")
    linker = Linker()
    placed = {code: linker.add(code) for code in dict.fromkeys(objects.values())}
    functions = [
        placed[code]._replace(name=name.encode(), info=STT_FUNC | GLOBAL * (name in exported))
        for name, code in objects.items()
    ]
    return object_file(linker.sections(functions), like=next(iter(placed)))
