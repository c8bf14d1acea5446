"""The constructor and the text form that all of vyrec's ops share.

    %y = nn.rms_norm %x gain %g {eps = 1.0e-05} : !nn.tensor<[tokens, 64], f32>

An op's definition decides its syntax: a symbol, required operands, operand lists in brackets, optional operands
after their names, the attributes that differ from their defaults, result types, and a body.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Block, Data, Dialect, Operation, Region, SSAValue, TypeAttribute
from xdsl.irdl import BaseAttr, IRDLOperation, OptionalDef, VariadicDef, irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects.locations import inherit
from vyrec.dialects.shortcuts import MOST_REMEMBERED, SEGMENTS, OpClass, Result, build, is_op_field, segment_sizes

PLAIN = frozenset({int, bool, str, float, tuple, list})
MOST_SHARED_ITEMS = 64
"""Enough for a shuffle's picks. A dispatch table is not worth keeping."""


def print_literal(printer: Printer, value: Any) -> None:
    match value:
        case Setting() | StringAttr():
            print_literal(printer, value.data)
        case Attribute():
            printer.print_attribute(value)
        case bool():
            printer.print_string("true" if value else "false")
        case str():
            printer.print_string_literal(value)
        case tuple():
            with printer.in_square_brackets():
                printer.print_list(value, lambda item: print_literal(printer, item))
        case float() if math.isfinite(value) and "." not in repr(value):
            printer.print_string(repr(value).replace("e", ".0e"))  # The lexer needs a point in 1e-06.
        case _:
            printer.print_string(repr(value))


def parse_literal(parser: AttrParser) -> Any:
    if (
        items := parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_literal(parser))
    ) is not None:
        return tuple(items)
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if parser.parse_optional_keyword("inf"):
        return sign * math.inf
    if parser.parse_optional_keyword("nan"):
        return math.nan
    if (number := parser.parse_optional_number(allow_boolean=False)) is not None:
        return sign * number
    if (flag := parser.parse_optional_boolean()) is not None:
        return flag
    text = parser.parse_optional_str_literal()
    return parser.parse_attribute() if text is None else text


def parse_operand(parser: Parser) -> SSAValue:
    """Our syntax does not repeat an operand's type, so the value must be defined already."""
    operand = parser.parse_unresolved_operand()
    if not (defined := parser.ssa_values.get(operand.operand_name)):
        parser.raise_error("SSA value used before assignment", operand.span)
    # An index past the last result is for `resolve_operand` to report.
    return parser.resolve_operand(operand, defined[min(operand.index, len(defined) - 1)].type)


