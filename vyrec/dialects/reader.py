"""xDSL's parser, made to read back any string, and to give every op and every failure a place in the text."""

import re
from bisect import bisect
from contextlib import suppress
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import MLIRToken, MLIRTokenKind, StringLiteral

from vyrec.dialects.diagnostics import Diagnostic, diagnose
from vyrec.dialects.shortcuts import OpenLexer, OpenParser
from vyrec.dialects.upgrade import OLD_OPS, OP_NAMES, SETTING_NAMES, upgrade

STRING = re.compile(r'"(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')
PLAIN_TYPE = re.compile(r"[if]\d+(?![\w$.])|(?:vector|!\w+\.\w+)<[\w\[\], ]*>")
"""Its text says all: it holds no alias, string, comment or other type in brackets."""


class Lexer(OpenLexer):
    def lex_string(self, start_pos: int) -> MLIRToken:
        """xDSL's pattern takes exponential time to refuse a string."""
        if not STRING.match(self.input.content, start_pos):
            problem = r"This string has no closing quote on its line, or an escape other than \", \\, \n, \t and \1F."
            raise ParseError(Span(start_pos, self.pos, self.input), problem)
        token = super().lex_string(start_pos)
        if token.kind is MLIRTokenKind.BYTES_LIT:  # xDSL prints accents as escapes, and would read those as bytes.
            with suppress(UnicodeDecodeError):
                cast(StringLiteral, token.span).bytes_contents.decode()
                return Token(MLIRTokenKind.STRING_LIT, token.span)
        return token


class LocatingParser(OpenParser):
    """Gives each op the line where it starts."""

    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, Lexer(Input(text, name)))
        self.setting_names, self.types = dict[str, str](), dict[str, TypeAttribute | None]()
        self.file, self.line_starts = StringAttr(name), [0, *(found.end() for found in re.finditer("\n", text))]

    def parse_operation(self) -> Operation:
        start, line = self.pos, bisect(self.line_starts, self.pos)
        try:
            op = super().parse_operation()
        except VerifyException as error:  # From the verifier of a type or of a setting.
            self.raise_error(str(error), start)
        except ParseError as error:
            if re.fullmatch(r"Operation \S+ is not registered", error.msg):  # xDSL points past the name.
                self.raise_error(f"{error.msg}. If a plugin defines it, name that with --plugin.", start)
            raise
        if not isinstance(op.location, FileLineColLoc):  # The text may state another, as `loc(...)`.
            op.location = FileLineColLoc(self.file, IntAttr(line), IntAttr(start - self.line_starts[line - 1] + 1))
        return op

    def parse_optional_type(self) -> TypeAttribute | None:
        """Types are most of a text, and few differ. Equal ones become one object, which also speeds up verifying."""
        if not (spelling := PLAIN_TYPE.match(self.lexer.input.content, self.pos)):
            return super().parse_optional_type()
        if (known := self.types.get(spelling[0])) is None:
            known = self.types[spelling[0]] = super().parse_optional_type()
        else:
            self.skip_to(spelling.end())
        return known

    def op_named(self, name: str) -> type[Operation]:
        self.setting_names = SETTING_NAMES.get(name, {})  # An op's settings come before any op inside it.
        return OLD_OPS.get(name) or super().op_named(OP_NAMES.get(name, name))

    def parse_identifier(self, *, context_msg: str = "") -> str:
        name = super().parse_identifier(context_msg=context_msg)
        return self.setting_names.get(name, name)

    def parse_optional_properties_dict(self) -> dict[str, Attribute]:
        return {
            self.setting_names.get(key, key): each for key, each in super().parse_optional_properties_dict().items()
        }

    def parse_alias(self) -> None:
        start = self.pos
        try:
            super().parse_alias()
        except VerifyException as error:
            self.raise_error(str(error), start)

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        try:
            return super().parse_module(allow_implicit_module)
        except (ParseError, MemoryError):
            raise
        except RecursionError:
            self.raise_error("This is nested too deeply to be read.")
        except Exception as error:  # xDSL lets Python's own errors through, as for a number of 5,000 digits.
            self.raise_error(f"This cannot be read: {error}")


def read_module(context: Context, text: str, name: str) -> ModuleOp:
    """Not yet verified."""
    try:
        upgrade(module := LocatingParser(context, text, name).parse_module())
    except ParseError as error:
        raise Diagnostic(str(error), text.count("\n", 0, error.span.start) + 1) from None
    except VerifyException as error:
        raise diagnose(error, str(error)) from None
    return module
