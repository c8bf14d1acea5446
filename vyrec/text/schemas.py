"""JSON schemas from a request: their limits, and the parts of a function's parameters."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from vyrec.errors import InputError

Schema = dict[str, Any]

MAX_DEPTH = 64
MAX_REF_DEPTH = 1024
"""llguidance follows references by recursion, and overflows the stack at about five times this."""
MAX_JOINED_PATTERNS = 12
"""The time to intersect patterns doubles with each, and llguidance does not bound it."""
MAX_PARTS = 2000
MAX_BYTES = 256 * 1024
NOTES = {"title", "description", "default", "examples", "deprecated", "$comment", "$schema", "$defs", "definitions"}
DATA_KEYWORDS = ("const", "enum", "default", "examples")
NAMING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")


def checked_schema(schema: Any, place: str) -> Schema:
    """A copy of `schema`. Whether it means anything is for the grammar's compiler to say."""
    if not isinstance(schema, dict):
        raise InputError(f'{place} is {schema!r:.60}. Give a JSON schema, such as {{"type": "object"}}.')
    try:
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{place} is too deep, or is not JSON: {error}. Give a JSON schema.") from error
    if len(text) > MAX_BYTES:
        raise InputError(f"{place} is too large: {len(text):,} bytes, with a limit of {MAX_BYTES:,}. Shorten it.")
    plain: Schema = json.loads(text)
    check_shape(plain, place)
    for part in referrers(plain):
        if not part["$ref"].startswith("#"):
            raise InputError(f"{place} has the $ref {part['$ref']!r:.80}, which is outside it. Copy that into $defs.")
    return plain


def check_shape(schema: Schema, place: str) -> None:
    level: list[Any] = [schema]
    parts: list[Schema] = []
    depths = {}
    for depth in range(1, MAX_DEPTH + 1):
        for part in (value for value in level if isinstance(value, dict)):
            parts.append(part)
            if isinstance(part.get("$ref"), str):
                depths[part["$ref"]] = depth
            if depth > 1 and isinstance(part.get("$id"), str) and any(referrers(part)):
                raise InputError(f"{place} has a $ref under an inner $id, which is unsupported. Remove the $id.")
        groups = (value.values() if isinstance(value, dict) else value for value in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    if level:
        raise InputError(f"{place} is too deep: it nests more than {MAX_DEPTH} levels. Move parts of it to $defs.")
    if sum(depths.values()) > MAX_REF_DEPTH:  # No path is longer than one through every reference.
        raise InputError(
            f"{place} is too deep: its {len(depths):,} $refs may nest over {MAX_REF_DEPTH:,} levels. Use fewer."
        )
    if len(parts) > MAX_PARTS:
        raise InputError(f"{place} is too large: {len(parts):,} objects, with a limit of {MAX_PARTS:,}. Shorten it.")
    patterns = {part["pattern"] for part in parts if isinstance(part.get("pattern"), str)}
    if min(len(patterns), 1 + sum(map(joins_in, parts))) > MAX_JOINED_PATTERNS:
        raise InputError(f"{place} may put over {MAX_JOINED_PATTERNS} patterns on one string. Use fewer, or no allOf.")


def joins_in(part: Schema) -> int:
    """How many times `part` lays one schema over another."""
    layers = len(part["allOf"]) if isinstance(part.get("allOf"), list) else 0
    layers += len(part.keys() & {"$ref", "anyOf", "oneOf"})
    layers += bool(part.keys() - NOTES - {"allOf", "$ref", "anyOf", "oneOf", "type"})
    return max(layers - 1, 0)


def referrers(schema: Any) -> Iterator[Schema]:
    """The parts of `schema` that have a `$ref`."""
    if isinstance(schema, list):
        for item in schema:
            yield from referrers(item)
    elif isinstance(schema, dict):
        if isinstance(schema.get("$ref"), str):
            yield schema
        for key, value in schema.items():
            if key not in DATA_KEYWORDS:
                yield from referrers([*value.values()] if key in NAMING_KEYWORDS and isinstance(value, dict) else value)


def place_of(function: str | None) -> str:
    """None stands for the answer itself."""
    return "The schema" if function is None else f"The schema of {function}"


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


def pointed_at(reference: str, root: Schema) -> Any:
    """None if `reference` is no JSON pointer to a part of `root`."""
    start, *steps = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        if isinstance(target, list) and step.isdecimal() and len(step) < 9 and int(step) < len(target):
            target = target[int(step)]
        else:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


def resolved(schema: Any, root: Schema) -> Any:
    """What `schema` points at, if it is only a `$ref`."""
    if not isinstance(schema, dict) or not str(schema.get("$ref")).startswith("#/"):
        return schema
    target = pointed_at(schema["$ref"], root)
    if not isinstance(target, dict):
        return schema
    own = {key: value for key, value in schema.items() if key not in NOTES | {"$ref"}}
    return target if own.items() <= target.items() else schema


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
    rules = {key: value for key, value in schema.items() if key not in NOTES}
    types = rules.pop("type", "string")
    if "string" not in (types if isinstance(types, list) else [types]):
        return []
    match list(rules.items()):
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
