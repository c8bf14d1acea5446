"""Finds the parts of a JSON schema, which may be invalid, and reads their keywords."""

from collections.abc import Hashable, Iterable, Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

JOINS = ("allOf", "anyOf", "oneOf")
NESTED = ("items", "additionalItems", "prefixItems", "additionalProperties", *JOINS)
NAMED = ("properties", "patternProperties")
NOTES = {"title", "description", "default", "examples", "deprecated", "$comment", "$schema", "$defs", "definitions"}
DATA_KEYWORDS = ("const", "enum", "default", "examples")
NAMING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
TEXT_KEYWORDS = {"minLength", "maxLength", "pattern", "format"}
TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
ALL_TYPES = frozenset([*TYPES.values(), "null"])


def parts_of(root: Schema) -> Iterator[Schema]:
    """`root` and the schemas in it that can apply to a value. A part may be changed before the next is asked for."""
    waiting: list[Any] = [root]
    seen, anchors = {}, anchors_of(root)
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict) and id(part) not in seen:
            seen[id(part)] = part
            yield part
            waiting += (part.get(keyword) for keyword in NESTED)
            waiting += (list(named.values()) for keyword in NAMED if isinstance(named := part.get(keyword), dict))
            if isinstance(reference := part.get("$ref"), str):
                waiting.append(anchors.get(reference) or pointed_at(reference, root))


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


def anchors_of(value: Any) -> dict[str, Schema]:
    """The parts that have a name, by the `$ref` that means each."""
    found = {f"#{value['$anchor']}": value} if isinstance(value, dict) and "$anchor" in value else {}
    for item in children(value):
        found |= anchors_of(item)
    return found


def defined(part: Any, root: Schema) -> Schema:
    """A reference to `part`, which becomes one of the definitions of `root`."""
    if not isinstance(definitions := root.get("$defs"), dict):
        definitions = root["$defs"] = {}
    name = f"part{len(definitions)}"
    while name in definitions:
        name += "_"
    definitions[name] = part
    return {"$ref": f"#/$defs/{name}"}


def add_layer(part: Schema, layer: Schema) -> None:
    """A value must then follow `layer` too."""
    if not part.keys() & layer.keys():
        part |= layer
    elif isinstance(layers := part.setdefault("allOf", []), list):
        layers.append(layer)


def entries(part: Schema, keyword: str, kind: type) -> Any:
    """Empty if the keyword is missing, or so malformed that llguidance will refuse it."""
    return value if isinstance(value := part.get(keyword), kind) else kind()


def children(value: Any) -> Iterable[Any]:
    """The values directly in a JSON value."""
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def rules_of(part: Schema) -> Schema:
    return {key: value for key, value in part.items() if key not in NOTES}


def declared_types(part: Schema, default: Iterable[str] = ()) -> set[str]:
    declared = part.get("type", list(default))
    return set(map(str, declared if isinstance(declared, list) else [declared]))


def type_of(value: Any) -> str:
    return TYPES.get(type(value), "null")


def listed_in(part: Any) -> list[Any]:
    """The values of its `const` or `enum`."""
    return [] if not isinstance(part, dict) else [part["const"]] if "const" in part else entries(part, "enum", list)


def comparable(value: Any) -> Hashable:
    """Equal where JSON Schema finds two values equal: 1 is 1.0, but not true."""
    match value:
        case bool():
            return bool, value
        case float():
            return Decimal(repr(value))
        case list():
            return tuple(map(comparable, value))
        case dict():
            return frozenset((key, comparable(item)) for key, item in value.items())
    return value
