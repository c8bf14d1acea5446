"""Finds the parts of a JSON schema, and records the keywords that are taken out of them."""

from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any

from vyrec.errors import InputError
from vyrec.text.schemas import Schema, pointed_at

JOINS = ("allOf", "anyOf", "oneOf")
NESTED = ("items", "additionalItems", "prefixItems", "additionalProperties", *JOINS)
NAMED = ("properties", "patternProperties")


class Skips:
    """A keyword that cannot be enforced is refused if the schema is `strict`, and otherwise left out."""

    def __init__(self, place: str, strict: bool) -> None:
        self.place, self.strict = place, strict
        self.notes: list[str] = []

    def skip(self, part: Schema, keyword: str, fault: str, cure: str = "Leave it out") -> None:
        if self.strict:
            raise InputError(f"{self.place} cannot be enforced: {fault}. {cure}, or turn strict off.")
        part.pop(keyword, None)
        if keyword == "patternProperties":
            part.pop("additionalProperties", None)  # It would now apply to the names that the patterns matched.
        if (note := f"{self.place} is enforced without {keyword}: {fault}.") not in self.notes:
            self.notes.append(note)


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


def anchors_of(value: Any) -> dict[str, Schema]:
    """The parts that have a name, by the `$ref` that means each."""
    found = {f"#{value['$anchor']}": value} if isinstance(value, dict) and "$anchor" in value else {}
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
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
