"""Enforces `uniqueItems`, which no grammar can, by dropping each item that repeats an earlier one.

Ruling out its tokens would be worse: a model that has begun a repeat could only end it with nonsense.
"""

import json
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from vyrec.text.schemas.parts import JOINS, Schema, anchors_of, comparable, entries, listed_in, parts_of, pointed_at
from vyrec.text.schemas.skips import Skips

MOST_VISITS = 200_000
"""To parts of one schema. Unions can make the places of an answer far more than the parts."""
PIECE = re.compile(r'[^][{},"\\]+|.', re.DOTALL)


@dataclass(eq=False)
class Place:
    """Of a value in an answer. The places in it go by a key or an index, and None stands for any other."""

    is_set: bool = False
    members: dict[str | None, "Place"] = field(default_factory=dict)
    items: dict[int | None, "Place"] = field(default_factory=dict)


ANYWHERE = Place()


def take_sets(root: Schema, skips: Skips) -> Place | None:
    """Takes `uniqueItems` out of `root`, and says where it applied. None if nowhere."""
    holders = [part for part in parts_of(root) if "uniqueItems" in part]
    top = SetFinder(root, skips).top() if any(part["uniqueItems"] for part in holders) else None
    for part in holders:
        del part["uniqueItems"]
    return top


class SetFinder:
    """There is one place for each set of parts that may apply to a value, so a recursive schema has an end."""

    def __init__(self, root: Schema, skips: Skips) -> None:
        self._root, self._skips, self._anchors, self._visits = root, skips, anchors_of(root), 0
        self._places: dict[frozenset[int], Place] = {frozenset(): ANYWHERE}
        self._unfilled: list[tuple[Place, list[Schema]]] = []

    def top(self) -> Place | None:
        top = self._place([self._root])
        while self._unfilled and self._visits <= MOST_VISITS:
            self._fill(*self._unfilled.pop())
        if self._visits <= MOST_VISITS:
            return top
        self._skips.skip({}, "uniqueItems", "it has too many unions to follow uniqueItems through", "Simplify it")
        return None

    def _place(self, schemas: Iterable[Any]) -> Place:
        waiting, parts = list(schemas), dict[int, Schema]()
        while waiting and self._visits <= MOST_VISITS:
            self._visits += 1
            if isinstance(part := waiting.pop(), dict) and id(part) not in parts:
                parts[id(part)] = part
                waiting += (layer for keyword in JOINS for layer in entries(part, keyword, list))
                if isinstance(reference := part.get("$ref"), str):
                    waiting.append(self._anchors.get(reference) or pointed_at(reference, self._root))
        if (key := frozenset(parts)) not in self._places:
            self._places[key] = Place()
            self._unfilled.append((self._places[key], list(parts.values())))
        return self._places[key]

    def _fill(self, place: Place, parts: list[Schema]) -> None:
        place.is_set = self._is_set(parts)
        for key in {None, *(key for part in parts for key in entries(part, "properties", dict))}:
            place.members[key] = self._place(each for part in parts for each in member_schemas(part, key))
        for index in (None, *range(max(len(entries(part, "prefixItems", list)) for part in parts))):
            place.items[index] = self._place(item_schema(part, index) for part in parts)

    def _is_set(self, parts: list[Schema]) -> bool:
        if not any(part.get("uniqueItems") for part in parts):
            return False
        if any(not part.get("uniqueItems") and describes_list(part) for part in parts):
            fault, cure = "only some of the lists that may stand in one place have uniqueItems", "Give it to all"
        elif any("prefixItems" in part or part.get("minItems", 0) not in (0, 1) for part in parts):
            fault, cure = "uniqueItems stands beside prefixItems, or a minItems over 1", "Leave one of them out"
        else:
            return True
        self._skips.skip({}, "uniqueItems", fault, cure)
        return False


def describes_list(part: Schema) -> bool:
    lists_one = any(isinstance(value, list) for value in listed_in(part))
    return lists_one or "items" in part or "array" in str(part.get("type"))


def member_schemas(part: Schema, key: str | None) -> list[Any]:
    if key in (named := entries(part, "properties", dict)):
        return [named[key]]
    return [part.get("additionalProperties"), *entries(part, "patternProperties", dict).values()]


def item_schema(part: Schema, index: int | None) -> Any:
    first = entries(part, "prefixItems", list)
    return first[index] if index is not None and index < len(first) else part.get("items")


@dataclass
class Scope:
    """An open object or list."""

    place: Place
    is_object: bool
    key: str | None = None
    index: int = 0
    seen: set[Hashable] = field(default_factory=set)
    held: list[str] = field(default_factory=list)
    """Of a set: the item that is being written, with the comma before it."""

    @property
    def is_set(self) -> bool:
        return self.place.is_set and not self.is_object

    @property
    def inner(self) -> Place:
        table: dict[Any, Place] = self.place.members if self.is_object else self.place.items
        return table.get(self.key if self.is_object else self.index) or table.get(None, ANYWHERE)


class RepeatFilter:
    """Passes valid JSON on as it is written, in pieces of any size. An item of a set waits until it is whole."""

    def __init__(self, top: Place) -> None:
        self._top = top
        self._scopes: list[Scope] = []
        self._passed: list[str] = []
        self._sinks = [self._passed]
        """The last takes what is written. Each open set adds one."""
        self._string: list[str] | None = None
        self._is_escaped = False

    def push(self, text: str) -> str:
        for piece in PIECE.findall(text):
            (self._in_structure if self._string is None else self._in_string)(piece)
        passed, self._passed[:] = "".join(self._passed), []
        return passed

    def finish(self) -> str:
        """What was held back, if the JSON was cut short."""
        return "".join(piece for sink in self._sinks for piece in sink)

    def _in_string(self, piece: str) -> None:
        assert self._string is not None
        self._sinks[-1].append(piece)
        self._string.append(piece)
        if piece == '"' and not self._is_escaped:
            if self._scopes and (scope := self._scopes[-1]).is_object and scope.key is None:
                scope.key = json.loads("".join(self._string), strict=False)
            self._string = None
        self._is_escaped = piece == "\\" and not self._is_escaped

    def _in_structure(self, piece: str) -> None:
        scope = self._scopes[-1] if self._scopes else None
        if scope and scope.is_set and piece in ",]":
            self._end_item(scope)
        if scope and piece in ("]", "}") and self._scopes.pop().is_set:
            self._sinks.pop()
        self._sinks[-1].append(piece)
        if piece == '"':
            self._string = [piece]
        elif scope and piece == ",":
            scope.key, scope.index = None, scope.index + 1
        elif piece in ("[", "{"):
            self._scopes.append(opened := Scope(scope.inner if scope else self._top, is_object=piece == "{"))
            if opened.is_set:
                self._sinks.append(opened.held)

    def _end_item(self, scope: Scope) -> None:
        text, scope.held[:] = "".join(scope.held), []
        try:
            item = comparable(json.loads(text.removeprefix(","), parse_int=Decimal, strict=False))
        except (ValueError, RecursionError):  # An empty list has none, and one that nests too deeply goes by its text.
            item = str, text.removeprefix(",").strip()
        if item not in scope.seen:
            scope.seen.add(item)
            self._sinks[-2].append(text)
