"""Reads definitions from their source, since Python keeps neither a field's docstring nor an annotation's spelling."""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

SHOWN_OPERATORS = ("__call__", "__getitem__", "__setitem__")


class Member(NamedTuple):
    name: str
    signature: str
    doc: str
    """On one line."""
    is_field: bool = False
    """Whether it is a value that a class or a module states, and not a function or a property."""


def doc_of(thing: Any) -> str:
    """Its own docstring. One that it inherits, or that `dataclass` makes up, describes something else."""
    doc = inspect.cleandoc(thing.__doc__ or "")
    return "" if doc.startswith(f"{thing.__name__}(") else doc


@cache
def statements_of(module: Any) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(module)).body


def spelling(node: ast.AST) -> str:
    return ast.unparse(node).replace("'", '"').replace("builtins.", "")


def annotation(node: ast.expr) -> str:
    return spelling(node).replace('"', "")


def parameters_of(function: ast.FunctionDef) -> str:
    text = re.sub(r"^((self|cls)\b|misplaced: None=None, /)(, )?", "", spelling(function.args))
    return re.sub(r': "(\w+)"', r": \1", text).replace("=", " = ")


def signature_of(function: ast.FunctionDef) -> str:
    """As it is used: a property has no parentheses, and a context manager stands in a `with`."""
    decorators, result = set(map(spelling, function.decorator_list)), annotation(function.returns)
    if decorators & {"property", "cached_property"}:
        return f"{function.name}: {result}"
    call = f"{function.name}({parameters_of(function)})"
    if "contextmanager" in decorators:
        return f"with {call} as {result.removeprefix('Iterator[')[:-1]}".removesuffix(" as None")
    return f"{call} -> {result}".removesuffix(" -> None")


def string_in(statement: ast.stmt | None) -> str:
    match statement:
        case ast.Expr(value=ast.Constant(value=str(text))):
            quoted = re.sub(r"(?m)^    (\S.*)", r"`\1`", inspect.cleandoc(text))  # Indented lines are code.
            return " ".join(quoted.split())
    return ""


def members_in(body: Sequence[ast.stmt]) -> Iterator[Member]:
    """Of a module or a class, with the documented attributes that `__init__` sets."""
    for statement, following in zip_longest(body, body[1:]):
        match statement:
            case ast.FunctionDef(name="__init__"):
                yield from (member for member in members_in(statement.body) if member.doc)
            case ast.FunctionDef(name=name) if not name.startswith("_") or name in SHOWN_OPERATORS:
                yield Member(name, signature_of(statement), string_in(statement.body[0]))
            case ast.AnnAssign(target=ast.Attribute(attr=name)) | ast.Assign(targets=[ast.Attribute(attr=name)]):
                yield Member(name, name, string_in(following))
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                yield Member(name, spelling(statement), string_in(following), is_field=True)


def body_of(kind: type) -> list[ast.stmt]:
    definitions = statements_of(inspect.getmodule(kind))
    return next(each.body for each in definitions if isinstance(each, ast.ClassDef) and each.name == kind.__name__)


def members_of_class(kind: type) -> list[Member]:
    """Without those that it inherits."""
    return list(members_in(body_of(kind)))
