"""The lines of one LLVM function as they grow, and the names of its values."""

from collections.abc import Iterable

from xdsl.dialects.builtin import Float16Type, Float32Type, IntegerType, VectorType
from xdsl.ir import Attribute, SSAValue

from vyrec.dialects import alu, vec
from vyrec.dialects.shortcuts import cached_by_identity, type_of
from vyrec.errors import CompileError


@cached_by_identity
def spell(type: Attribute) -> str:
    match type:
        case VectorType():
            return f"<{alu.lanes_of(type)} x {spell(type.element_type)}>"
        case IntegerType():
            return f"i{type.bitwidth}"
        case Float32Type():
            return "float"
        case Float16Type():
            return "half"
        case vec.Pointer():
            return "ptr"
    raise CompileError(f"the type {type} has no form in LLVM")


@cached_by_identity
def suffix(type: Attribute) -> str:
    """A type, as the name of an overloaded intrinsic ends."""
    return f"v{alu.lanes_of(type)}{alu.element_of(type)}" if alu.lanes_of(type) else str(type)


class Builder:
    def __init__(self, globals: dict[str, str]) -> None:
        self.globals = globals
        self.names: dict[SSAValue, str] = {}
        self.lines: list[str] = []
        self.count = 0

    def held_as(self, type: Attribute) -> Attribute:
        """The type of the LLVM value that stands for one of this type."""
        return type

    def spell(self, type: Attribute) -> str:
        return spell(self.held_as(type))

    def fresh(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def typed(self, *values: SSAValue) -> str:
        return ", ".join([f"{self.spell(type_of(value))} {self.names[value]}" for value in values])

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        self.lines.append(f"  {(name := self.fresh())} = {instruction}")
        return name

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        self.globals[name] = f"declare {result} @{name}({', '.join(type.split(' align')[0] for type, _ in arguments)})"
        instruction = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
        return self.let(instruction) if result != "void" else self.do(instruction) or ""  # type: ignore[func-returns-value]

    def argument(self, value: SSAValue) -> tuple[str, str]:
        return self.spell(value.type), self.names[value]


def module_text(triple: str, functions: Iterable[str], globals: dict[str, str]) -> str:
    return "\n\n".join([f'target triple = "{triple}"', *functions, "\n".join(globals.values())]) + "\n"
