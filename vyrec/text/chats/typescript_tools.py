"""Tools as TypeScript declarations, the form in which Kimi K2.5 and later were taught them."""

from collections.abc import Mapping
from typing import Any

from vyrec.text.tools import Tools, to_json

INDENT = "  "
NUMBER_LIMITS = ("maximum", "minimum")
LIMITS = {
    "string": ("maxLength", "minLength", "pattern"),
    "number": NUMBER_LIMITS,
    "integer": NUMBER_LIMITS,
    "array": ("maxItems", "minItems"),
}
UNION_NAMES = {"integer": "number", "object": "{}", "array": "Array<any>"}


def typescript_tools(tools: Tools) -> str | None:
    """None if a schema has no such form. The template then lists the tools as JSON, as it does for Kimi's own code."""
    try:
        functions = "\n".join(Declaration(tool["function"]).text() for tool in tools)
    except (LookupError, TypeError, AttributeError):
        return None
    return f"# Tools\n\n## functions\nnamespace functions {{\n{functions}\n}}\n"


class Declaration:
    def __init__(self, function: Mapping[str, Any]) -> None:
        self._function, self._root = function, function.get("parameters") or {}
        self._definitions = self._root.get("$defs") or {}
        self._is_recursive = False

    def text(self) -> str:
        parameters, parts = self._object(self._root, ""), []
        if self._is_recursive:
            fields = ",\n".join(self._field(self._root, name, INDENT) for name in sorted(self._root["properties"]))
            parameters, parts = "parameters", [f"interface parameters {{\n{fields}\n}}"]
        for name, schema in sorted(self._definitions.items()):
            parts.append(f"{comment(schema.get('description'), '')}interface {name} {self._type(schema, '')}")
        head = comment(self._function.get("description"), "")
        return "\n".join([*parts, f"{head}type {self._function['name']} = (_: {parameters}) => any;"])

    def _type(self, schema: Any, indent: str) -> str:
        match schema:
            case False:
                return "null"
            case {"$ref": "#"}:
                self._is_recursive = True
                return "parameters"
            case {"$ref": reference}:
                return str({f"#/$defs/{name}": name for name in self._definitions}[reference])
            case {"anyOf": options}:
                return " | ".join(self._type(option, indent) for option in options)
            case {"enum": values}:
                return " | ".join(f'"{value}"' if isinstance(value, str) else str(value) for value in values)
            case {"type": list(kinds)}:
                return " | ".join(UNION_NAMES.get(kind, kind) for kind in map(str, kinds))
            case {"type": "object"}:
                return self._object(schema, indent)
            case {"type": "array"}:
                item, inner = schema.get("items") or {}, indent + INDENT
                if notes := notes_of(item, inner):
                    return f"Array<\n{notes}{inner}{self._type(item, inner)}\n{indent}>"
                return f"Array<{self._type(item, indent)}>"
        return "any" if schema in (True, {}) else str(UNION_NAMES.get(schema["type"], schema["type"]))

    def _object(self, schema: Mapping[str, Any], indent: str) -> str:
        required, inner = schema.get("required", ()), indent + INDENT
        names = sorted(schema.get("properties", ()), key=lambda name: (name not in required, name))
        fields = [self._field(schema, name, inner) for name in names]
        if (rest := schema.get("additionalProperties")) is not None:
            fields.append(f"{inner}[k: string]: {'never' if rest is False else self._type(rest, inner)}")
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}" if fields else "{}"

    def _field(self, owner: Mapping[str, Any], name: str, indent: str) -> str:
        schema, mark = owner["properties"][name], "?" * (name not in owner.get("required", ()))
        notes = notes_of(schema, indent)
        if isinstance(schema, dict) and (default := schema.get("default")) is not None:
            shown = repr(default) if isinstance(default, int | float) else to_json(default, sort_keys=True)
            notes += f"{indent}// Default: {shown}\n"
        return f"{notes}{indent}{name}{mark}: {self._type(schema, indent)}"


def notes_of(schema: Any, indent: str) -> str:
    if not isinstance(schema, dict):
        return ""
    keys = () if schema.keys() & {"$ref", "anyOf", "enum"} else LIMITS.get(str(schema.get("type")), ())
    limits = ", ".join(f"{key}: {schema[key]}" for key in keys if key in schema)
    return comment(schema.get("description"), indent) + (f"{indent}// {limits}\n" if limits else "")


def comment(text: str | None, indent: str) -> str:
    return "".join(f"{indent}// {line}\n" if line else "\n" for line in text.split("\n")) if text else ""
