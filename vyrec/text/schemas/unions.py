"""A grammar can only offer each option of a `oneOf`. That is exact once no option writes what another allows."""

from collections.abc import Hashable, Iterator
from itertools import permutations, product
from typing import Any, NamedTuple

from vyrec.text.schemas.parts import (
    ALL_TYPES,
    Schema,
    add_layer,
    comparable,
    declared_types,
    entries,
    listed_in,
    resolved,
    type_of,
)
from vyrec.text.schemas.skips import Skips

MOST_WORK = 200_000
"""Options visited and pairs of them compared, in one schema."""


class Option(NamedTuple):
    """What any value that follows `part` must be. The part's other rules can only narrow that."""

    part: Schema
    types: frozenset[str]
    values: frozenset[Hashable] | None
    required: frozenset[str]
    tags: dict[str, frozenset[Hashable]]
    """The properties that list their values."""


class Unions:
    def __init__(self, root: Schema) -> None:
        self._root, self._work = root, 0
        self._options: dict[int, Option] = {}
        """As they were given: what is narrowed here says nothing of what they allow."""

    def fix(self, part: Schema, skips: Skips) -> None:
        if not isinstance(options := part.get("oneOf"), list):
            return
        if (changes := self._separation(part, options)) is None:
            if skips.strict:
                return  # llguidance may yet tell the options apart, and else refuses them.
            skips.skip(part, "oneOf", "its options may overlap, so it counts as anyOf")
        for option, name, is_required in changes or ():
            if not is_required:
                option["properties"] = entries(option, "properties", dict) | {name: False}
            elif name not in (required := entries(option, "required", list)):
                option["required"] = [*required, name]
        part.pop("oneOf", None)
        add_layer(part, {"anyOf": options})

    def _separation(self, part: Schema, options: list[Any]) -> list[tuple[Schema, str, bool]] | None:
        """The names that options must require, or must leave out, for no two to overlap. None if none are found."""
        changes, whole = [], self._option(part)
        groups = [list(self._alternatives(option, {id(part)})) for option in options]
        self._work += sum(map(len, groups)) ** 2
        if self._work > MOST_WORK:
            return None
        for own, other in (pair for two in permutations(groups, 2) for pair in product(*two)):
            types = own.types & other.types & whole.types
            if not types or (own.values and other.values and own.values.isdisjoint(other.values)):
                continue
            if types != {"object"}:
                return None
            tags = [name for name, values in own.tags.items() if values.isdisjoint(other.tags.get(name, values))]
            if tags:
                changes.append((own.part, min(tags, key=lambda name: name not in own.required), True))
            elif lacking := other.required - own.required - whole.required:
                unnamed = lacking - entries(own.part, "properties", dict).keys()
                changes.append((own.part, min(unnamed or lacking), False))
            else:
                return None
        return changes

    def _alternatives(self, part: Any, seen: set[int]) -> Iterator[Option]:
        """Through the unions that `part` is made of."""
        self._work += 1
        if (part := resolved(part, self._root)) is False or self._work > MOST_WORK:
            return
        part = part if isinstance(part, dict) else {}
        inner = entries(part, "oneOf", list) or entries(part, "anyOf", list)
        if inner and id(part) not in seen and len(seen) < 8 and not part.keys() & {"properties", "required"}:
            for option in inner:
                yield from self._alternatives(option, seen | {id(part)})
        else:
            yield self._option(part)

    def _option(self, part: Schema) -> Option:
        if id(part) not in self._options:
            named = {name: resolved(value, self._root) for name, value in entries(part, "properties", dict).items()}
            tags = {name: values for name, value in named.items() if (values := values_of(value))}
            required = frozenset(map(str, entries(part, "required", list)))
            self._options[id(part)] = Option(part, types_of(part), values_of(part), required, tags)
        return self._options[id(part)]


def values_of(part: Any) -> frozenset[Hashable] | None:
    return frozenset(map(comparable, listed_in(part))) or None


def types_of(part: Schema) -> frozenset[str]:
    """Integers count as numbers."""
    names = declared_types(part) if part.get("type") else set(map(type_of, listed_in(part))) or ALL_TYPES
    return frozenset("number" if name == "integer" else name for name in names)
