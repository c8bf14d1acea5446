"""Closes the gaps between what a schema says and what llguidance makes of it, or refuses the schema."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from vyrec.errors import InputError
from vyrec.text.schemas import Schema, joins_in, pointed_at

NESTED = ("items", "additionalItems", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
NAMED = ("properties", "patternProperties")
LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
DATE = f"({YEAR}-(02-([01][0-9]|2[0-8])|(0[13-9]|1[0-2])-[0-9]{{2}})|{LEAP_YEAR}-02-29)"
TIME = "[0-9]{2}:[0-9]{2}:[0-5]"
FORMAT_PATTERNS = {"date": f"^{DATE}", "time": f"^{TIME}", "date-time": f"^{DATE}[Tt]{TIME}"}
"""llguidance's own formats allow the year 0, February 29 in any year, and a 61st second in any minute."""
NEEDS_ESCAPE = re.compile(r"\\(u00[01][0-9a-f]|u007f|x[01][0-9a-f]|x7f)", re.IGNORECASE)


def exact_schema(schema: Schema, place: str, strict: bool) -> Schema:
    """Changes `schema` to one that llguidance follows. Unless it is `strict`, a bound may err on the safe side."""
    from vyrec.text.schema_numbers import check_multiples, check_numbers, fix_open_bounds  # They load llguidance.

    parts = list(parts_of(schema))
    are_joined = any(map(joins_in, parts))
    check_multiples(parts, place, are_joined)
    fix_open_bounds(parts, are_joined)
    for part in parts:
        check_numbers(part, place, strict)
        check_count(part, place)
        part.pop("$schema", None)  # Under an older draft, llguidance skips newer keywords in silence.
        if not isinstance(part.get("items"), list):
            part.pop("additionalItems", None)  # It means nothing here, but llguidance would loosen `items` by it.
        elif "prefixItems" in part:
            raise InputError(f"{place} has both prefixItems and a list as items. Use only prefixItems.")
        else:
            part["prefixItems"], part["items"] = part["items"], part.pop("additionalItems", True)
        if pattern := FORMAT_PATTERNS.get(str(part.get("format"))):
            if "pattern" not in part:
                part["pattern"] = pattern
            elif isinstance(layers := part.setdefault("allOf", []), list):
                layers.append({"pattern": pattern})
    return schema


def check_count(part: Schema, place: str) -> None:
    """A grammar cannot keep the names that it leaves free from repeating."""
    least, required = part.get("minProperties"), part.get("required")
    is_open = part.get("additionalProperties") is not False or part.get("patternProperties")
    if is_open and isinstance(least, int) and least > 1 + (len(required) if isinstance(required, list) else 0):
        raise InputError(
            f"{place} cannot be enforced: minProperties is {least}, but the names are free. List them in required."
        )


def json_options(schema: Mapping[str, Any]) -> dict[str, str]:
    """An object that allows other names would take "\\u0061" for one of them, and so free "a" from its schema."""
    parts = list(parts_of(dict(schema)))
    names_some = any(part.get(keyword) for part in parts for keyword in (*NAMED, "required"))
    allows_others = any(
        part.keys() & {*NAMED, "required"} and part.get("additionalProperties") is not False for part in parts
    )
    fixed = json.dumps([part.get(keyword) for part in parts for keyword in ("const", "enum", "pattern")])
    return (
        {"json_allowed_escapes": 'nrbtf\\"'} if names_some and allows_others and not NEEDS_ESCAPE.search(fixed) else {}
    )


def parts_of(root: Schema) -> Iterator[Schema]:
    """`root` and the schemas in it that can apply to a value."""
    waiting: list[Any] = [root]
    seen, anchors = set(), list(anchors_in(root))
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            waiting += (part.get(keyword) for keyword in NESTED)
            waiting += (list(named.values()) for keyword in NAMED if isinstance(named := part.get(keyword), dict))
            if isinstance(reference := part.get("$ref"), str):
                target = pointed_at(reference, root)
                waiting += [each for name, each in anchors if name == reference] if target is None else [target]


def anchors_in(value: Any) -> Iterator[tuple[str, Schema]]:
    """The parts that have a name, each after the `$ref` that means it."""
    if isinstance(value, dict) and "$anchor" in value:
        yield f"#{value['$anchor']}", value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from anchors_in(item)
