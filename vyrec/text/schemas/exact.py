"""Closes the gaps between what a schema says and what llguidance makes of it."""

import re
from typing import Any, NamedTuple

from vyrec.errors import InputError
from vyrec.text.schemas.conflicts import skip_conflicts
from vyrec.text.schemas.limits import joins_in
from vyrec.text.schemas.numbers import BOUNDS, check_multiples, check_numbers, fix_open_bounds
from vyrec.text.schemas.objects import check_name_patterns, check_top, fix_counts, fix_names
from vyrec.text.schemas.parts import (
    NAMED,
    NESTED,
    NOTES,
    TEXT_KEYWORDS,
    Schema,
    defined,
    entries,
    parts_of,
    pointed_at,
    referrers,
)
from vyrec.text.schemas.skips import Skips
from vyrec.text.schemas.strings import fix_format, fix_pattern
from vyrec.text.schemas.unions import Unions
from vyrec.text.schemas.unique_items import Place, take_sets

UNSUPPORTED = (
    *("not", "if", "contains", "dependentRequired", "dependentSchemas", "dependencies"),
    *("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"),
)
SUPPORTED = {
    *("$ref", "$anchor", "$id", "type", "const", "enum", "required", "propertyNames", "uniqueItems", "multipleOf"),
    *("minItems", "maxItems", "minProperties", "maxProperties", *NESTED, *NAMED, *TEXT_KEYWORDS, *BOUNDS),
}
DEFINITION = re.compile(r"#/(\$defs|definitions)/[^/]*|#[^/]*")


class ExactSchema(NamedTuple):
    schema: Schema
    """For llguidance."""
    sets: Place | None
    """For the reader of the answer."""
    skipped: list[str]
    """A sentence for each keyword that neither enforces."""


def exact_schema(schema: Schema, place: str, strict: bool, *, apart: bool = False) -> ExactSchema:
    """It changes `schema`. `apart` is for the arguments of calls that write each of them by itself."""
    skips, unions = Skips(place, strict), Unions(schema)
    define_targets(schema)
    for part in parts_of(schema):
        drop_unsupported(part, skips)
        unions.fix(part, skips)
        fix_items(part, place)
        fix_names(part, schema, skips)
        check_name_patterns(part, skips)
        fix_counts(part, skips)
        fix_format(part, skips)
        fix_pattern(part, skips)
    parts = list(parts_of(schema))
    are_joined = any(map(joins_in, parts))
    check_multiples(parts, skips, are_joined)
    fix_open_bounds(parts, are_joined)
    for part in parts:
        check_numbers(part, skips)
    if apart:
        check_top(schema, skips)
    sets = take_sets(schema, skips)
    if not strict:  # Otherwise llguidance will name the cause.
        skip_conflicts(schema, skips)
    return ExactSchema(schema, sets, skips.notes)


def define_targets(root: Schema) -> None:
    """A `$ref` to the middle of a schema, as zod writes for a type that it has met before, would not survive it."""
    moved: dict[str, Schema] = {}
    for part in list(referrers(root)):
        reference = part["$ref"]
        target = None if DEFINITION.fullmatch(reference) else pointed_at(reference, root)
        if target is not None and target is not root.get("$defs"):
            part |= moved.get(reference) or moved.setdefault(reference, defined(target, root))


def drop_unsupported(part: Schema, skips: Skips) -> None:
    for keyword in UNSUPPORTED:
        if keyword in part:
            skips.skip(part, keyword, f"the keyword {keyword} is unsupported")
    # The rest restrict nothing. But `$schema` makes llguidance skip newer keywords in silence, and others, such as
    # `discriminator`, keep it from following a recursive `$ref`.
    for keyword in part.keys() - SUPPORTED - (NOTES - {"$schema"}):
        del part[keyword]
    named, options = entries(part, "properties", dict), entries(part, "anyOf", list)
    named |= {name: False for name, value in named.items() if is_never(value)}
    options[:] = [False if is_never(option) else option for option in options]


def is_never(part: Any) -> bool:
    """zod writes `false` thus, for a value that is undefined."""
    return isinstance(part, dict) and part.keys() - NOTES == {"not"} and part["not"] in ({}, True)


def fix_items(part: Schema, place: str) -> None:
    if not isinstance(part.get("items"), list):
        part.pop("additionalItems", None)  # It means nothing here, but llguidance would loosen `items` by it.
    elif "prefixItems" in part:
        raise InputError(f"{place} has both prefixItems and a list as items. Use only prefixItems.")
    else:
        part["prefixItems"], part["items"] = part["items"], part.pop("additionalItems", True)