class Setting(Data[Any]):
    """A compile-time attribute of an op: a plain Python value, read as `op.name.data`."""

    accepts: ClassVar[tuple[type, ...]]

    def verify(self) -> None:
        if type(self.data) not in self.accepts:
            raise VerifyException(f"expected {self.accepts[0].__name__}, got {self.data!r}")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_literal(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_literal(printer, self.data)


@irdl_attr_definition
class Int(Setting):
    """An `int` of at most 64 bits."""

    name = "setting.int"
    accepts = (int,)

    def verify(self) -> None:
        super().verify()
        if self.data.bit_length() > 63:
            raise VerifyException("expected an integer of at most 64 bits")


@irdl_attr_definition
class Real(Setting):
    """A `float` or an `int`."""

    name = "setting.real"
    accepts = (float, int)


@irdl_attr_definition
class Flag(Setting):
    """A `bool`."""

    name = "setting.flag"
    accepts = (bool,)


@irdl_attr_definition
class Items(Setting):
    """A `tuple`."""

    name = "setting.items"
    accepts = (tuple,)


@lru_cache(MOST_REMEMBERED, typed=True)
def shared_setting(kind: type[Data[Any]], value: int | str | tuple[int, ...]) -> Attribute:
    """Equal settings are one object, so that verifying one op vouches for the others."""
    return kind.new(value)


def plain_kind(constraint: object) -> type[Data[Any]] | None:
    """The attribute that wraps a plain value for a property with this constraint."""
    if isinstance(constraint, BaseAttr) and issubclass(constraint.attr, Data):
        return None if issubclass(constraint.attr, TypeAttribute) else constraint.attr
    return None


class Form:
    """What building an op needs of its definition."""

    def __init__(self, kind: type[IRDLOperation]) -> None:
        self.definition = definition = kind.get_irdl_definition()
        self.operands = [name for name, _ in definition.operands]
        settings = definition.properties.items()
        self.defaults = {name: known.default_value for name, known in settings if known.default_value is not None}
        self.kinds = {name: plain_kind(known.constr) for name, known in settings}
        self.has_segments = SEGMENTS in definition.properties
        has_own_setup = kind.__post_init__ is not IRDLOperation.__post_init__
        self.is_plain = not (definition.regions or definition.attributes or has_own_setup)

    def as_property(self, name: str, value: Any) -> Attribute:
        if type(value) not in PLAIN and isinstance(value, Attribute):
            return value
        if name not in self.kinds:
            known = [*self.operands, *(key for key in self.kinds if key != SEGMENTS)]
            raise VerifyException(f"{self.definition.name} has no '{name}'. It takes {', '.join(known)}")
        if (kind := self.kinds[name]) is None:
            raise VerifyException(f"{name} must be an attribute, got {value!r}")
        if kind is StringAttr and not isinstance(value, str):
            raise VerifyException(f"{name} must be a string, got {value!r}")
        value = tuple(value) if isinstance(value, list) else value
        is_few_integers = type(value) is tuple and len(value) <= MOST_SHARED_ITEMS and set(map(type, value)) <= {int}
        return shared_setting(kind, value) if is_few_integers or type(value) in (int, bool, str) else kind.new(value)


form_of = cache(Form)


class Op(IRDLOperation, metaclass=OpClass):
    """Base of vyrec's ops."""

    __hash__ = object.__hash__

    def __init_subclass__(cls, **options: Any) -> None:
        """Put inherited operands, results and settings before an op's own. xDSL would put them last."""
        super().__init_subclass__(**options)
        members = [member for base in reversed(cls.__mro__) for member in vars(base).items()]
        for name, field in {name: field for name, field in members if is_op_field(field)}.items():
            if name in vars(cls):
                delattr(cls, name)
            setattr(cls, name, field)

    @classmethod
    def of(cls, result: Attribute | Sequence[Attribute] | None, /, *operands: Any, **named: Any) -> Self:
        """Build the op from its result types, then operands in order, then operands, attributes and `body` by name.

        Attributes are plain Python values, as in `nn.AddOp.of(type, h, y, scale=0.5)`. The op is not inserted anywhere.
        """
        form, sizes, properties, regions = form_of(cls), [], {}, []
        flat: list[SSAValue] = []
        for name in form.operands[len(operands) :]:
            operands += (named.pop(name, None),)
        for group in operands:
            before = len(flat)
            if type(group) is Result:
                flat.append(group)
            elif group is not None:
                flat += (group,) if type(group) is not list and isinstance(group, SSAValue) else group
            sizes.append(len(flat) - before)
        for name, _ in form.definition.regions:
            regions.append(Region(named.pop(name, None) or Block()))
        for name, value in named.items():
            if value is not None:
                properties[name] = form.as_property(name, value)
        for name, default in form.defaults.items():
            properties.setdefault(name, default)
        if form.has_segments:
            properties[SEGMENTS] = segment_sizes(tuple(sizes))
        results = () if result is None else (result,) if isinstance(result, Attribute) else result
        if form.is_plain:
            return build(cls, flat, results, properties)
        return cls.create(operands=flat, result_types=results, properties=properties, regions=regions)

    def named_operands(self) -> dict[str, Any]:
        """Its operands by name. An optional one that is absent is None."""
        return {name: getattr(self, name) for name, _ in self.get_irdl_definition().operands}

    def settings(self) -> dict[str, Attribute]:
        """Its attributes by name, which MLIR calls properties."""
        return {name: value for name, value in self.properties.items() if name != SEGMENTS}

    def but(self, result: Attribute | None = None, /, **changes: Any) -> Self:
        """A new op like this one, without its body, but with another result type, operands or attributes.

        It keeps the location and the layer.
        """
        return inherit(self.of(result or self.result_types, **self.named_operands() | self.settings() | changes), self)

    def require(self, condition: object, message: str) -> None:
        """For `verify_`: fail with `message` unless `condition` holds."""
        if not condition:
            raise VerifyException(f"{self.name}: {message}")

    @classmethod
    def symbol_property(cls) -> str | None:
        return next((name for name in ("sym_name", "callee") if name in cls.get_irdl_definition().properties), None)

    def print(self, printer: Printer) -> None:
        definition, settings = self.get_irdl_definition(), self.settings()
        if (symbol := self.symbol_property()) is not None:
            printer.print_string(" ")
            printer.print_symbol_name(getattr(self, symbol).data)
            del settings[symbol]
        separator = " "
        for name, operand in definition.operands:
            value = getattr(self, name)
            if isinstance(operand, OptionalDef):
                if value is not None:
                    printer.print_string(f" {name} ")
                    printer.print_ssa_value(value)
            elif isinstance(operand, VariadicDef):
                with printer.in_square_brackets():
                    printer.print_list(value, printer.print_ssa_value)
            else:
                printer.print_string(separator)
                printer.print_ssa_value(value)
            separator = ", "
        shown = [
            name
            for name, known in definition.properties.items()
            if settings.get(name) not in (None, known.default_value)
        ]
        for position, name in enumerate(shown):
            printer.print_string(f"{', ' if position else ' {'}{name} = ")
            print_literal(printer, settings[name])
        printer.print_string("}" if shown else "")
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            printer.print_string(" (")
            printer.print_list(region.block.args, printer.print_block_argument)
            printer.print_string(") ")
            printer.print_region(region, print_entry_block_args=False, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition, named = cls.get_irdl_definition(), dict[str, Any]()
        if (symbol := cls.symbol_property()) is not None:
            named[symbol] = parser.parse_symbol_name()
        for position, (name, operand) in enumerate(definition.operands):
            if isinstance(operand, OptionalDef):
                named[name] = parse_operand(parser) if parser.parse_optional_keyword(name) else None
            elif isinstance(operand, VariadicDef):
                named[name] = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_operand(parser))
            else:
                if position:
                    parser.parse_punctuation(",")
                named[name] = parse_operand(parser)

        def parse_setting() -> None:
            start, name = parser.pos, parser.parse_identifier()
            if name not in definition.properties or name == SEGMENTS:
                parser.raise_error(f"{cls.name} has no setting '{name}'", start)
            parser.parse_punctuation("=")
            try:
                named[name] = form_of(cls).as_property(name, parse_literal(parser))
            except VerifyException as error:
                parser.raise_error(f"{cls.name} setting '{name}': {error}", start)

        parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_setting)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        results: list[Attribute] = []
        if definition.results and parser.parse_optional_punctuation(":"):
            results = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        for name, _ in definition.regions:
            arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
            region = parser.parse_region(arguments)
            named[name] = region.detach_block(0) if region.blocks else None
        op = cls.of(results, **named)
        op.attributes.update(attributes.data if attributes else {})
        return op


def ops_in(namespace: Mapping[str, Any]) -> list[type[Operation]]:
    """The ops that a dialect's module defines or imports, without their nameless bases."""
    return [op for op in namespace.values() if isinstance(op, type) and issubclass(op, Op) and "name" in vars(op)]


Settings = Dialect("setting", [], [Int, Real, Flag, Items])
