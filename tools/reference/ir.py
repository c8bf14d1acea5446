"""docs/reference.md: the dialects and the passes."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields
from importlib import import_module
from io import StringIO
from typing import Any

from xdsl.ir import Attribute, Dialect, TypeAttribute
from xdsl.irdl import BaseAttr, OptionalDef, VariadicDef
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from reference.markdown import page, table
from reference.source import doc_of, members_of_class
from vyrec.dialects import exec, nn, syntax
from vyrec.dialects.syntax import SEGMENTS, Op, Setting, print_literal
from vyrec.dialects.text import DIALECTS
from vyrec.passes.pipeline import PASSES, PIPELINE, REQUIRED, summary_of

OWN_DIALECTS = [dialect for dialect in DIALECTS if any(issubclass(op, Op) for op in dialect.operations)]
OPENING = """\
# Reference of dialects and passes

`python tools/generate_reference.py` writes this page from the definitions. To change it, edit them and run it again.
The Python classes and functions that plugins use are in the [API](api.md).
"""
SYNTAX_NOTES = """\
In the forms below, `(...)?` is optional. Any op may have `attributes {layer = "layers.3.moe"}` before its types.
The `builtin` and `scf` dialects are xDSL's.
"""
PASS_NOTES = """\
These run in this order, each to produce its level. A required pass lowers the IR; `--disable-pass` takes any other.
A pass that changes results does so by more than the rounding of float32. Options go in braces, as `NAME{option=1}`.
"""


def literal(value: Any) -> str:
    text = StringIO()
    print_literal(Printer(text), value)
    return text.getvalue()


def type_name(kind: type[Attribute]) -> str:
    if issubclass(kind, Setting):
        return kind.name.removeprefix("setting.")
    is_type = issubclass(kind, TypeAttribute)
    return kind.name if "." not in kind.name else f"{'!' if is_type else '#'}{kind.name}"


def allowed_by(definition: Any) -> str:
    constraint = definition.constr
    for wrapper in ("constraint", "constr"):  # Operands and results are ranges of their type.
        constraint = getattr(constraint, wrapper, constraint)
    return type_name(constraint.attr) if isinstance(constraint, BaseAttr) else "type"


def settings_of(op: type[Op]) -> dict[str, Any]:
    properties = op.get_irdl_definition().properties
    return {name: setting for name, setting in properties.items() if name not in (SEGMENTS, op.symbol_property())}


def form_of(op: type[Op]) -> str:
    """In the order of `Op.print`."""
    definition = op.get_irdl_definition()
    results = [f"%{name}{', ...' * isinstance(result, VariadicDef)}" for name, result in definition.results]
    text = f"{', '.join(results)}{' = ' * bool(results)}{op.name}"
    text += f" @{symbol}" if (symbol := op.symbol_property()) else ""
    for position, (name, operand) in enumerate(definition.operands):
        if isinstance(operand, OptionalDef):
            text += f" ({name} %{name})?"
        else:
            text += f"[%{name}, ...]" if isinstance(operand, VariadicDef) else f"{',' * bool(position)} %{name}"
    text += " {attributes}" * bool(settings_of(op))
    text += f" : {', '.join(allowed_by(result) for _, result in definition.results)}" * bool(results)
    return text + "".join(f" (%argument: type, ...) {{ {name} }}" for name, _ in definition.regions)


def wrapped(form: str) -> str:
    """At 116 columns, but never inside an optional part."""
    lines = [""]
    for word in re.findall(r"\([^)]*\)\??|\S+", form):
        lines += ["   "] * (len(lines[-1]) + len(word) > 116)
        lines[-1] += f" {word}"
    return "\n".join(lines).removeprefix(" ")


def members_of(op: type[Op]) -> Iterator[tuple[str, str, str, str]]:
    for name, operand in op.get_irdl_definition().operands:
        kind = "optional operand" if isinstance(operand, OptionalDef) else "operand"
        kind = "list of operands" if kind == "operand" and isinstance(operand, VariadicDef) else kind
        yield f"`{name}`", kind, "any" if (type := allowed_by(operand)) == "type" else f"`{type}`", ""
    for name, setting in settings_of(op).items():
        default = "none" if isinstance(setting, OptionalDef) else "required"
        default = default if setting.default_value is None else f"`{literal(setting.default_value)}`"
        yield f"`{name}`", "attribute", allowed_by(setting), default


def bases_of(op: type[Op]) -> list[type]:
    """Those that explain operands or attributes which several ops share."""
    return [base for base in op.__mro__[1 : op.__mro__.index(Op)] if doc_of(base) and base is not nn.NnOp]


def describe_op(op: type[Op]) -> Iterator[str]:
    yield f"### `{op.name}`"
    yield f"```mlir\n{wrapped(form_of(op))}\n```"
    yield from map(doc_of, (op, *bases_of(op)))
    yield table(["Name", "Kind", "Type", "Default"], members_of(op))
    if traits := sorted(type(trait).__name__ for trait in op.traits.traits):
        yield f"Traits: {', '.join(traits)}."


def default_of(field: Field) -> str:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    return "required" if default is MISSING else f"`{literal(default)}`"


def describe_fields(kind: type) -> str:
    docs = {member.name: member.doc for member in members_of_class(kind)} if fields(kind) else {}
    rows = ((f"`{field.name}`", default_of(field), docs.get(field.name, "")) for field in fields(kind))
    return table(["Field", "Default", "Meaning"], rows)


def describe_dialect(dialect: Dialect) -> Iterator[str]:
    ops = sorted((op for op in dialect.operations if issubclass(op, Op)), key=lambda op: op.name)
    yield f"## The `{dialect.name}` dialect"
    yield doc_of(import_module(f"vyrec.dialects.{dialect.name}"))
    yield ", ".join(f"[`{op.name}`](#{op.name.replace('.', '')})" for op in ops)
    for kind in dialect.attributes:
        yield f"### `{type_name(kind)}`"
        yield doc_of(kind)
        if kind is exec.Schedule:
            yield from (doc_of(exec.Tiling), describe_fields(exec.Tiling))
    for op in ops:
        yield from describe_op(op)


def describe_traits() -> Iterator[str]:
    traits = {type(trait) for dialect in OWN_DIALECTS for op in dialect.operations for trait in op.traits.traits}
    own = sorted((trait.__name__, doc_of(trait)) for trait in traits if trait.__module__.startswith("vyrec."))
    yield from ("## Traits", "These are vyrec's. The others are xDSL's.", table(["Trait", "Meaning"], own))


def describe_passes() -> Iterator[str]:
    levels = {pass_.name: level for level, passes in PIPELINE.items() for pass_ in passes}

    def row(number: int, kind: type[ModulePass]) -> list[object]:
        need = "required" if kind.name in REQUIRED else "optional" if kind.name in levels else "only with `--pass`"
        options = ", ".join(f"`{field.name}` ({default_of(field)})" for field in fields(kind))
        order, changes = (
            number if kind.name in levels else "",
            "yes" if getattr(kind, "changes_results", False) else "no",
        )
        return [order, f"[`{kind.name}`](#{kind.name})", levels.get(kind.name, ""), need, changes, options or "none"]

    yield from ("## Passes", PASS_NOTES)
    heads = ["Order", "Pass", "Level", "Runs", "Changes results", "Options"]
    yield table(heads, (row(number, kind) for number, kind in enumerate(PASSES.values(), 1)))
    for kind in PASSES.values():
        module = doc_of(inspect.getmodule(kind))
        is_about_it = " ".join(module.split()).startswith(summary_of(kind))
        yield from (f"### `{kind.name}`", module if is_about_it else summary_of(kind), describe_fields(kind))


def generate() -> str:
    contents = [f"[`{dialect.name}`](#the-{dialect.name}-dialect)" for dialect in OWN_DIALECTS]
    blocks = [
        OPENING,
        f"[Syntax](#syntax); the dialects {', '.join(contents)}; [traits](#traits); [passes](#passes).",
        "## Syntax",
        doc_of(syntax).partition("\n\n")[2],
        SYNTAX_NOTES,
        *(block for dialect in OWN_DIALECTS for block in describe_dialect(dialect)),
        *describe_traits(),
        *describe_passes(),
    ]
    return page(blocks)
