"""Refuses a schema that is too large or too deep for llguidance, or that refers outside itself."""

import json
from typing import Any

from vyrec.errors import InputError
from vyrec.text.schemas.parts import NOTES, Schema, children, referrers

MAX_DEPTH = 64
MAX_REF_DEPTH = 1024
"""llguidance follows references by recursion, and overflows the stack at about five times this."""
MAX_JOINED_PATTERNS = 12
"""The time to intersect patterns doubles with each, and llguidance does not bound it."""
MAX_PARTS = 2000
MAX_BYTES = 256 * 1024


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
        level = [item for value in level for item in children(value) if isinstance(item, dict | list)]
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


def place_of(function: str | None) -> str:
    """None stands for the answer itself."""
    return "The schema" if function is None else f"The schema of {function}"
