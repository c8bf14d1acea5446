"""The schema of a function's arguments, and that of each parameter in it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vyrec.errors import InputError
from vyrec.text.schemas.limits import checked_schema
from vyrec.text.schemas.parts import ALL_TYPES, NOTES, Schema, declared_types, referrers, resolved, rules_of


def arguments_schema(function: Mapping[str, Any]) -> Schema:
    place = f"The schema of {function['name']}'s parameters"
    schema = checked_schema(function.get("parameters") or {"additionalProperties": False}, place)
    if schema.setdefault("type", "object") != "object":
        raise InputError(f"{place} has the type {schema['type']!r:.60}. Arguments are an object: use 'object'.")
    if schema.get("properties") is not None and not any(part["$ref"] == "#" for part in referrers(schema)):
        required = schema.get("required", [])
        known = isinstance(required, list) and isinstance(schema["properties"], dict)
        is_plain = known and schema.keys() <= NOTES | {"type", "properties", "required"}
        if is_plain and all(isinstance(name, str) and name in schema["properties"] for name in required):
            schema["additionalProperties"] = False  # A function has no use for parameters that it does not name.
    return schema


@dataclass(frozen=True)
class Parameter:
    name: str | None
    """None stands for any name."""
    required: bool
    schema: Schema
    """Complete in itself."""
    texts: list[str] | None
    """Strings that are valid values, or None if all are."""
    taken: tuple[str, ...]
    """The names that None does not stand for."""

    @property
    def only_text(self) -> bool:
        return self.schema.get("type") == "string"


def parameters_of(function: str, root: Schema) -> Iterator[Parameter]:
    """For formats that write each argument apart. No compiler sees the top of `root`, so its form is checked here."""
    schema, place = resolved(root, root), f"The schema of {function}'s parameters"
    required, named = schema.get("required", []), schema.get("properties", {})
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        raise InputError(f"{place} has {required!r:.60} as required. Give a list of names.")
    if not isinstance(named, dict):
        raise InputError(f"{place} has {named!r:.60} as properties. Give an object with a schema for each name.")
    rest = schema.get("additionalProperties", True)
    values = named | {name: rest for name in required if name not in named}
    taken, needed = tuple(values), set(required)
    if "additionalProperties" in schema or not named:
        values[None] = rest
    for name, value in values.items():
        if not isinstance(value, dict | bool) or (value is False and name in needed):
            keyword = "additionalProperties" if name not in named else f"the property {name!r:.60}"
            raise InputError(f"{place} has {value!r:.60} for {keyword}, which no call can follow. Give a schema.")
        if value is not False:
            yield Parameter(name, name in needed, standalone(value, root), texts_of(value, root), taken)


def parameter_types(root: Any, name: str) -> set[str] | None:
    """The types that a function's schema, which may be invalid, gives a parameter. None if it does not say."""
    match resolved(root, root):
        case {"properties": dict(properties)}:
            return types_of(properties.get(name), root)
    return None


def types_of(schema: Any, root: Schema, depth: int = 2) -> set[str] | None:
    match resolved(schema, root):
        case {"type": str(kind)}:
            return {kind}
        case {"type": list(kinds)}:
            return set(map(str, kinds))
        case {"anyOf": list(options)} | {"oneOf": list(options)} if depth:
            found = [types_of(option, root, depth - 1) for option in options]
            return None if None in found else {kind for kinds in found for kind in kinds or ()}
    return None


def standalone(part: Any, root: Schema) -> Schema:
    if not any(referrers(part)):
        return {} if part is True else dict(part)
    moved: Schema = json.loads(json.dumps({"allOf": [part], "$defs": {"root": root}}))
    moved["$defs"]["root"].pop("$id", None)
    for referrer in referrers(moved):
        if referrer["$ref"][1:2] in ("", "/"):
            referrer["$ref"] = "#/$defs/root" + referrer["$ref"][1:]
    return moved


def texts_of(schema: Any, root: Schema, depth: int = 2) -> list[str] | None:
    schema = resolved(schema, root)
    if not isinstance(schema, dict):
        return None if schema is True else []
    if "string" not in declared_types(schema, ALL_TYPES):
        return []
    match [rule for rule in rules_of(schema).items() if rule[0] != "type"]:
        case []:
            return None
        case [("const", str(text))]:
            return [text]
        case [("enum", list(values))]:
            return [value for value in values if isinstance(value, str)]
        case [("anyOf", list(options))] if depth:
            found = [texts_of(option, root, depth - 1) for option in options]
            return None if None in found else [text for texts in found for text in texts or ()]
    return []
